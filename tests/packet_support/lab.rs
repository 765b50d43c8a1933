//! Two new network namespaces and a veth pair between them. Needs root and iproute2.
#![allow(dead_code, reason = "each test binary uses its own part")]

use std::ffi::CString;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::process::{self, Command};
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SendFlags, SocketFlags, SocketType};
use rustix::thread::{UnshareFlags, move_into_link_name_space, unshare_unsafe};

/// The end that ports open, and the end that sends to it.
pub const NEAR: &str = "near";
pub const FAR: &str = "far";
/// That of the frames which `packet_support` builds.
pub const NEAR_MAC: &str = "02:02:02:02:02:02";

pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `look` finds something.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(started.elapsed().min(Duration::from_millis(100)) / 10);
    }
}

/// Runs commands in the calling thread's namespace, and returns their output.
#[track_caller]
pub fn shell(script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{script}: {text}{}", String::from_utf8_lossy(&output.stderr));
    text
}

/// A network namespace, which lasts while this or anything inside it does.
pub struct Namespace(File);

impl Namespace {
    pub fn new() -> Self {
        let create = || {
            // SAFETY: only unsharing descriptors is unsafe.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.expect("namespaces need root");
            Self::current()
        };
        thread::spawn(create).join().unwrap()
    }

    fn current() -> Self {
        Self(File::open("/proc/thread-self/ns/net").unwrap())
    }

    /// Moves this thread, and so its future threads and children, into the namespace.
    pub fn enter(&self) {
        move_into_link_name_space(self.0.as_fd(), None).unwrap();
    }

    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let inside = || {
            self.enter();
            work()
        };
        thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }

    pub fn shell(&self, script: &str) -> String {
        self.run(|| shell(script))
    }

    /// Its name for `ip`.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", process::id(), self.0.as_raw_fd())
    }
}

/// The thread that makes this is beside `NEAR` until it drops it. Neither end has an address, so
/// the link is silent.
pub struct Lab {
    pub far: Namespace,
    home: Namespace,
}

impl Lab {
    pub fn new() -> Self {
        Self::with("")
    }

    /// `options` are those of `ip link add`, for both ends.
    pub fn with(options: &str) -> Self {
        let lab = Self { far: Namespace::new(), home: Namespace::current() };
        Namespace::new().enter();
        shell(&format!(
            "ip link add {NEAR} address {NEAR_MAC} {options} type veth peer name {FAR} {options} netns {}",
            lab.far.path()
        ));
        lab.far.shell(&bring_up(FAR));
        shell(&bring_up(NEAR));
        lab.wait_for_link();
        lab
    }

    /// The kernel lets an interface send only some time after it has a carrier.
    pub fn wait_for_link(&self) {
        wait_until_up(NEAR);
        self.far.run(|| wait_until_up(FAR));
    }

    /// Gives `NEAR` 10.0.0.2 and fd00::2, and `FAR` 10.0.0.1 and fd00::1.
    pub fn add_addresses(&self) {
        let add = |name, host| {
            format!(
                "ip addr add 10.0.0.{host}/24 dev {name}; ip addr add fd00::{host}/64 dev {name} nodad"
            )
        };
        shell(&add(NEAR, 2));
        self.far.shell(&add(FAR, 1));
    }

    /// A sender on `FAR`.
    pub fn wire(&self) -> Wire {
        self.far.run(|| Wire::open(FAR).unwrap())
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.home.enter();
    }
}

/// The command that brings an interface up without an IPv6 address, which it would announce.
pub fn bring_up(name: &str) -> String {
    format!("ip link set {name} addrgenmode none; ip link set {name} up")
}

pub fn wait_until_up(name: &str) {
    eventually("the link", || {
        shell(&format!("ip link show {name}")).contains("state UP").then_some(())
    });
}

/// Sends whole frames on an interface.
pub struct Wire(pub OwnedFd);

impl Wire {
    pub fn open(interface: &str) -> io::Result<Self> {
        let socket =
            net::socket_with(AddressFamily::PACKET, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
        let name = CString::new(interface)?;
        // SAFETY: zeroes are valid in the address, and both pointers outlive their calls.
        let is_bound = unsafe {
            let mut address: libc::sockaddr_ll = std::mem::zeroed();
            address.sll_family = libc::AF_PACKET as u16;
            address.sll_ifindex = libc::if_nametoindex(name.as_ptr()) as i32;
            let len = size_of_val(&address) as libc::socklen_t;
            address.sll_ifindex != 0
                && libc::bind(socket.as_raw_fd(), (&raw const address).cast(), len) == 0
        };
        if is_bound { Ok(Self(socket)) } else { Err(io::Error::last_os_error()) }
    }

    /// Returns once the other end has taken the frame.
    pub fn send(&self, frame: &[u8]) {
        eventually("room on the link", || match net::send(&self.0, frame, SendFlags::empty()) {
            Err(Errno::NOBUFS) => None,
            sent => Some(sent.unwrap()),
        });
    }

    pub fn send_all(&self, frames: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        frames.into_iter().for_each(|frame| self.send(frame.as_ref()));
    }
}
