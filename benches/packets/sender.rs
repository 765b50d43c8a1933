//! Sends UDP as fast as the kernel can: it cuts each call's bytes into many datagrams.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::{Options, Outcome, WANTED_PORT};

/// Every byte of every payload.
pub const FILLING: u8 = 0xa5;
const MAX_DATAGRAMS_PER_CALL: usize = 64;
const MAX_BYTES_PER_CALL: usize = 65_000;

pub struct Sender {
    socket: UdpSocket,
    to: IpAddr,
    bytes: Vec<u8>,
    datagrams: u64,
}

impl Sender {
    pub fn new(to: IpAddr, frame_len: usize) -> io::Result<Self> {
        let (any, headers): (IpAddr, _) = match to {
            IpAddr::V4(_) => (Ipv4Addr::UNSPECIFIED.into(), 14 + 20 + 8),
            IpAddr::V6(_) => (Ipv6Addr::UNSPECIFIED.into(), 14 + 40 + 8),
        };
        // Not connected, so that a receiver without a socket causes no errors.
        let (socket, size) = (UdpSocket::bind((any, 0))?, frame_len - headers);
        let option = size as libc::c_int;
        // SAFETY: the option is an `int`.
        let set = unsafe {
            libc::setsockopt(
                socket.as_raw_fd(),
                libc::SOL_UDP,
                libc::UDP_SEGMENT,
                (&raw const option).cast(),
                4,
            )
        };
        if set != 0 {
            return Err(io::Error::last_os_error());
        }
        let datagrams = MAX_DATAGRAMS_PER_CALL.min(MAX_BYTES_PER_CALL / size);
        Ok(Self { socket, to, bytes: vec![FILLING; datagrams * size], datagrams: datagrams as u64 })
    }

    /// Returns how many frames it gave the kernel.
    pub fn send_while(&self, goes_on: impl Fn() -> bool) -> Outcome<u64> {
        let mut sent = 0;
        while goes_on() {
            let call = self.socket.send_to(&self.bytes, (self.to, WANTED_PORT));
            call.map_err(|cause| format!("cannot send to {}: {cause}", self.to))?;
            sent += self.datagrams;
        }
        Ok(sent)
    }
}

pub fn run(to: IpAddr, options: &Options) -> Outcome<Value> {
    let (time, start) = (options.seconds.unwrap_or(Duration::from_secs(60)), Instant::now());
    println!("sending {}-byte frames to {to}, port {WANTED_PORT}, for {time:?}", options.size);
    let send = || Sender::new(to, options.size.into())?.send_while(|| start.elapsed() < time);
    let sent = thread::scope(|scope| {
        let threads: Vec<_> = (0..options.senders).map(|_| scope.spawn(send)).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().expect("it cannot panic"))
            .sum::<Outcome<u64>>()
    })?;
    let rate = sent as f64 / start.elapsed().as_secs_f64();
    println!("sent {sent} frames, {:.2} Mpps", rate / 1e6);
    Ok(json!({ "frames": sent, "frames_per_s": rate }))
}
