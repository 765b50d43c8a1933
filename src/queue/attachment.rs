//! Where a handle's queue is, so that it can make the link for a direction when it first needs it.

use zerocopy::IntoBytes;

use super::consumer::Consumer;
use super::producer::Producer;
use super::protocol::{ANSWER_LANE, Greeting};
use super::{AttachOptions, Error, QueChan, Result, Side};
use crate::link::{Address, Geometry, Link, Poller, Protocol, Request, Sender};
use crate::sync::Wait;
use crate::urma::Context;

#[derive(Clone)]
pub(super) struct Attachment {
    pub context: Context,
    pub options: AttachOptions,
    /// 0 until the owner has answered.
    pub incarnation: u64,
}

/// All that it takes to reach the owner, on any thread.
#[derive(Clone)]
pub(crate) struct Call {
    attachment: Attachment,
    address: Address,
    side: Side,
}

impl Call {
    /// The owner disregards a link that is dropped without having been [adopted](QueChan::adopt).
    pub fn dial(&self, appear: Wait, handshake: Wait) -> Result<Link> {
        let Attachment { context, options, incarnation } = &self.attachment;
        let poller = Poller::new(context)?.with_patience(options.peer_timeout);
        let is_consumer = self.side == Side::Dequeue;
        let greeting = Greeting {
            incarnation: (*incarnation).into(),
            is_consumer: u32::from(is_consumer).into(),
        };
        let receives = is_consumer.then(|| Geometry::framed(ANSWER_LANE)).transpose()?;
        let request = Request {
            protocol: Protocol::Queue,
            greeting: greeting.as_bytes(),
            sends: true,
            receives,
        };
        let appear = if *incarnation == 0 { appear } else { Wait::No };
        match Link::connect(&poller, &self.address, &request, appear, handshake) {
            Err(Error::NotFound(_)) if *incarnation != 0 => Err(Error::Closed),
            other => other,
        }
    }
}

impl QueChan {
    /// A handle that has no link yet, and the side that it is to begin with.
    pub(crate) fn unattached(
        context: &Context,
        address: &str,
        options: &AttachOptions,
    ) -> Result<(Self, Side)> {
        let mut queue = Self::new(address.parse::<Address>()?.to_string());
        let side = if options.is_consumer { Side::Dequeue } else { Side::Enqueue };
        let (context, options) = (context.clone(), options.clone());
        queue.attachment = Some(Attachment { context, options, incarnation: 0 });
        Ok((queue, side))
    }

    #[cold]
    pub(super) fn connect(&mut self, side: Side, wait: Wait) -> Result<()> {
        let link = self.call(side)?.dial(wait, wait)?;
        self.adopt(side, link)
    }

    pub(crate) fn call(&mut self, side: Side) -> Result<Call> {
        let attachment = self.attachment.clone().ok_or(Error::Unsupported("owned items"))?;
        let address =
            self.owner.as_mut().map_or_else(|| self.address.parse(), |it| it.inner_address())?;
        Ok(Call { attachment, address, side })
    }

    pub(crate) fn adopt(&mut self, side: Side, link: Link) -> Result<()> {
        let attachment = self.attachment.as_mut().ok_or(Error::Closed)?;
        attachment.incarnation = Greeting::parse(&link.greeting)?.incarnation.get();
        link.confirm();
        match side {
            Side::Enqueue => {
                let sender = Sender::new(link.outlet.ok_or(Error::Protocol("no lane"))?)?;
                self.producer = Some(Box::new(Producer::new(sender, self.address.clone())));
            }
            Side::Dequeue => {
                self.consumer = Some(Box::new(Consumer::new(link, attachment.options.prefetch)?));
            }
        }
        self.apply_settings();
        Ok(())
    }
}
