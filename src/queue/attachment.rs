//! Where a handle's queue is, so that it can make the link for a direction when it first needs it.

use zerocopy::IntoBytes;

use super::consumer::Consumer;
use super::producer::Producer;
use super::protocol::{ANSWER_LANE, Greeting};
use super::{AttachOptions, Error, Result};
use crate::link::{Address, Geometry, Link, Poller, Protocol, Request, Sender};
use crate::sync::Wait;
use crate::urma::Context;

pub(super) struct Attachment {
    pub context: Context,
    pub options: AttachOptions,
    /// 0 until the owner has answered.
    pub incarnation: u64,
}

impl Attachment {
    fn connect(&mut self, address: &Address, is_consumer: bool, wait: Wait) -> Result<Link> {
        let poller = Poller::new(&self.context)?.with_patience(self.options.peer_timeout);
        let greeting = Greeting {
            incarnation: self.incarnation.into(),
            is_consumer: u32::from(is_consumer).into(),
        };
        let receives = is_consumer.then(|| Geometry::framed(ANSWER_LANE)).transpose()?;
        let request = Request {
            protocol: Protocol::Queue,
            greeting: greeting.as_bytes(),
            sends: true,
            receives,
        };
        let link = match self.incarnation {
            0 => Link::connect(&poller, address, &request, wait)?,
            _ => Link::connect_to_existing(&poller, address, &request, wait).map_err(|error| {
                match error {
                    Error::NotFound(_) => Error::Closed,
                    other => other,
                }
            })?,
        };
        self.incarnation = Greeting::parse(&link.greeting)?.incarnation.get();
        Ok(link)
    }

    pub fn producer(&mut self, address: &Address, name: &str, wait: Wait) -> Result<Box<Producer>> {
        let outlet =
            self.connect(address, false, wait)?.outlet.ok_or(Error::Protocol("no lane"))?;
        Ok(Box::new(Producer::new(Sender::new(outlet)?, name.into())))
    }

    pub fn consumer(&mut self, address: &Address, wait: Wait) -> Result<Box<Consumer>> {
        Ok(Box::new(Consumer::new(self.connect(address, true, wait)?, self.options.prefetch)?))
    }
}
