//! Many WRITEs or READs between two segments, with one completion.

use super::Jfs;
use super::ending::State;
use crate::urma::request::{Local, Work};
use crate::urma::translate::translate_range;
use crate::urma::{
    Error, Operation, RemoteJetty, RemoteSegment, Result, Segment, SegmentRange, Status,
};

/// One range of a [`Batch`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Piece {
    /// Its offset in the local segment.
    pub local: usize,
    /// Its offset in the remote segment.
    pub remote: usize,
    /// Its length, which may exceed the device's limit.
    pub len: usize,
}

/// Any number of WRITEs or READs, of any length, with one completion: that of the first failure if
/// there is one. Its pieces land in any order, and before a later [`Strong`](crate::urma::Order)
/// request. After a failure, any of them may have landed.
#[derive(Clone, Copy, Debug)]
#[must_use = "it does nothing until it is posted"]
pub struct Batch<'a> {
    operation: Operation,
    target: &'a RemoteJetty,
    local: &'a Segment,
    remote: &'a RemoteSegment,
    pieces: &'a [Piece],
    tag: u64,
}

impl<'a> Batch<'a> {
    /// Writes `pieces` of `from` into `to`, a segment in the context of `target`.
    pub fn write(
        target: &'a RemoteJetty,
        from: &'a Segment,
        to: &'a RemoteSegment,
        pieces: &'a [Piece],
    ) -> Self {
        // Only a request can complete.
        let pieces =
            if pieces.is_empty() { &[Piece { local: 0, remote: 0, len: 0 }] } else { pieces };
        Self { operation: Operation::Write, target, local: from, remote: to, pieces, tag: 0 }
    }

    /// Fills `pieces` of `into` from `from`, a segment in the context of `target`.
    pub fn read(
        target: &'a RemoteJetty,
        into: &'a Segment,
        from: &'a RemoteSegment,
        pieces: &'a [Piece],
    ) -> Self {
        Self { operation: Operation::Read, ..Self::write(target, into, from, pieces) }
    }

    /// Sets the number that its completion carries.
    pub fn tag(self, tag: u64) -> Self {
        Self { tag, ..self }
    }

    #[inline(always)]
    fn range(&self, piece: Piece) -> SegmentRange<'a> {
        SegmentRange { segment: self.local, offset: piece.local, len: piece.len }
    }

    #[inline(always)]
    fn request(&self, piece: Piece) -> Work<'a> {
        // Spelt out, so that the code for other operations folds away.
        let operation =
            if self.operation == Operation::Read { Operation::Read } else { Operation::Write };
        let remote = Some((self.remote, piece.remote));
        Work::new(operation, self.target, Local::Range(self.range(piece)), remote)
    }

    /// Checks every piece, and returns the sum of their lengths.
    fn checked_len(&self) -> Result<usize> {
        self.pieces.iter().try_fold(0_usize, |sum, &piece| {
            translate_range(self.range(piece), self.operation == Operation::Read)?;
            self.remote.check_range(piece.remote, piece.len)?;
            Ok(sum.saturating_add(piece.len))
        })
    }
}

/// How much of a batch has been posted: whole pieces, and bytes of the next.
#[derive(Clone, Copy, Default, PartialEq)]
struct Cursor {
    pieces: usize,
    bytes: usize,
}

impl Cursor {
    /// What the next request moves. Pieces that adjoin at both ends go together.
    #[inline(always)]
    fn advance(&mut self, pieces: &[Piece], longest: usize) -> Option<Piece> {
        let first = pieces.get(self.pieces)?;
        let mut next =
            Piece { local: first.local + self.bytes, remote: first.remote + self.bytes, len: 0 };
        while let Some(piece) = pieces.get(self.pieces)
            && piece.local + self.bytes == next.local + next.len
            && piece.remote + self.bytes == next.remote + next.len
        {
            let taken = (piece.len - self.bytes).min(longest - next.len);
            (next.len, self.bytes) = (next.len + taken, self.bytes + taken);
            if self.bytes < piece.len {
                break;
            }
            *self = Self { pieces: self.pieces + 1, bytes: 0 };
        }
        Some(next)
    }
}

/// What of a batch did not fit in the queue. Nothing else is posted until it has been.
pub(super) struct Remainder {
    operation: Operation,
    target: RemoteJetty,
    local: Segment,
    remote: RemoteSegment,
    pieces: Vec<Piece>,
    cursor: Cursor,
}

impl Jfs {
    /// Starts a batch, or none of it if a piece is out of bounds. What does not fit in the queue is
    /// posted by later polls and waits, and until then the queue is full.
    pub fn post_batch(&mut self, batch: Batch<'_>) -> Result<()> {
        if self.options.suspend_on_error {
            // A failed piece would hold back the rest, and with them the batch's completion.
            return Err(Error::Invalid("a queue that suspends on an error takes no batches"));
        }
        let len = batch.checked_len()?;
        self.make_room()?;
        self.forget_room();
        self.in_flight.open_batch(batch.tag, batch.operation, len);
        let (mut cursor, before) = (Cursor::default(), self.in_flight.posted());
        let result = self.post_pieces(&batch, &mut cursor);
        if cursor.pieces == batch.pieces.len() || self.in_flight.posted() == before {
            self.in_flight.close_batch();
            return result;
        }
        // Part has started, so it must complete. Polls meet an error of the device again.
        self.remainder = Some(Remainder {
            operation: batch.operation,
            target: batch.target.clone(),
            local: batch.local.clone(),
            remote: batch.remote.clone(),
            pieces: batch.pieces[cursor.pieces..].to_vec(),
            cursor: Cursor { pieces: 0, ..cursor },
        });
        self.post_remainder().map(drop).or(Ok(()))
    }

    /// Posts as many as there is room for.
    fn post_pieces(&mut self, batch: &Batch<'_>, cursor: &mut Cursor) -> Result<()> {
        let (pieces, longest) = (batch.pieces, self.terms.longest(batch.operation).max(1));
        while cursor.pieces < pieces.len() && self.room() > 0 {
            let (room, mut ahead, mut signal_due) = (self.room(), *cursor, self.signal_due);
            let mut count = 0;
            while count < room.min(self.wrs.len())
                && let Some(piece) = ahead.advance(pieces, longest)
            {
                let mut request = batch.request(piece);
                request.signalled = count + 1 == room || ahead.pieces == pieces.len();
                // SAFETY: the index is below the length of `wrs`.
                unsafe { self.translate(&request, &[], count, &mut signal_due) }?;
                count += 1;
            }
            // SAFETY: that many were translated, and `in_flight` keeps what they name.
            let (started, result) = unsafe { self.post_chain(count, signal_due) };
            self.in_flight.push_pieces(started);
            if result.is_err() {
                (0..started).for_each(|_| _ = cursor.advance(pieces, longest));
                return result;
            }
            *cursor = ahead;
        }
        Ok(())
    }

    /// Posts more of the open batch, while the device keeps up. True if there may be news to poll.
    pub(super) fn post_remainder(&mut self) -> Result<bool> {
        let before = self.in_flight.posted();
        while self.remainder.is_some() && self.state == State::Ready {
            self.skip_silent()?;
            // The rest would only wait in turn for a peer that is silent.
            let will_drain = self.signal_due == self.next_signal_after(self.in_flight.posted());
            if self.in_flight.has_open_batch_failed() && (will_drain || self.in_flight() == 0) {
                if self.in_flight() == 0 {
                    self.abandon_remainder();
                }
                break;
            }
            let can_post = self.room() > 0 && self.state == State::Ready;
            let Some(mut rest) = self.remainder.take_if(|_| can_post) else { break };
            let Remainder { operation, target, local, remote, pieces, cursor } = &mut rest;
            let batch = Batch { operation: *operation, target, local, remote, pieces, tag: 0 };
            let result = self.post_pieces(&batch, cursor);
            if cursor.pieces == pieces.len() {
                self.in_flight.close_batch();
            } else {
                self.remainder = Some(rest);
            }
            result?;
        }
        // Looking for room may have fetched a record that the caller has not seen.
        Ok(self.in_flight.posted() != before || self.jfc.has_unread())
    }

    /// Every posted piece must have a record by now, or be retired.
    pub(super) fn abandon_remainder(&mut self) {
        if self.remainder.take().is_some() {
            self.in_flight.cut_batch_short();
            self.append_record(Status::UNHANDLED);
        }
    }
}
