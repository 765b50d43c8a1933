//! The handle to a source of frames.

use std::fmt;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use super::capture::Capture;
use super::engine::Engine;
use super::{PortStats, Result};

/// A source of frames, with one root [`FlowPipe`](super::FlowPipe) and any number of
/// [`RxQueue`](super::RxQueue)s.
///
/// No frame meets the rules until the first receive on one of the port's queues, so set them up
/// before that. From then on a thread of the port's own reads and steers. The port lives until
/// its last clone, pipe and queue are dropped, in any order.
#[derive(Clone)]
pub struct Port {
    pub(super) engine: Arc<Engine>,
}

impl Port {
    /// Opens a pcap or pcapng capture, plain or gzipped, whatever its name. `-` is standard input.
    ///
    /// This never waits for a pipe or its writer.
    ///
    /// # Errors
    ///
    /// If the path cannot be opened, or is a regular file without a good header. All other faults
    /// of a capture come from the receives, after the frames that precede them.
    pub fn open_capture(path: impl AsRef<Path>) -> Result<Self> {
        let (capture, interrupt) = Capture::open(path.as_ref())?;
        Ok(Self { engine: Arc::new(Engine::new(Box::new(capture), interrupt)) })
    }

    /// Reads a capture from `reader`, which needs no buffering and is untouched until the first
    /// receive. If the port is dropped during a `read`, the reader is dropped when that returns.
    pub fn from_reader(reader: impl Read + Send + 'static) -> Self {
        let capture = Capture::new(Box::new(reader));
        Self { engine: Arc::new(Engine::new(Box::new(capture), None)) }
    }

    /// What has become of the frames so far.
    pub fn stats(&self) -> PortStats {
        let between_rounds = self.engine.steering();
        self.engine.fanout().complete(between_rounds.stats)
    }

    /// Stops reading, even from a silent pipe. Each queue delivers what it already holds and then
    /// reports the end of the stream; blocked receives wake.
    pub fn stop(&self) {
        self.engine.stop();
    }
}

impl fmt::Debug for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Port").field("stats", &self.stats()).finish()
    }
}
