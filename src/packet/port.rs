//! The handle to a source of frames.

use std::fmt;
use std::io::Read;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use super::backend::{Interrupt, NoOffload, Parts};
use super::capture::Capture;
use super::engine::Engine;
use super::fanout::Overflow;
use super::live::{Host, Membership};
use super::{Error, PortBuilder, PortStats, Result};

/// A source of frames, with one root [`FlowPipe`](super::FlowPipe) and any number of
/// [`RxQueue`](super::RxQueue)s.
///
/// A thread of the port's own reads and steers. On an interface it starts at once; on a capture,
/// with the first receive on one of the port's queues, so set up the rules before that. A quick
/// consumer of all the queues reads a regular file itself, inside its receives. The port lives
/// until its last clone, pipe and queue are dropped, in any order.
#[derive(Clone)]
pub struct Port {
    pub(super) engine: Arc<Engine>,
}

impl Port {
    /// Opens a network interface with the default settings of [`builder`](Self::builder).
    ///
    /// # Errors
    ///
    /// As [`PortBuilder::open`].
    pub fn open(interface: &str) -> Result<Self> {
        Self::builder(interface).open()
    }

    /// Starts to describe a port on a network interface. DOCA also takes a NIC's PCI address.
    pub fn builder(interface: &str) -> PortBuilder {
        PortBuilder::new(interface)
    }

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
        Ok(Self::on_capture(capture, interrupt))
    }

    /// Reads a capture from `reader`, which needs no buffering and is untouched until the first
    /// receive. If the port is dropped during a `read`, the reader is dropped when that returns.
    pub fn from_reader(reader: impl Read + Send + 'static) -> Self {
        Self::on_capture(Capture::new(Box::new(reader)), None)
    }

    fn on_capture(capture: Capture, interrupt: Option<Interrupt>) -> Self {
        let parts = Parts { source: Box::new(capture), offload: Box::new(NoOffload), interrupt };
        Self { engine: Arc::new(Engine::new(parts, Overflow::Wait, None)) }
    }

    /// What has become of the frames so far.
    ///
    /// # Errors
    ///
    /// If the back end cannot read its counters.
    pub fn stats(&self) -> Result<PortStats> {
        let mut between_rounds = self.engine.rules();
        Ok(self.engine.fanout().complete(between_rounds.stats()?))
    }

    /// Asks the network for a multicast group's frames, until the port leaves the group or is
    /// dropped. A rule must still send them to a queue. Joining twice is the same as once.
    ///
    /// # Errors
    ///
    /// If the address is not multicast, the port reads a capture, or the kernel refuses.
    pub fn join(&self, group: impl Into<IpAddr>) -> Result<()> {
        self.host()?.join(Membership { group: group.into(), source: None })
    }

    /// As [`join`](Self::join), for the frames of one source. A group can be joined for several.
    ///
    /// # Errors
    ///
    /// Also if `source` is not a host's address of the group's IP version.
    pub fn join_source(&self, group: impl Into<IpAddr>, source: impl Into<IpAddr>) -> Result<()> {
        self.host()?.join(Membership { group: group.into(), source: Some(source.into()) })
    }

    /// Undoes [`join`](Self::join).
    ///
    /// # Errors
    ///
    /// If the port has not joined the group.
    pub fn leave(&self, group: impl Into<IpAddr>) -> Result<()> {
        self.host()?.leave(Membership { group: group.into(), source: None })
    }

    /// Undoes [`join_source`](Self::join_source).
    ///
    /// # Errors
    ///
    /// If the port has not joined the group for this source.
    pub fn leave_source(&self, group: impl Into<IpAddr>, source: impl Into<IpAddr>) -> Result<()> {
        self.host()?.leave(Membership { group: group.into(), source: Some(source.into()) })
    }

    fn host(&self) -> Result<&Host> {
        let is_capture = || Error::Unsupported("a capture has no multicast groups".into());
        self.engine.host.as_ref().ok_or_else(is_capture)
    }

    /// Stops reading, even from a silent pipe, and leaves all further traffic to the kernel. Each
    /// queue delivers what had arrived and then reports the end of the stream; blocked receives wake.
    /// In a forked child it does nothing.
    pub fn stop(&self) {
        self.engine.stop();
    }
}

impl fmt::Debug for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Port").field("stats", &self.stats()).finish()
    }
}
