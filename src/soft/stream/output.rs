//! Writing a stream: short pieces are copied together, long ones go from where they are.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::io::Errno;
use zerocopy::IntoBytes;

use crate::memory::copy;

/// From here on, a piece of its own in the call is cheaper than a copy.
const LEND: usize = 4 << 10;
const PIECES_PER_CALL: usize = 64;

/// Who lent memory: the number of a request, and the address of its segment's handle.
#[derive(Clone, Copy, Default)]
pub(super) struct Lender {
    pub request: u64,
    pub segment: usize,
}

/// Registered memory, which goes after the first `after` of the copied bytes.
struct Loan {
    lender: Lender,
    after: usize,
    address: usize,
    len: usize,
}

#[derive(Default)]
pub(super) struct Output {
    bytes: Vec<u8>,
    sent: usize,
    loans: VecDeque<Loan>,
    lent: usize,
}

impl Output {
    /// What is waiting.
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len() - self.sent + self.lent
    }

    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// Unlike its bytes, a value need not be put together in memory first.
    #[inline(always)]
    pub fn push_value<T: IntoBytes + Copy>(&mut self, value: T) {
        self.bytes.reserve(size_of::<T>());
        let end = self.bytes.len();
        // SAFETY: there is room, which the value fills, as it has no padding.
        unsafe {
            self.bytes.as_mut_ptr().add(end).cast::<T>().write_unaligned(value);
            self.bytes.set_len(end + size_of::<T>());
        }
    }

    /// # Safety
    /// The range must be readable now.
    #[inline(always)]
    pub unsafe fn copy_from(&mut self, address: usize, len: usize) {
        self.bytes.reserve(len);
        let (from, end) = (std::ptr::with_exposed_provenance(address), self.bytes.len());
        // SAFETY: there is room, which the copy fills, and the caller vouches for the source.
        unsafe {
            copy(from, self.bytes.as_mut_ptr().add(end), len);
            self.bytes.set_len(end + len);
        }
    }

    /// # Safety
    /// The range must stay readable until it is sent, or `self` is dropped or ends its loans.
    #[inline(always)]
    pub unsafe fn lend(&mut self, lender: Lender, address: usize, len: usize) {
        if len < LEND {
            // SAFETY: the caller vouches for it.
            return unsafe { self.copy_from(address, len) };
        }
        self.loans.push_back(Loan { lender, after: self.bytes.len(), address, len });
        self.lent += len;
    }

    /// Whether it still needs the memory of this request, or of an earlier one.
    pub fn holds_loan_for(&self, request: u64) -> bool {
        self.loans.front().is_some_and(|loan| loan.lender.request <= request)
    }

    pub fn holds_loan_of(&self, segment: usize) -> bool {
        self.loans.iter().any(|loan| loan.lender.segment == segment)
    }

    /// Copies what is left of a loan that is the last thing waiting.
    pub fn end_loan(&mut self) {
        if let Some(Loan { after, address, len, .. }) = self.loans.pop_back() {
            assert!(after == self.bytes.len() && self.loans.is_empty());
            self.lent = 0;
            // SAFETY: `lend` was promised the range until now.
            unsafe { self.copy_from(address, len) };
        }
    }

    /// Sends until nothing is waiting, or the socket is full: then room raises an event.
    pub fn flush(&mut self, socket: BorrowedFd<'_>) -> io::Result<()> {
        while self.len() > 0 {
            match self.send_once(socket) {
                Ok(len) => self.advance(len),
                Err(Errno::AGAIN) => break,
                Err(error) => return Err(error.into()),
            }
        }
        if self.sent >= self.bytes.len() / 2 {
            self.bytes.drain(..self.sent);
            self.loans.iter_mut().for_each(|loan| loan.after -= self.sent);
            self.sent = 0;
        }
        Ok(())
    }

    fn send_once(&self, socket: BorrowedFd<'_>) -> Result<usize, Errno> {
        const FLAGS: rustix::net::SendFlags =
            rustix::net::SendFlags::NOSIGNAL.union(rustix::net::SendFlags::DONTWAIT);
        if self.loans.is_empty() {
            return rustix::net::send(socket, &self.bytes[self.sent..], FLAGS);
        }
        let piece =
            |base: *const u8, iov_len| libc::iovec { iov_base: base.cast_mut().cast(), iov_len };
        let own =
            |range: std::ops::Range<usize>| piece(self.bytes[range.clone()].as_ptr(), range.len());
        let mut pieces = [piece(std::ptr::null(), 0); PIECES_PER_CALL + 1];
        let (mut count, mut from) = (0, self.sent);
        for loan in self.loans.iter().take(PIECES_PER_CALL / 2) {
            pieces[count] = own(from..loan.after);
            pieces[count + 1] = piece(std::ptr::with_exposed_provenance(loan.address), loan.len);
            (count, from) = (count + 2, loan.after);
        }
        let next_loan = self.loans.get(PIECES_PER_CALL / 2);
        pieces[count] = own(from..next_loan.map_or(self.bytes.len(), |loan| loan.after));
        // SAFETY: an empty `msghdr` is zeros. The pieces are ours, or were promised to `lend`.
        let sent = unsafe {
            let mut message: libc::msghdr = std::mem::zeroed();
            (message.msg_iov, message.msg_iovlen) = (pieces.as_mut_ptr(), (count + 1) as _);
            libc::sendmsg(socket.as_raw_fd(), &message, FLAGS.bits() as i32)
        };
        usize::try_from(sent).map_err(|_| super::last_errno())
    }

    fn advance(&mut self, mut len: usize) {
        while let Some(loan) = self.loans.front_mut().filter(|loan| self.sent + len > loan.after) {
            len -= loan.after - self.sent;
            let part = len.min(loan.len);
            (loan.address, loan.len) = (loan.address + part, loan.len - part);
            (self.sent, self.lent, len) = (loan.after, self.lent - part, len - part);
            if loan.len == 0 {
                self.loans.pop_front();
            }
        }
        self.sent += len;
    }
}
