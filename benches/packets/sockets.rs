//! The peer on an interface: a UDP socket, read with `recvmmsg`.

use std::net::{Ipv6Addr, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::Duration;
use std::{io, ptr};

use rustix::net::sockopt;

use crate::{Outcome, Tally, WANTED_PORT};

const BATCH: usize = 256;
const LONGEST: usize = 9216;
/// As much as a port's default ring.
const BUFFER_BYTES: usize = 32 << 20;

pub struct Recvmmsg {
    socket: UdpSocket,
    /// Each points into the next.
    headers: Vec<libc::mmsghdr>,
    _vectors: Vec<libc::iovec>,
    buffers: Vec<[u8; LONGEST]>,
}

impl Recvmmsg {
    pub fn open(patience: Duration) -> Outcome<Self> {
        let socket = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, WANTED_PORT))?;
        socket.set_read_timeout(Some(patience))?;
        sockopt::set_socket_recv_buffer_size_force(&socket, BUFFER_BYTES)
            .or_else(|_| sockopt::set_socket_recv_buffer_size(&socket, BUFFER_BYTES))?;
        let mut buffers = vec![[0; LONGEST]; BATCH];
        let vector = |it: &mut [u8; LONGEST]| libc::iovec {
            iov_base: it.as_mut_ptr().cast(),
            iov_len: LONGEST,
        };
        let mut vectors: Vec<_> = buffers.iter_mut().map(vector).collect();
        let header = |vector: &mut libc::iovec| {
            // SAFETY: zeroes are valid in an `mmsghdr`.
            let mut header: libc::mmsghdr = unsafe { std::mem::zeroed() };
            (header.msg_hdr.msg_iov, header.msg_hdr.msg_iovlen) = (vector, 1);
            header
        };
        let headers = vectors.iter_mut().map(header).collect();
        Ok(Self { socket, headers, _vectors: vectors, buffers })
    }

    pub fn receive(&mut self, tally: &mut Tally) -> Outcome<()> {
        let (fd, headers) = (self.socket.as_raw_fd(), self.headers.as_mut_ptr());
        // SAFETY: each header leads to a buffer of its own, and `self` keeps them all.
        let count = unsafe {
            libc::recvmmsg(fd, headers, BATCH as u32, libc::MSG_WAITFORONE as _, ptr::null_mut())
        };
        if count < 0 {
            let cause = io::Error::last_os_error();
            return if cause.kind() == io::ErrorKind::WouldBlock {
                Ok(())
            } else {
                Err(cause.into())
            };
        }
        for (header, buffer) in self.headers.iter().zip(&self.buffers).take(count as usize) {
            tally.add(&buffer[..header.msg_len as usize]);
        }
        Ok(())
    }
}
