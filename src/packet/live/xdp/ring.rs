//! One AF_XDP socket: the chunks that a receive queue fills, and the rings that lend and return them.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::{io, iter, mem};

use rustix::net::xdp::{
    XDP_PGOFF_RX_RING, XDP_UMEM_PGOFF_FILL_RING, XdpDesc, XdpDescOptions, XdpRingOffset,
    XdpUmemReg, XdpUmemRegFlags,
};
use rustix::net::{AddressFamily, SocketType, sockopt};

use crate::packet::live::sys::{self, Region};
use crate::packet::{Error, Result};

/// What the kernel leaves free at the start of each chunk.
pub const HEADROOM: usize = 256;

const PREFETCH_AHEAD: u32 = 6;
/// Few enough to stay in the caches and the TLB, and more than fill up between two rounds.
const WARM_CHUNKS: u32 = 512;

/// A ring that one side fills and the other empties. The counts wrap.
struct Shared {
    memory: Region,
    at: XdpRingOffset,
    entries: usize,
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
        Ok(Self { memory, at, entries })
    }

    fn produced(&self) -> &AtomicU32 {
        self.memory.u32_at(self.at.producer as usize)
    }

    fn consumed(&self) -> &AtomicU32 {
        self.memory.u32_at(self.at.consumer as usize)
    }

    #[inline]
    fn entries<const WORDS: usize>(&self) -> Entries<'_, WORDS> {
        Entries(self.memory.u64s_at(self.at.desc as usize, self.entries * WORDS).as_chunks().0)
    }
}

#[derive(Clone, Copy)]
struct Entries<'a, const WORDS: usize>(&'a [[AtomicU64; WORDS]]);

impl<'a, const WORDS: usize> Entries<'a, WORDS> {
    #[inline(always)]
    fn at(self, count: u32) -> &'a [AtomicU64; WORDS] {
        &self.0[count as usize & (self.0.len() - 1)]
    }
}

/// What the kernel has put in a chunk.
struct Piece {
    address: usize,
    len: usize,
    ends_frame: bool,
}

impl Piece {
    #[inline(always)]
    fn of([address, rest]: &[AtomicU64; 2]) -> Self {
        let [len, options]: [u32; 2] = zerocopy::transmute!(rest.load(Relaxed));
        Self {
            address: address.load(Relaxed) as usize,
            len: len as usize,
            ends_frame: options & XdpDescOptions::XDP_PKT_CONTD.bits() == 0,
        }
    }
}

pub struct Ring {
    pub socket: Arc<OwnedFd>,
    received: Shared,
    free: Shared,
    /// One for each entry of `free`, and then the warm ones.
    chunks: Region,
    chunk_len: usize,
    /// Chunks taken from `received`, and how many of those the kernel has again.
    taken: u32,
    returned: u32,
    /// The start of a frame that spans several chunks.
    pieces: Vec<u8>,
    has_all_pieces: bool,
    uses_warm_chunks: bool,
}

impl Ring {
    /// An unbound socket. `chunks` and `chunk_len` are powers of two.
    pub fn new(chunks: usize, chunk_len: usize) -> io::Result<Self> {
        let socket = sys::socket(AddressFamily::XDP, SocketType::RAW)?;
        let len = (chunks + WARM_CHUNKS as usize) * chunk_len;
        let memory = Region::anonymous(len)?;
        let registration = XdpUmemReg {
            addr: memory.address(),
            len: len as u64,
            chunk_size: chunk_len as u32,
            headroom: 0,
            flags: XdpUmemRegFlags::empty(),
            tx_metadata_len: 0,
        };
        sockopt::set_xdp_umem_reg(&socket, registration)?;
        // Both rings hold all that the kernel is given, so neither can overflow.
        sockopt::set_xdp_rx_ring_size(&socket, chunks as u32)?;
        sockopt::set_xdp_umem_fill_ring_size(&socket, chunks as u32)?;
        // Only for sending, but required.
        sockopt::set_xdp_umem_completion_ring_size(&socket, 1)?;
        let at = sockopt::xdp_mmap_offsets(&socket)?;
        let received =
            Shared::map(&socket, XDP_PGOFF_RX_RING, at.rx, size_of::<XdpDesc>(), chunks)?;
        let free = Shared::map(&socket, XDP_UMEM_PGOFF_FILL_RING, at.fr, size_of::<u64>(), chunks)?;
        for (chunk, [entry]) in free.entries().0.iter().enumerate() {
            entry.store((chunk * chunk_len) as u64, Relaxed);
        }
        free.produced().store(chunks as u32, Release);
        Ok(Self {
            socket: Arc::new(socket),
            received,
            free,
            chunks: memory,
            chunk_len,
            taken: 0,
            returned: 0,
            pieces: Vec::new(),
            has_all_pieces: false,
            uses_warm_chunks: false,
        })
    }

    /// The kernel takes free chunks in turn, so a deep ring's are all cold by the time it comes
    /// back to them. From now on each entry keeps a chunk of its own, but the next few that the
    /// kernel will read name warm ones instead. A burst that outruns us finds the entries' own.
    ///
    /// Only without zero-copy, where the kernel fills the chunks in the order that it takes them,
    /// and only before the first frame is taken.
    pub fn use_warm_chunks(&mut self) {
        self.uses_warm_chunks = self.free.entries > WARM_CHUNKS as usize;
    }

    pub fn waiting(&self) -> u32 {
        self.received.produced().load(Acquire).wrapping_sub(self.taken)
    }

    /// Takes up to `limit` frames, but stops before one that spans several chunks.
    #[inline(always)]
    pub fn whole_frames(&mut self, limit: u32) -> impl Iterator<Item = &mut [u8]> {
        let is_in_frame = !self.pieces.is_empty() && !self.has_all_pieces;
        let end = self.taken.wrapping_add(if is_in_frame { 0 } else { self.waiting().min(limit) });
        let (descriptors, chunks, taken) = (self.received.entries(), &self.chunks, &mut self.taken);
        iter::from_fn(move || {
            let piece = (*taken != end).then(|| Piece::of(descriptors.at(*taken)));
            let Piece { address, len, .. } = piece.filter(|piece| piece.ends_frame)?;
            // Past the end this is a stale address, which does no harm.
            chunks.prefetch(Piece::of(descriptors.at(taken.wrapping_add(PREFETCH_AHEAD))).address);
            *taken = taken.wrapping_add(1);
            // SAFETY: the descriptor hands us a chunk that no other does, until `give_back`, which
            // this borrow keeps from being called.
            Some(unsafe { chunks.bytes(address, len) })
        })
    }

    /// Takes the next frame, in however many chunks, if all of them have come.
    pub fn gathered_frame(&mut self) -> Option<&mut [u8]> {
        if mem::take(&mut self.has_all_pieces) {
            self.pieces.clear();
        }
        while !self.has_all_pieces && self.waiting() > 0 {
            let piece = Piece::of(self.received.entries().at(self.taken));
            // SAFETY: the descriptor hands us the chunk until `give_back`.
            self.pieces.extend_from_slice(unsafe { self.chunks.bytes(piece.address, piece.len) });
            (self.taken, self.has_all_pieces) = (self.taken.wrapping_add(1), piece.ends_frame);
        }
        self.has_all_pieces.then_some(&mut self.pieces)
    }

    /// How many chunks were taken since the last [`Self::give_back`].
    pub fn held(&self) -> u32 {
        self.taken.wrapping_sub(self.returned)
    }

    /// Lets the kernel fill the chunks that were taken.
    pub fn give_back(&mut self) -> Result<()> {
        let (descriptors, free, depth) =
            (self.received.entries(), self.free.entries::<1>(), self.free.entries);
        for count in (0..self.held()).map(|index| self.returned.wrapping_add(index)) {
            let mut chunk = Piece::of(descriptors.at(count)).address & !(self.chunk_len - 1);
            if self.uses_warm_chunks {
                let own = (count as usize & (depth - 1)) * self.chunk_len;
                let warm = (depth + (count % WARM_CHUNKS) as usize) * self.chunk_len;
                // Whichever of the two the kernel read, it now has neither.
                if chunk != own && chunk != warm {
                    return Err(out_of_order());
                }
                // If the kernel is past that entry already, this does nothing.
                free.at(count.wrapping_add(WARM_CHUNKS))[0].store(warm as u64, Release);
                chunk = own;
            }
            free.at(count)[0].store(chunk as u64, Relaxed);
        }
        if mem::replace(&mut self.returned, self.taken) != self.taken {
            self.received.consumed().store(self.taken, Release);
            self.free.produced().store(self.taken.wrapping_add(depth as u32), Release);
        }
        Ok(())
    }
}

#[cold]
fn out_of_order() -> Error {
    Error::Unsupported(
        "this kernel fills AF_XDP chunks out of order: use the socket back end".into(),
    )
}
