//! The first process's data path: from the receive queues into the `QueChan`.

use wharfage::packet::{self, Burst, Counters, Frame, Port};
use wharfage::queue::{self, Batch};
use wharfage::{QueChan, RxQueue, Wait};

use crate::gpu::{Verified, Verifier};
use crate::item;
use crate::merge::Merge;

/// How the source ended.
pub struct End {
    pub fault: Option<packet::Error>,
    /// False if it failed before it had proved to be a capture.
    pub was_capture: bool,
    /// All that the queues gave.
    pub sent: Counters,
    pub verified: crate::Result<Option<Verified>>,
}

/// Passes on frames until the source ends, fails or is stopped, and then ends the stream.
pub fn run(
    port: &Port,
    queues: &mut [RxQueue],
    merges: bool,
    channel: &mut QueChan,
    mut verifier: Option<Verifier>,
) -> queue::Result<End> {
    let mut merge = merges.then(|| Merge::new(queues.len()));
    let mut sent = Counters::default();
    let mut note = |burst: Burst<'_>| {
        sent.frames += burst.len() as u64;
        sent.bytes += burst.bytes() as u64;
        if verifier.as_mut().is_some_and(|verifier| !verifier.send(burst)) {
            port.stop();
        }
    };
    let fault = loop {
        let burst = match RxQueue::recv_any(queues) {
            Ok(Some(burst)) => burst,
            end => break end.err(),
        };
        note(burst);
        // A batch never spans a wait for the source, so a slow pipe's frames leave at once.
        let mut batch = channel.batch()?;
        if let Some(merge) = &mut merge {
            merge.hold(burst);
            merge.drain(queues, &mut note, |frame| send(&mut batch, frame))?;
        } else {
            burst.iter().try_for_each(|frame| send(&mut batch, &frame))?;
        }
        batch.commit()?;
    };
    let was_capture = port.stats().is_ok_and(|stats| stats.frames > 0)
        || matches!(fault, None | Some(packet::Error::Truncated { offset: 1.., .. }));
    if was_capture {
        channel.push(item::SOURCE_IS_GOOD)?;
    }
    channel.finish(Wait::Forever)?;
    let verified = verifier.map(|verifier| verifier.finish(sent)).transpose();
    Ok(End { fault, was_capture, sent, verified })
}

#[inline(always)]
fn send(batch: &mut Batch<'_>, frame: &Frame<'_>) -> queue::Result<()> {
    let mut slot = batch.reserve(item::len(frame), Wait::Forever)?;
    item::encode(frame, &mut slot);
    slot.commit()
}
