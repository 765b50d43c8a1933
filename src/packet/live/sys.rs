//! The system calls that rustix lacks, and memory that is shared with the kernel.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU32, AtomicU64};

use libc::c_int;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::net::{AddressFamily, SocketFlags, SocketType};

/// A socket of the family's default protocol. A packet socket receives nothing until it is bound.
pub fn socket(family: AddressFamily, kind: SocketType) -> io::Result<OwnedFd> {
    Ok(rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?)
}

fn checked(result: c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Only for options that read their value, and what it points to, during the call.
fn set_option<T>(socket: impl AsFd, level: c_int, name: c_int, value: &T) -> io::Result<()> {
    let (fd, len) = (socket.as_fd().as_raw_fd(), size_of::<T>() as libc::socklen_t);
    // SAFETY: `value` is readable for `len` bytes.
    checked(unsafe { libc::setsockopt(fd, level, name, ptr::from_ref(value).cast(), len) })
}

pub fn set_packet_option<T>(socket: impl AsFd, name: c_int, value: &T) -> io::Result<()> {
    set_option(socket, libc::SOL_PACKET, name, value)
}

/// Makes a packet socket receive every protocol from one interface.
pub fn bind_packet_socket(socket: impl AsFd, interface: u32) -> io::Result<()> {
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
        sll_ifindex: interface as c_int,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    let (fd, len) = (socket.as_fd().as_raw_fd(), size_of_val(&address) as libc::socklen_t);
    // SAFETY: `address` is readable for `len` bytes.
    checked(unsafe { libc::bind(fd, (&raw const address).cast(), len) })
}

/// Makes a socket ignore all further frames.
pub fn deafen(socket: impl AsFd) -> io::Result<()> {
    let mut keep_nothing = libc::sock_filter { code: libc::BPF_RET as u16, jt: 0, jf: 0, k: 0 };
    let program = libc::sock_fprog { len: 1, filter: &raw mut keep_nothing };
    set_option(socket, libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, &program)
}

/// The frames that a packet socket has put in its ring, and has dropped, since the last call.
pub fn take_packet_counts(socket: impl AsFd) -> io::Result<(u32, u32)> {
    let mut counts = libc::tpacket_stats_v3 { tp_packets: 0, tp_drops: 0, tp_freeze_q_cnt: 0 };
    let (fd, mut len) = (socket.as_fd().as_raw_fd(), size_of_val(&counts) as libc::socklen_t);
    let value = (&raw mut counts).cast();
    // SAFETY: `counts` is writable for `len` bytes, and any bytes are valid in it.
    checked(unsafe {
        libc::getsockopt(fd, libc::SOL_PACKET, libc::PACKET_STATISTICS, value, &mut len)
    })?;
    Ok((counts.tp_packets.wrapping_sub(counts.tp_drops), counts.tp_drops))
}

/// Joins or leaves a multicast group, for one source or for all.
pub fn set_membership(
    socket: impl AsFd,
    interface: u32,
    group: IpAddr,
    source: Option<IpAddr>,
    joins: bool,
) -> io::Result<()> {
    let level = if group.is_ipv4() { libc::IPPROTO_IP } else { libc::IPPROTO_IPV6 };
    let Some(source) = source else {
        let name = if joins { libc::MCAST_JOIN_GROUP } else { libc::MCAST_LEAVE_GROUP };
        let request = libc::group_req { gr_interface: interface, gr_group: storage(group) };
        return set_option(socket, level, name, &request);
    };
    let name = if joins { libc::MCAST_JOIN_SOURCE_GROUP } else { libc::MCAST_LEAVE_SOURCE_GROUP };
    let (gsr_group, gsr_source) = (storage(group), storage(source));
    let request = libc::group_source_req { gsr_interface: interface, gsr_group, gsr_source };
    set_option(socket, level, name, &request)
}

fn storage(address: IpAddr) -> libc::sockaddr_storage {
    let mut bytes = [0_u8; size_of::<libc::sockaddr_storage>()];
    let family = if address.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    bytes[..2].copy_from_slice(&(family as u16).to_ne_bytes());
    match address {
        IpAddr::V4(address) => bytes[4..8].copy_from_slice(&address.octets()),
        IpAddr::V6(address) => bytes[8..24].copy_from_slice(&address.octets()),
    }
    // SAFETY: the sizes agree, and any bytes are valid in a `sockaddr_storage`.
    unsafe { std::mem::transmute(bytes) }
}

/// The `ethtool` queries that we use. None moves more than nine words.
#[derive(Clone, Copy)]
pub enum Ethtool {
    Rings = 0x10,
    /// The first 32 only.
    Features = 0x3a,
    Channels = 0x3c,
}

/// Asks about an interface of this thread's namespace, and returns the words that follow the
/// command in its structure.
pub fn ethtool(name: &str, query: Ethtool) -> io::Result<[u32; 8]> {
    const BLOCKS_OF_FEATURES: u32 = 1;
    let socket = socket(AddressFamily::INET, SocketType::DGRAM)?;
    let mut words = [query as u32, BLOCKS_OF_FEATURES, 0, 0, 0, 0, 0, 0, 0];
    // SAFETY: zeroes are valid in an `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (to, from) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.bytes()) {
        *to = from as libc::c_char;
    }
    request.ifr_ifru.ifru_data = words.as_mut_ptr().cast();
    // SAFETY: `words` has room for the structure of every `Ethtool` query.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &mut request) })?;
    let [_, rest @ ..] = words;
    Ok(rest)
}

/// A mapping that the kernel reads and writes too.
pub struct Region {
    base: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping belongs to no thread, and safe code reaches it only through atomics.
unsafe impl Send for Region {}

impl Region {
    /// Maps the ring or array behind a descriptor. The kernel refuses a length beyond its end.
    pub fn of(object: BorrowedFd<'_>, offset: u64, len: usize) -> io::Result<Self> {
        let (rights, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED);
        // SAFETY: the kernel chooses an unused address.
        Self::at(unsafe { mm::mmap(ptr::null_mut(), len, rights, flags, object, offset)? }, len)
    }

    pub fn anonymous(len: usize) -> io::Result<Self> {
        let (rights, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE);
        // SAFETY: the kernel chooses an unused address, and the advice changes no contents.
        unsafe {
            let base = mm::mmap_anonymous(ptr::null_mut(), len, rights, flags)?;
            // Only a hint, which kernels without huge pages refuse.
            let _ = mm::madvise(base, len, Advice::LinuxHugepage);
            Self::at(base, len)
        }
    }

    fn at(base: *mut libc::c_void, len: usize) -> io::Result<Self> {
        Ok(Self { base: NonNull::new(base.cast()).ok_or(io::ErrorKind::OutOfMemory)?, len })
    }

    pub fn address(&self) -> u64 {
        self.base.as_ptr().expose_provenance() as u64
    }

    /// Panics unless the range is inside the region.
    #[inline]
    fn pointer(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset <= self.len && len <= self.len - offset, "outside the shared region");
        self.base.as_ptr().wrapping_add(offset)
    }

    #[inline]
    pub fn u32_at(&self, offset: usize) -> &AtomicU32 {
        assert!(offset.is_multiple_of(4));
        // SAFETY: aligned, and mapped for as long as `self` lives.
        unsafe { AtomicU32::from_ptr(self.pointer(offset, 4).cast()) }
    }

    #[inline]
    pub fn u64_at(&self, offset: usize) -> &AtomicU64 {
        &self.u64s_at(offset, 1)[0]
    }

    #[inline]
    pub fn u64s_at(&self, offset: usize, count: usize) -> &[AtomicU64] {
        assert!(offset.is_multiple_of(8));
        let start = self.pointer(offset, count.saturating_mul(8));
        // SAFETY: aligned, and mapped for as long as `self` lives.
        unsafe { std::slice::from_raw_parts(start.cast(), count) }
    }

    /// Starts to bring a line into the cache.
    #[inline]
    pub fn prefetch(&self, offset: usize) {
        let line = self.base.as_ptr().wrapping_add(offset);
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch accesses nothing, whatever the address.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T0>(line.cast());
        }
        let _ = line;
    }

    /// # Safety
    ///
    /// The kernel must have handed the range over. While the slice lives, it must not get the range
    /// back, and nothing else may use it.
    #[inline]
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn bytes(&self, offset: usize, len: usize) -> &mut [u8] {
        // SAFETY: mapped, and by the caller's promise used by nobody else.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(offset, len), len) }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: the range is ours and unborrowed. The kernel holds the pages that it still uses.
        if let Err(error) = unsafe { mm::munmap(self.base.as_ptr().cast(), self.len) } {
            tracing::warn!(%error, "cannot unmap a packet ring; its memory is leaked");
        }
    }
}
