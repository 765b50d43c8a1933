//! The peer for `xdp`: the least that an AF_XDP receiver can do, by raw calls, as a C program would.
//!
//! Its program redirects every frame of queue 0. It has no rules or counters, and copies nothing.

use std::ffi::c_void;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;
use std::{fmt, io, ptr, slice, thread};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::net::xdp::{
    SocketAddrXdp, SocketAddrXdpFlags, XDP_PGOFF_RX_RING, XDP_UMEM_PGOFF_FILL_RING, XdpDesc,
    XdpMmapOffsets, XdpUmemReg, XdpUmemRegFlags,
};
use rustix::net::{self, AddressFamily, SocketType, netdevice, sockopt};

use crate::lab::eventually;
use crate::{Outcome, Tally};

const CHUNK: usize = 2048;
/// The kernel keeps 256 bytes of a chunk.
pub const LONGEST_FRAME: usize = CHUNK - 256;

#[derive(Clone, Copy)]
pub struct Setting {
    chunks: usize,
    /// How long to sleep on an empty ring, instead of in `poll`.
    nap_us: Option<u64>,
}

/// Each round runs them all, and the best is reported.
pub const SETTINGS: [Setting; 3] = [
    Setting { chunks: 512, nap_us: None },
    Setting { chunks: 2048, nap_us: None },
    Setting { chunks: 1024, nap_us: Some(200) },
];

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.nap_us {
            None => write!(f, "{} chunks, poll", self.chunks),
            Some(nap) => write!(f, "{} chunks, naps of {nap} us", self.chunks),
        }
    }
}

/// # Safety
///
/// `words` must start the command's member of `bpf_attr`, and its pointers be valid for that.
unsafe fn bpf(command: i32, words: &[u32]) -> io::Result<i32> {
    // SAFETY: the caller's promise.
    match unsafe { libc::syscall(libc::SYS_bpf, command, words.as_ptr(), size_of_val(words)) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

fn halves<T: ?Sized>(value: &T) -> [u32; 2] {
    zerocopy::transmute!(ptr::from_ref(value).cast::<u8>().expose_provenance() as u64)
}

fn index_of(interface: &str) -> rustix::io::Result<u32> {
    netdevice::name_to_index(net::socket(AddressFamily::INET, SocketType::DGRAM, None)?, interface)
}

/// Attaches `return bpf_redirect_map(&sockets, ctx->rx_queue_index, XDP_DROP)` in the driver.
/// Returns the map and the attachment.
pub fn attach(interface: &str) -> io::Result<[OwnedFd; 2]> {
    let interface = index_of(interface)?;
    let instruction = |code: u64, to: u64, from: u64, offset: u64, constant: i32| {
        (constant as u64) << 32 | offset << 16 | from << 12 | to << 8 | code
    };
    // SAFETY: the words are those of BPF_MAP_CREATE, BPF_PROG_LOAD and BPF_LINK_CREATE, which each
    // return a new descriptor, and the code and the licence outlive their call.
    unsafe {
        let create =
            |command, words: &[u32]| bpf(command, words).map(|fd| OwnedFd::from_raw_fd(fd));
        let sockets = create(0, &[17, 4, 4, 1])?;
        let code = [
            instruction(0x61, 2, 1, 16, 0),
            instruction(0x18, 1, 1, 0, sockets.as_raw_fd()),
            0,
            instruction(0xb7, 3, 0, 0, 1),
            instruction(0x85, 0, 0, 0, 51),
            instruction(0x95, 0, 0, 0, 0),
        ];
        let load = [[6, code.len() as u32], halves(&code), halves(c"Dual MIT/GPL")];
        let program = create(5, load.as_flattened())?;
        Ok([sockets, create(28, &[program.as_raw_fd() as u32, interface, 37, 4])?])
    }
}

struct Mapping(*mut c_void, usize);

impl Mapping {
    /// Of a socket's ring at that offset, or else of new memory.
    fn new(len: usize, ring: Option<(&OwnedFd, u64)>) -> io::Result<Self> {
        let (anywhere, rights) = (ptr::null_mut(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel chooses an unused address, and the advice changes no contents.
        unsafe {
            let start = match ring {
                Some((fd, at)) => mm::mmap(anywhere, len, rights, MapFlags::SHARED, fd, at)?,
                None => mm::mmap_anonymous(anywhere, len, rights, MapFlags::PRIVATE)?,
            };
            let _ = mm::madvise(start, len, Advice::LinuxHugepage);
            Ok(Self(start, len))
        }
    }

    fn at<T>(&self, offset: u64) -> *mut T {
        self.0.wrapping_byte_add(offset as usize).cast()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is ours and unborrowed.
        let _ = unsafe { mm::munmap(self.0, self.1) };
    }
}

pub struct AfXdp {
    _program: [OwnedFd; 2],
    socket: OwnedFd,
    memory: Mapping,
    received: Mapping,
    free: Mapping,
    at: XdpMmapOffsets,
    taken: u32,
    setting: Setting,
    patience: Timespec,
}

impl AfXdp {
    pub fn open(interface: &str, setting: Setting, patience: Duration) -> Outcome<Self> {
        let (index, chunks) = (index_of(interface)?, setting.chunks);
        let program = attach(interface)?;
        let socket = net::socket(AddressFamily::XDP, SocketType::RAW, None)?;
        // A whole huge page, however few the chunks.
        let memory = Mapping::new((chunks * CHUNK).next_multiple_of(2 << 20), None)?;
        let registration = XdpUmemReg {
            addr: memory.0.expose_provenance() as u64,
            len: (chunks * CHUNK) as u64,
            chunk_size: CHUNK as u32,
            headroom: 0,
            flags: XdpUmemRegFlags::empty(),
            tx_metadata_len: 0,
        };
        sockopt::set_xdp_umem_reg(&socket, registration)?;
        sockopt::set_xdp_rx_ring_size(&socket, chunks as u32)?;
        sockopt::set_xdp_umem_fill_ring_size(&socket, chunks as u32)?;
        sockopt::set_xdp_umem_completion_ring_size(&socket, 1)?;
        let at = sockopt::xdp_mmap_offsets(&socket)?;
        let ring = |page, len| Mapping::new(len, Some((&socket, page)));
        let received = ring(XDP_PGOFF_RX_RING, at.rx.desc as usize + chunks * 16)?;
        let free = ring(XDP_UMEM_PGOFF_FILL_RING, at.fr.desc as usize + chunks * 8)?;
        // SAFETY: the ring has this many entries, and the kernel reads none before the bind.
        unsafe {
            (0..chunks).for_each(|it| *free.at::<u64>(at.fr.desc).add(it) = (it * CHUNK) as u64);
            *free.at(at.fr.producer) = chunks as u32;
        }
        let address = SocketAddrXdp::new(SocketAddrXdpFlags::empty(), index, 0);
        eventually("the kernel to free the queue", || {
            Some(net::bind(&socket, &address)).filter(|bound| *bound != Err(Errno::BUSY))
        })?;
        let (key, value) = (0_u32, socket.as_raw_fd());
        let update = [[program[0].as_raw_fd() as u32, 0], halves(&key), halves(&value)];
        // SAFETY: the words are those of BPF_MAP_UPDATE_ELEM, and both pointers are to four bytes.
        unsafe { bpf(2, update.as_flattened())? };
        let patience = patience.try_into()?;
        Ok(Self {
            _program: program,
            socket,
            memory,
            received,
            free,
            at,
            taken: 0,
            setting,
            patience,
        })
    }

    pub fn receive(&mut self, tally: &mut Tally) -> Outcome<()> {
        let (XdpMmapOffsets { rx, fr, .. }, chunks) = (self.at, self.setting.chunks);
        // SAFETY: the offsets are the kernel's, and a descriptor hands us its chunk until the count
        // of free ones is stored.
        unsafe {
            let count = |ring: &Mapping, offset| AtomicU32::from_ptr(ring.at(offset));
            let (mut taken, end) = (self.taken, count(&self.received, rx.producer).load(Acquire));
            if taken == end {
                match self.setting.nap_us {
                    Some(nap) => thread::sleep(Duration::from_micros(nap)),
                    None => {
                        poll(
                            &mut [PollFd::new(&self.socket, PollFlags::IN)],
                            Some(&self.patience),
                        )?;
                    }
                }
            }
            let (descriptors, free) =
                (self.received.at::<XdpDesc>(rx.desc), self.free.at::<u64>(fr.desc));
            while taken != end {
                let entry = taken as usize & (chunks - 1);
                let XdpDesc { addr, len, .. } = *descriptors.add(entry);
                tally.add(slice::from_raw_parts(self.memory.at(addr), len as usize));
                *free.add(entry) = addr & !(CHUNK as u64 - 1);
                taken = taken.wrapping_add(1);
            }
            self.taken = taken;
            count(&self.received, rx.consumer).store(taken, Release);
            count(&self.free, fr.producer).store(taken.wrapping_add(chunks as u32), Release);
        }
        Ok(())
    }
}
