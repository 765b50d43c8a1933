//! How frames lie in each receive queue's memory.

use std::time::Duration;
use std::{io, thread};

use rustix::io::Errno;
use rustix::net;
use rustix::net::xdp::{SocketAddrXdp, SocketAddrXdpFlags};

use super::CAPABILITIES;
use super::bpf::Mode;
use super::ring::{HEADROOM, Ring};
use crate::Wait;
use crate::packet::live::{Interface, Trying};
use crate::packet::{Error, Result};

/// The only sizes that AF_XDP takes on every machine.
const SMALL_CHUNK: usize = 2048;
const LARGE_CHUNK: usize = 4096;
/// Drivers keep the end of a page for themselves, so a longer frame may span several buffers.
const LONGEST_IN_ONE_BUFFER: usize = 3500;
/// The receive queues share the depth, but each must absorb a burst.
const MIN_FRAMES_PER_QUEUE: usize = 2048;
/// The kernel frees a queue some time after its last socket has closed.
const QUEUE_RELEASE_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct Frames {
    pub longest: usize,
    pub has_fragments: bool,
    chunk_len: usize,
    chunks_each: usize,
}

impl Frames {
    pub fn new(interface: &Interface, slot_size: usize) -> Self {
        let has_fragments = interface.longest_frame() > LONGEST_IN_ONE_BUFFER;
        let expected = slot_size.min(interface.longest_frame());
        let chunk_len = if expected + HEADROOM <= SMALL_CHUNK { SMALL_CHUNK } else { LARGE_CHUNK };
        let room = chunk_len - HEADROOM;
        let longest = if has_fragments { slot_size } else { slot_size.min(room) };
        Self { longest, has_fragments, chunk_len, chunks_each: expected.div_ceil(room) }
    }
}

pub struct Layout {
    pub chunks: usize,
    frames: Frames,
}

impl Layout {
    /// With zero-copy, the `nic_ring` descriptors of a queue each hold a chunk. A driver that
    /// cannot fill them all polls without rest.
    pub fn new(frames: Frames, depth: usize, queues: usize, nic_ring: usize) -> Self {
        let share = (depth / queues).max(depth.min(MIN_FRAMES_PER_QUEUE));
        Self { chunks: (share * frames.chunks_each).max(2 * nic_ring).next_power_of_two(), frames }
    }

    pub fn new_ring(&self) -> Result<Ring> {
        let ring = Ring::new(self.chunks, self.frames.chunk_len);
        let mebibytes = (self.chunks * self.frames.chunk_len).div_ceil(1 << 20);
        match ring.as_ref().map_err(io::Error::raw_os_error) {
            Err(Some(libc::ENOBUFS)) => Err(Error::NotPermitted {
                what: "lock more memory for frames than `ulimit -l` allows",
                capabilities: CAPABILITIES,
            }),
            _ => ring.trying_to(&format!("set up an AF_XDP socket with {mebibytes} MiB")),
        }
    }

    /// The kernel chooses zero-copy where the driver has it.
    pub fn bind(
        &self,
        ring: &Ring,
        interface: &Interface,
        queue: u32,
        mode: Mode,
    ) -> rustix::io::Result<()> {
        let mut flags = SocketAddrXdpFlags::empty();
        flags.set(SocketAddrXdpFlags::XDP_COPY, mode == Mode::Generic);
        flags.set(SocketAddrXdpFlags::XDP_USE_SG, self.frames.has_fragments);
        let give_up = Wait::For(QUEUE_RELEASE_WAIT).start();
        loop {
            match net::bind(&ring.socket, &SocketAddrXdp::new(flags, interface.index, queue)) {
                Err(Errno::BUSY) if !give_up.expired() => thread::sleep(Duration::from_millis(2)),
                bound => return bound,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_has_its_share_of_the_depth_and_more_chunks_than_the_nic_holds() {
        let mut interface = Interface::default();
        interface.mtu = 1500;
        let frames = Frames::new(&interface, 2048);
        let chunks = |depth, queues, nic_ring| Layout::new(frames, depth, queues, nic_ring).chunks;
        assert_eq!([chunks(16384, 2, 1024), chunks(16384, 64, 0)], [8192, 2048]);
        assert_eq!([chunks(16384, 64, 8160), chunks(64, 1, 512)], [16384, 1024]);
    }
}
