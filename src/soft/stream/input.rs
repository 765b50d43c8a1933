//! Reading a stream: headers through a buffer, long payloads straight to where they belong.
//!
//! A trickle is only peeked at, and taken out of the socket later. Taking it makes the kernel free
//! its packets and send TCP's acknowledgement, which would delay the caller's answer by a third.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{Ordering::Release, fence};

use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use zerocopy::FromBytes;

use crate::memory::{SHORT_COPY, copy, copy_short};

/// It holds the longest SEND. Only pages that were used cost memory.
const CAPACITY: usize = 128 << 10;
/// From here on a call of its own is cheaper than a second copy.
const DIRECT: usize = 32 << 10;
/// What is read after a long payload, since another is likely to follow.
const HEADERS_ONLY: usize = 512;
/// Programs wait for the last bytes of a WRITE, so these land together and last.
const TAIL: usize = 8;
/// Other streams get their turn after this many reads.
const CALLS_PER_TURN: u32 = 16;
/// A read of no more than this is a trickle.
const TRICKLE: usize = 1 << 10;
/// The most that is left in the socket.
const MAX_PEEKED: usize = 4 * TRICKLE;

/// Lands a whole payload, which should be short.
///
/// # Safety
/// `to` must have room for it.
#[inline(always)]
pub(super) unsafe fn place(payload: &[u8], to: *mut u8) {
    let (body, tail) = payload.split_at(payload.len().saturating_sub(TAIL));
    // SAFETY: the caller vouches for `to`.
    unsafe {
        copy_short(body.as_ptr(), to, body.len());
        // The tail may also announce an earlier WRITE.
        fence(Release);
        copy_short(tail.as_ptr(), to.add(body.len()), tail.len());
    }
}

pub(super) struct Input {
    bytes: Box<[u8]>,
    start: usize,
    end: usize,
    next_read: usize,
    calls_left: u32,
    /// Whether the socket may hold more. If not, more bytes raise a new event.
    readable: bool,
    /// Whether the peer has sent its last byte. That raises no further event.
    pub hung_up: bool,
    /// Whether a trickle may be left in the socket, until [`release`](Self::release).
    pub may_peek: bool,
    is_trickle: bool,
    /// Bytes that have been read, and are still in the socket.
    peeked: usize,
}

impl Input {
    pub fn new() -> Self {
        Self {
            bytes: vec![0; CAPACITY].into(),
            start: 0,
            end: 0,
            next_read: CAPACITY,
            calls_left: 0,
            readable: false,
            hung_up: false,
            may_peek: false,
            is_trickle: false,
            peeked: 0,
        }
    }

    pub fn start_turn(&mut self, hung_up: bool) {
        (self.calls_left, self.readable) = (CALLS_PER_TURN, true);
        self.hung_up |= hung_up;
    }

    /// Whether it has stopped only to let others have their turn.
    pub fn wants_another_turn(&self) -> bool {
        self.readable && self.calls_left == 0
    }

    #[inline]
    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    #[inline]
    pub fn consume(&mut self, len: usize) {
        self.start += len;
    }

    /// Reads until `len` bytes are at hand. False if they have not come yet.
    #[inline]
    pub fn fill_to(&mut self, socket: BorrowedFd<'_>, len: usize) -> io::Result<bool> {
        while self.end - self.start < len {
            if !self.read_more(socket, len)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The value that the unread bytes hold at `offset`, if it has come.
    #[inline]
    pub fn peek<T: FromBytes>(
        &mut self,
        socket: BorrowedFd<'_>,
        offset: usize,
    ) -> io::Result<Option<T>> {
        let whole = self.fill_to(socket, offset + size_of::<T>())?;
        Ok(whole
            .then(|| T::read_from_prefix(&self.unread()[offset..]).ok())
            .flatten()
            .map(|it| it.0))
    }

    fn read_more(&mut self, socket: BorrowedFd<'_>, needed: usize) -> io::Result<bool> {
        if self.start == self.end || self.start + needed.max(DIRECT) > CAPACITY {
            self.bytes.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let room = (CAPACITY - self.end).min(self.next_read);
        // Peeking would hide the end of the stream.
        let peeks = self.may_peek && self.is_trickle && !self.hung_up;
        let read = if peeks && self.peeked + TRICKLE <= MAX_PEEKED {
            let room = room.min(MAX_PEEKED - self.peeked);
            self.call(room, |input| input.peek_more(socket, room))?
        } else {
            self.call(room, |input| {
                input.release(socket)?;
                let into = &mut input.bytes[input.end..][..room];
                recv(socket, into, RecvFlags::DONTWAIT).map(|(len, _)| len)
            })?
        };
        if read > 0 {
            self.is_trickle = read <= TRICKLE && !self.readable;
            (self.end, self.next_read) = (self.end + read, CAPACITY);
        }
        Ok(read > 0)
    }

    fn peek_more(&mut self, socket: BorrowedFd<'_>, room: usize) -> Result<usize, Errno> {
        let mut space = [MaybeUninit::uninit(); MAX_PEEKED];
        let flags = RecvFlags::DONTWAIT | RecvFlags::PEEK;
        let ((seen, _), _) = recv(socket, &mut space[..self.peeked + room], flags)?;
        let new = match seen.get(self.peeked..) {
            _ if seen.is_empty() => return Ok(0),
            None | Some([]) => return Err(Errno::AGAIN),
            Some(new) => new,
        };
        self.bytes[self.end..][..new.len()].copy_from_slice(new);
        self.peeked += new.len();
        Ok(new.len())
    }

    /// Takes what was only peeked at out of the socket.
    pub fn release(&mut self, socket: BorrowedFd<'_>) -> Result<(), Errno> {
        let mut space = [MaybeUninit::uninit(); MAX_PEEKED];
        while self.peeked > 0 {
            match recv(socket, &mut space[..self.peeked], RecvFlags::DONTWAIT)?.1 {
                0 => return Err(Errno::CONNRESET),
                len => self.peeked -= len,
            }
        }
        Ok(())
    }

    /// One read of up to `room` bytes, if this turn allows it. 0 if nothing has come.
    fn call(
        &mut self,
        room: usize,
        read: impl FnOnce(&mut Self) -> Result<usize, Errno>,
    ) -> io::Result<usize> {
        if !self.readable || self.calls_left == 0 {
            return Ok(0);
        }
        self.calls_left -= 1;
        match read(self) {
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(len) => {
                self.readable = len == room || self.hung_up;
                Ok(len)
            }
            Err(Errno::AGAIN) => {
                self.readable = false;
                Ok(0)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Moves as much as has come of a payload's remaining `len` bytes to `to`, and says how much.
    ///
    /// # Safety
    /// `to` must have room for `len` bytes.
    #[inline]
    pub unsafe fn land(
        &mut self,
        socket: BorrowedFd<'_>,
        to: *mut u8,
        len: usize,
    ) -> io::Result<usize> {
        if len <= SHORT_COPY.min(self.end - self.start) {
            // SAFETY: the caller vouches for `to`.
            unsafe { place(&self.unread()[..len], to) };
            self.consume(len);
            return Ok(len);
        }
        // SAFETY: the caller vouches for it.
        unsafe { self.land_in_parts(socket, to, len) }
    }

    /// # Safety
    /// As for [`land`](Self::land).
    unsafe fn land_in_parts(
        &mut self,
        socket: BorrowedFd<'_>,
        to: *mut u8,
        len: usize,
    ) -> io::Result<usize> {
        let (body, mut done) = (len.saturating_sub(TAIL), 0);
        while done < len {
            let (left, at) =
                (if done < body { body - done } else { len - done }, to.wrapping_add(done));
            if self.start == self.end && left >= DIRECT {
                (self.next_read, self.is_trickle) = (HEADERS_ONLY, false);
                let read = self.call(left, |input| {
                    input.release(socket)?;
                    // SAFETY: the caller vouches for `left` bytes there.
                    let read = unsafe {
                        libc::recv(socket.as_raw_fd(), at.cast(), left, libc::MSG_DONTWAIT)
                    };
                    usize::try_from(read).map_err(|_| super::last_errno())
                })?;
                if read == 0 {
                    break;
                }
                done += read;
            } else if self.fill_to(socket, if done < body { 1 } else { left })? {
                let part = left.min(self.end - self.start);
                fence(Release);
                // SAFETY: the buffer holds `part` bytes, and the caller vouches for the rest.
                unsafe { copy(self.unread().as_ptr(), at, part) };
                self.consume(part);
                done += part;
            } else {
                break;
            }
        }
        Ok(done)
    }

    /// Drops as much as has come of `len` bytes, and says how much.
    pub fn skip(&mut self, socket: BorrowedFd<'_>, len: usize) -> io::Result<usize> {
        let mut done = 0;
        while done < len && self.fill_to(socket, 1)? {
            let part = (len - done).min(self.end - self.start);
            self.consume(part);
            done += part;
        }
        Ok(done)
    }
}
