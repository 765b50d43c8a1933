//! One AF_XDP socket: the chunks that a receive queue fills, and the rings that lend and return them.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::net::xdp::{
    XDP_PGOFF_RX_RING, XDP_UMEM_PGOFF_FILL_RING, XdpDesc, XdpDescOptions, XdpRingOffset,
    XdpUmemReg, XdpUmemRegFlags,
};
use rustix::net::{AddressFamily, SocketType, sockopt};

use crate::packet::live::sys::{self, Region};

/// What the kernel leaves free at the start of each chunk.
pub const HEADROOM: usize = 256;

const PREFETCH_AHEAD: u32 = 6;

/// A ring that one side fills and the other empties. The counts wrap.
struct Shared {
    memory: Region,
    at: XdpRingOffset,
    entry_len: usize,
    mask: u32,
}

impl Shared {
    fn map(
        socket: &OwnedFd,
        page: u64,
        at: XdpRingOffset,
        entry_len: usize,
        entries: usize,
    ) -> io::Result<Self> {
        let memory = Region::of(socket.as_fd(), page, at.desc as usize + entries * entry_len)?;
        Ok(Self { memory, at, entry_len, mask: entries as u32 - 1 })
    }

    fn produced(&self) -> &AtomicU32 {
        self.memory.u32_at(self.at.producer as usize)
    }

    fn consumed(&self) -> &AtomicU32 {
        self.memory.u32_at(self.at.consumer as usize)
    }

    #[inline]
    fn entry(&self, count: u32) -> usize {
        self.at.desc as usize + (count & self.mask) as usize * self.entry_len
    }
}

pub struct Ring {
    pub socket: Arc<OwnedFd>,
    received: Shared,
    free: Shared,
    chunks: Region,
    chunk_len: usize,
    /// Chunks taken from `received`. Each went straight back into `free`.
    taken: u32,
    /// The start of a frame that spans several chunks.
    pieces: Vec<u8>,
}

impl Ring {
    /// An unbound socket. `chunks` and `chunk_len` are powers of two.
    pub fn new(chunks: usize, chunk_len: usize) -> io::Result<Self> {
        let socket = sys::socket(AddressFamily::XDP, SocketType::RAW)?;
        let memory = Region::anonymous(chunks * chunk_len)?;
        let registration = XdpUmemReg {
            addr: memory.address(),
            len: (chunks * chunk_len) as u64,
            chunk_size: chunk_len as u32,
            headroom: 0,
            flags: XdpUmemRegFlags::empty(),
            tx_metadata_len: 0,
        };
        sockopt::set_xdp_umem_reg(&socket, registration)?;
        // Both rings hold every chunk, so neither can overflow.
        sockopt::set_xdp_rx_ring_size(&socket, chunks as u32)?;
        sockopt::set_xdp_umem_fill_ring_size(&socket, chunks as u32)?;
        // Only for sending, but required.
        sockopt::set_xdp_umem_completion_ring_size(&socket, 1)?;
        let at = sockopt::xdp_mmap_offsets(&socket)?;
        let received =
            Shared::map(&socket, XDP_PGOFF_RX_RING, at.rx, size_of::<XdpDesc>(), chunks)?;
        let free = Shared::map(&socket, XDP_UMEM_PGOFF_FILL_RING, at.fr, size_of::<u64>(), chunks)?;
        for chunk in 0..chunks {
            free.memory.u64_at(free.entry(chunk as u32)).store((chunk * chunk_len) as u64, Relaxed);
        }
        free.produced().store(chunks as u32, Release);
        let socket = Arc::new(socket);
        Ok(Self { socket, received, free, chunks: memory, chunk_len, taken: 0, pieces: Vec::new() })
    }

    pub fn waiting(&self) -> u32 {
        self.received.produced().load(Acquire).wrapping_sub(self.taken)
    }

    /// Shows `take` the frames in up to `limit` chunks. Stops, and returns `false`, when it does.
    #[inline]
    pub fn receive(&mut self, limit: u32, mut take: impl FnMut(&mut [u8]) -> bool) -> bool {
        let end = self.taken.wrapping_add(self.waiting().min(limit));
        if end == self.taken {
            return true;
        }
        let mut goes_on = true;
        while goes_on && self.taken != end {
            let (descriptors, at) = (&self.received.memory, self.received.entry(self.taken));
            // Past the end this is a stale address, which does no harm.
            let later = self.received.entry(self.taken.wrapping_add(PREFETCH_AHEAD));
            self.chunks.prefetch(descriptors.u64_at(later).load(Relaxed) as usize);
            let address = descriptors.u64_at(at).load(Relaxed);
            let [len, options] = [8, 12].map(|field| descriptors.u32_at(at + field).load(Relaxed));
            // SAFETY: the descriptor hands the chunk to us, until `produced` is stored below.
            let bytes = unsafe { self.chunks.bytes(address as usize, len as usize) };
            let is_last = options & XdpDescOptions::XDP_PKT_CONTD.bits() == 0;
            if is_last && self.pieces.is_empty() {
                goes_on = take(bytes);
            } else {
                self.pieces.extend_from_slice(bytes);
                if is_last {
                    goes_on = take(&mut self.pieces);
                    self.pieces.clear();
                }
            }
            let chunk = address & !(self.chunk_len as u64 - 1);
            self.free.memory.u64_at(self.free.entry(self.taken)).store(chunk, Relaxed);
            self.taken = self.taken.wrapping_add(1);
        }
        self.received.consumed().store(self.taken, Release);
        self.free.produced().store(self.taken.wrapping_add(self.free.mask + 1), Release);
        goes_on
    }
}
