//! Queues of mbufs between devices: one end exports a queue, and the other imports it and sends.

use std::time::Duration;

use super::{ExportedQueue, ImportedQueue, Origin, Queue, QueueOptions, prepare};
use crate::ascend::hal::{c_name, call};
use crate::ascend::retry::{not_yet, retry, until};
use crate::ascend::{AnyMbuf, Device, Error, Group, Link, Refused, Result, SharedMbuf};
use crate::sync::Wait;
use crate::sys::ascend::{self as sys, QUEUE_EVENT_TYPE, drvError_t};

/// How long dropping an imported queue waits for its items to be sent.
const LAST_SENDS: Duration = Duration::from_secs(5);
const PEER_NOT_READY: [drvError_t; 1] = [drvError_t::DRV_ERROR_RESUME];

/// The peer and the name, which undoing an export or an import takes again.
pub(super) type Share = sys::shareQueInfo;

fn share(device: &Device, peer: u32, name: &str) -> Result<Share> {
    let name = c_name("the length of the shared name", name, 64)?;
    if device.link()? != Link::Ub {
        return Err(Error::Unsupported("queues between devices need an NPU that is linked by UB"));
    }
    Ok(Share { peerDevId: peer, shareQueName: name, ..Default::default() })
}

impl ExportedQueue {
    /// Creates a queue and offers it to the device `peer`, under its name of at most 64 bytes.
    pub fn create(device: &Device, _: &Group, peer: u32, options: &QueueOptions) -> Result<Self> {
        let share = share(device, peer, options.name())?;
        let mut queue = Self::create_as(true, device, options)?;
        // SAFETY: the pointer is to a live value.
        queue.run(|device, id| unsafe { call!(halQueueExport(device, id, &mut { share })) })?;
        queue.origin = Origin::Exported { share, attached: false };
        Ok(queue)
    }

    /// Takes the next mbuf, waiting for one, and before that for the peer to import the queue.
    pub fn dequeue(&mut self, wait: impl Into<Wait>) -> Result<SharedMbuf> {
        retry(wait.into(), |_| {
            if let Origin::Exported { share, attached: false } = self.origin {
                self.try_attach(Wait::No)?;
                self.origin = Origin::Exported { share, attached: true };
            }
            self.try_pop()
        })
    }
}

impl ImportedQueue {
    /// Imports the queue that the device `peer` exports under `name`, waiting for it to do so.
    pub fn import(
        device: &Device,
        _: &Group,
        peer: u32,
        name: &str,
        wait: impl Into<Wait>,
    ) -> Result<Self> {
        let (share, wait) = (share(device, peer, name)?, wait.into().start());
        prepare(device, true)?;
        let mut id = 0;
        until(wait, |_| {
            // SAFETY: the pointers are to live values.
            unsafe { call!(halQueueImport(device.id(), &mut { share }, &mut id)) }
                .map_err(not_yet(&PEER_NOT_READY))
        })?;
        let origin = Origin::Imported { share, subscribed: false };
        let mut queue = Self::new(device, id, name.into(), origin);
        until(wait, |wait| queue.try_attach(wait))?;
        // The driver sends nothing without this. It overwrites the id in the request.
        let mut request = sys::QueueSubPara {
            devId: device.id(),
            qid: id,
            queType: sys::QUEUE_TYPE::QUEUE_TYPE_SINGLE,
            eventType: QUEUE_EVENT_TYPE::QUEUE_F2NF_EVENT,
            groupId: device.event_group()?,
            ..Default::default()
        };
        // SAFETY: the pointer is to a live value.
        unsafe { call!(halQueueSubEvent(&mut request)) }?;
        queue.origin = Origin::Imported { share, subscribed: true };
        Ok(queue)
    }

    /// Moves a single mbuf into the queue, waiting for room. After some failures the driver may
    /// have kept it and may yet send it; then it is not returned.
    pub fn enqueue<M: AnyMbuf>(
        &mut self,
        mbuf: M,
        wait: impl Into<Wait>,
    ) -> Result<(), Refused<M>> {
        match mbuf.shared().chain_len() {
            Ok(1) => {}
            Ok(_) => {
                let error = Error::Unsupported("a chain cannot be sent between devices");
                return Err(Refused::returning(error, mbuf));
            }
            Err(error) => return Err(Refused::returning(error, mbuf)),
        }
        // Kept out of `retry`, which would try a busy queue again with an mbuf that may be in it.
        let mut doubtful = None;
        // SAFETY: the mbuf is ours, and is forgotten unless the queue surely did not take it.
        let pushed = retry(wait.into(), |_| match unsafe { self.try_push(mbuf.shared()) } {
            Err(error) if error.is(&PEER_NOT_READY) => Err(Error::Full),
            Err(error) if error.is(&[drvError_t::DRV_ERROR_TRANS_LINK_ABNORMAL]) => Err(error),
            Err(error @ (Error::Call { .. } | Error::Closed)) => {
                doubtful = Some(error);
                Ok(())
            }
            result => result,
        });
        if let Err(error) = pushed {
            return Err(Refused::returning(error, mbuf));
        }
        std::mem::forget(mbuf);
        doubtful.map_or(Ok(()), |error| Err(Refused::keeping(error)))
    }

    /// Waits until every item has been sent. Dropping the queue waits 5 seconds for that, and then
    /// discards the rest.
    pub fn flush(&mut self, wait: impl Into<Wait>) -> Result<()> {
        self.wait_until_sent(wait.into())
    }
}

impl<K> Queue<K> {
    fn wait_until_sent(&self, wait: Wait) -> Result<()> {
        until(wait, |_| if self.is_empty()? { Ok(()) } else { Err(Error::Full) })
    }

    pub(super) fn unexport(&self, mut share: Share) -> Result<()> {
        // SAFETY: the pointer is to a live value.
        unsafe { call!(halQueueUnexport(self.device.id(), self.id, &mut share)) }
    }

    pub(super) fn unimport(&self, mut share: Share, subscribed: bool) -> Result<()> {
        let mut result = Ok(());
        if subscribed {
            let mut request = sys::QueueUnsubPara {
                devId: self.device.id(),
                qid: self.id,
                eventType: QUEUE_EVENT_TYPE::QUEUE_F2NF_EVENT,
                ..Default::default()
            };
            let sent = self.wait_until_sent(LAST_SENDS.into());
            // SAFETY: the pointer is to a live value.
            result = sent.and(unsafe { call!(halQueueUnsubEvent(&mut request)) });
        }
        // SAFETY: the pointer is to a live value.
        result.and(unsafe { call!(halQueueUnimport(self.device.id(), self.id, &mut share)) })
    }
}
