//! Where another kind of queue meets [`QueChan`](super::QueChan), off the paths of small items.

use super::{Depth, Error, Result};
use crate::link::Part;
use crate::sync::Wait;

/// Lends items one at a time.
pub(super) trait Source: Send {
    /// Finds the next item, which is the same until it is released. False at the end of the stream.
    fn next(&mut self, wait: Wait) -> Result<bool>;
    fn item(&self) -> &[u8];
    fn release(&mut self);

    /// Gives up the item's memory, if it has some of its own.
    fn take_memory(&mut self) -> Option<Part> {
        None
    }

    fn context(&self) -> &[u8] {
        &[]
    }

    fn producer(&self) -> u64 {
        0
    }

    fn is_redelivered(&self) -> bool {
        false
    }
}

/// A queue that is not made of links. An enqueue returns once the item is in it.
pub(super) trait Backend: Source {
    /// Enqueues the concatenation of `parts`.
    fn enqueue(&mut self, parts: &[&[u8]], context: &[u8], wait: Wait) -> Result<()>;
    /// Makes room for `len` bytes, which [`body`](Self::body) then lends.
    fn reserve(&mut self, len: usize, wait: Wait) -> Result<()>;
    fn body(&self) -> &[u8];
    fn body_mut(&mut self) -> &mut [u8];
    /// Enqueues the first `len` of the reserved bytes.
    fn commit(&mut self, len: usize) -> Result<()>;
    /// The length of the next item. One that has been found cannot be put back for other handles.
    fn peek(&mut self, wait: Wait) -> Result<usize>;
    /// Finds an item that needs no wait. An error is left for the next call.
    fn next_if_ready(&mut self) -> bool;
    fn close(self: Box<Self>) -> Result<()>;

    fn flush(&mut self, _wait: Wait) -> Result<()> {
        Ok(())
    }

    fn finish(&mut self, _wait: Wait) -> Result<()> {
        Err(Error::Unsupported("ending the stream"))
    }

    fn depth(&mut self) -> Result<Depth> {
        Err(Error::Unsupported("asking for the depth"))
    }
}
