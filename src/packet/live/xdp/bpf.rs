//! The `bpf` system call: maps, programs and their attachment.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use zerocopy::{Immutable, IntoBytes};

use super::assembler::Instruction;

const MAP_CREATE: i32 = 0;
const MAP_UPDATE: i32 = 2;
const MAP_DELETE: i32 = 3;
const PROGRAM_LOAD: i32 = 5;
const LINK_CREATE: i32 = 28;
const LINK_DETACH: i32 = 34;

const PROGRAM_TYPE_XDP: u32 = 6;
const ATTACH_TYPE_XDP: u32 = 37;
const NO_PREALLOCATION: u32 = 1;
const MAPPABLE: u32 = 1 << 10;
const HANDLES_FRAGMENTS: u32 = 1 << 5;
const BOUND_TO_DEVICE: u32 = 1 << 6;

/// How often a load is tried, since a signal interrupts the verifier.
const LOAD_ATTEMPTS: usize = 16;

/// # Safety
///
/// `attributes` must start the command's member of `bpf_attr`, and its pointers be valid for that.
unsafe fn bpf<T>(command: i32, attributes: &mut T) -> io::Result<i32> {
    // SAFETY: the caller's promise.
    match unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut *attributes, size_of::<T>()) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// # Safety
///
/// As [`bpf`], for a command that returns a new descriptor.
unsafe fn create<T>(command: i32, mut attributes: T) -> io::Result<OwnedFd> {
    // SAFETY: the caller's promise.
    unsafe { bpf(command, &mut attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

fn address<T: ?Sized>(value: &T) -> u64 {
    std::ptr::from_ref(value).cast::<u8>().expose_provenance() as u64
}

#[derive(Clone, Copy)]
pub enum MapKind {
    Hash = 1,
    /// One that can be mapped into this process.
    Array = 2,
    Sockets = 17,
}

pub struct Map {
    fd: OwnedFd,
    key_len: usize,
    value_len: usize,
}

impl Map {
    pub fn new(
        kind: MapKind,
        key_len: usize,
        value_len: usize,
        entries: usize,
    ) -> io::Result<Self> {
        let flags = match kind {
            MapKind::Hash => NO_PREALLOCATION,
            MapKind::Array => MAPPABLE,
            MapKind::Sockets => 0,
        };
        let attributes = [kind as u32, key_len as u32, value_len as u32, entries as u32, flags];
        // SAFETY: these are the command's first fields, and none is a pointer.
        Ok(Self { fd: unsafe { create(MAP_CREATE, attributes)? }, key_len, value_len })
    }

    pub fn insert<K, V>(&self, key: &K, value: &V) -> io::Result<()>
    where
        K: Immutable + IntoBytes,
        V: Immutable + IntoBytes,
    {
        assert_eq!(size_of::<V>(), self.value_len);
        self.change(MAP_UPDATE, key, address(value))
    }

    pub fn remove<K: Immutable + IntoBytes>(&self, key: &K) -> io::Result<()> {
        self.change(MAP_DELETE, key, 0)
    }

    fn change<K>(&self, command: i32, key: &K, value: u64) -> io::Result<()> {
        assert_eq!(size_of::<K>(), self.key_len);
        #[repr(C)]
        struct Element([u32; 2], u64, u64);
        let mut attributes = Element([self.fd.as_raw_fd() as u32, 0], address(key), value);
        // SAFETY: both commands only read, and the key and the value have the map's sizes.
        unsafe { bpf(command, &mut attributes).map(drop) }
    }
}

impl AsFd for Map {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

#[derive(Default)]
#[repr(C)]
struct Load {
    kind: u32,
    len: u32,
    code: u64,
    license: u64,
    log_level: u32,
    log_len: u32,
    log: u64,
    kernel_version: u32,
    flags: u32,
    name: [u8; 16],
    device: u32,
    attach_type: u32,
}

/// Loads an XDP program. One that asks a driver for metadata must name its `device`.
pub fn load(
    code: &[Instruction],
    handles_fragments: bool,
    device: Option<u32>,
) -> io::Result<OwnedFd> {
    let flag = |is_set: bool, flag: u32| if is_set { flag } else { 0 };
    let attempt = |log: &mut [u8]| {
        let attributes = Load {
            kind: PROGRAM_TYPE_XDP,
            len: code.len() as u32,
            code: address(code),
            // The kernel lends its functions only to programs that the GPL could cover, as MIT's can.
            license: address(c"Dual MIT/GPL"),
            log_level: flag(!log.is_empty(), 1),
            log_len: log.len() as u32,
            log: if log.is_empty() { 0 } else { log.as_mut_ptr().expose_provenance() as u64 },
            flags: flag(handles_fragments, HANDLES_FRAGMENTS)
                | flag(device.is_some(), BOUND_TO_DEVICE),
            name: *b"wharfage\0\0\0\0\0\0\0\0",
            device: device.unwrap_or(0),
            attach_type: ATTACH_TYPE_XDP,
            ..Load::default()
        };
        // SAFETY: each pointer is valid for the length beside it, and the licence ends with a 0.
        unsafe { create(PROGRAM_LOAD, attributes) }
    };
    let is_final =
        |it: &io::Result<_>| !it.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock);
    let loaded = (0..LOAD_ATTEMPTS).map(|_| attempt(&mut [])).find(is_final);
    loaded.unwrap_or_else(|| Err(io::ErrorKind::Interrupted.into())).map_err(|cause| {
        let mut log = vec![0; 1 << 16];
        let _ = attempt(&mut log);
        // The verifier ends with its reason, and then a line of statistics.
        match String::from_utf8_lossy(&log).trim_end_matches(['\0', '\n']).lines().nth_back(1) {
            Some(reason) => io::Error::new(cause.kind(), format!("{cause}: {reason}")),
            None => cause,
        }
    })
}

/// Where a program runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// In the network stack, on any interface.
    Generic = 2,
    /// In the driver.
    Native = 4,
}

/// A program on an interface. The kernel detaches it when the descriptor closes, however the
/// process ends.
pub struct Attachment(OwnedFd);

impl Attachment {
    pub fn new(program: impl AsFd, interface: u32, mode: Mode) -> io::Result<Self> {
        let attributes =
            [program.as_fd().as_raw_fd() as u32, interface, ATTACH_TYPE_XDP, mode as u32];
        // SAFETY: these are the command's first fields, and none is a pointer.
        unsafe { create(LINK_CREATE, attributes).map(Self) }
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        // Closing is not enough while a forked child has a copy of the descriptor.
        // SAFETY: the command's one field is the descriptor.
        if let Err(error) = unsafe { bpf(LINK_DETACH, &mut [self.0.as_raw_fd()]) } {
            tracing::debug!(%error, "the XDP program stays until its descriptor is closed");
        }
    }
}
