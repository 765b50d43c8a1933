//! Frames and large messages, into an [`Outlet`].

use std::ops::Range;

use super::control::Protocol;
use super::lane::{Header, Kind, MAX_WIPED, WIPE, WORD, frame_size};
use super::offer::{self, MAX_EXTENTS, MAX_NOTE};
use super::offers::{Offers, Settled};
use super::outbox::Post;
use super::source::Source;
use super::{Error, Outlet, Parts, Poller, Result, SharedBuffer, Waiter};
use crate::sync::Wait;

/// Kept free in the lane: the frame that ends the stream, and the zero word after it.
const RESERVE: u64 = 2 * WORD as u64;

pub(crate) struct Sender {
    /// Where the next frame goes. Those from the outlet's position to here are staged.
    tail: u64,
    /// Frames that end by here need no second look.
    limit: u64,
    /// [`WIPE`] if the receiver is to wipe short frames, or else 0.
    wipe: u64,
    /// From this position on, the lane has been wiped.
    clean_from: u64,
    /// The header of the first staged frame.
    staged_header: u64,
    /// No WRITE is longer than a frame of this length.
    max_eager: usize,
    /// The position that the receiver had to reach when there was last no room.
    needed: u64,
    /// Where the last message ends, once the stream has been ended.
    ended_at: Option<u64>,
    last_job: u64,
    offers: Offers,
    outlet: Outlet,
}

impl Sender {
    pub fn new(outlet: Outlet) -> Result<Self> {
        if !outlet.geometry.is_framed() {
            return Err(Error::Protocol("a lane without frames"));
        }
        // A queue's receiver takes runs of frames with plain headers.
        let wipes = outlet.is_in_place() && outlet.protocol == Protocol::Tagged;
        Ok(Self {
            wipe: if wipes { WIPE } else { 0 },
            clean_from: if wipes { 0 } else { u64::MAX },
            tail: 0,
            limit: 0,
            staged_header: 0,
            max_eager: outlet.geometry.max_body().min((outlet.max_write - WORD) & !(WORD - 1)),
            needed: 0,
            ended_at: None,
            last_job: 0,
            offers: Offers::default(),
            outlet,
        })
    }

    pub fn outlet(&mut self) -> &mut Outlet {
        &mut self.outlet
    }

    pub fn poller(&self) -> &Poller {
        &self.outlet.poller
    }

    /// The longest message that a frame holds: 504 bytes at least.
    #[inline(always)]
    pub fn max_eager(&self) -> usize {
        self.max_eager
    }

    /// Where the frames that have been committed or staged end.
    #[inline(always)]
    pub fn position(&self) -> u64 {
        self.tail
    }

    /// The receiver's position, as far as it is known here.
    #[inline]
    pub fn head(&self) -> u64 {
        self.outlet.head()
    }

    /// Up to where the lane is known to have the frames. Fails once the link has.
    pub fn landed(&mut self) -> Result<u64> {
        self.outlet.landed()
    }

    /// The header of a frame that is about to go at the tail.
    #[inline(always)]
    fn header(&mut self, kind: Kind, meta: u32, len: usize) -> u64 {
        let header = Header::new(kind, meta, len).0;
        if len <= MAX_WIPED {
            return header | self.wipe;
        }
        let next_lap = self.tail + (frame_size(len) + self.outlet.geometry.capacity()) as u64;
        self.clean_from = self.clean_from.max(next_lap);
        header
    }

    /// Sends a copy of `message`: [`reserve`](Self::reserve) and [`commit`](Self::commit), with the
    /// usual case decided once.
    #[inline(always)]
    pub fn send(&mut self, meta: u32, message: &[u8], wait: Wait) -> Result<()> {
        self.send_if_usual(meta, message).unwrap_or_else(|| self.send_slowly(meta, message, wait))
    }

    /// `None` if it has done nothing, because the message is long, or the lane full or at its end.
    #[inline(always)]
    pub fn send_if_usual(&mut self, meta: u32, message: &[u8]) -> Option<Result<()>> {
        let (position, len, size) = (self.tail, message.len(), frame_size(message.len()));
        let (at, end) = (self.outlet.geometry.offset(position), position + size as u64);
        let usual = len <= self.max_eager
            && end <= self.limit
            && self.outlet.position == position
            && at + size < self.outlet.geometry.capacity();
        if !usual {
            return None;
        }
        let header = self.header(Kind::Eager, meta, len);
        (self.tail, self.outlet.position) = (end, end);
        let body = self.outlet.mirror_mut(at + WORD, size);
        body[size - WORD..].fill(0);
        body[..len].copy_from_slice(message);
        Some(self.post(position, header, size))
    }

    /// Sends a copy of `message` if nothing else needs seeing to, and otherwise does nothing. With no
    /// error to pass on, it is the cheapest way.
    #[inline(always)]
    pub fn send_plainly(&mut self, meta: u32, message: &[u8]) -> bool {
        self.send_plainly_with(meta, message.len(), |body| body.copy_from_slice(message))
    }

    /// The same for a message of `len` bytes that `fill` writes in place.
    #[inline(always)]
    pub fn send_plainly_with(
        &mut self,
        meta: u32,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        // If nothing is sent after all, that only costs a few zero words.
        let header = self.header(Kind::Eager, meta, len.min(self.max_eager));
        let Outlet { position: sent, geometry, mirror, outbox, .. } = &mut self.outlet;
        let (position, size) = (self.tail, frame_size(len));
        let (at, end) = (geometry.offset(position), position + size as u64);
        let usual = len <= self.max_eager
            && end <= self.limit
            && *sent == position
            && at + size < geometry.capacity();
        usual
            && outbox.try_with(
                #[inline(always)]
                |outbox| {
                    if !outbox.is_plain() {
                        return false;
                    }
                    (self.tail, *sent) = (end, end);
                    let body = mirror.bytes_mut(at + WORD, size);
                    if end < self.clean_from {
                        body[size - WORD..].fill(0);
                    }
                    fill(&mut body[..len]);
                    outbox.send_surely(|| Post::Frames { position, header, len: size as u32 });
                    true
                },
            ) == Some(true)
    }

    /// Stages a copy of `message` behind others if nothing else needs seeing to, and otherwise does
    /// nothing.
    #[inline(always)]
    pub fn stage_plainly(&mut self, meta: u32, message: &[u8]) -> bool {
        self.stage_plainly_with(meta, message.len(), |body| body.copy_from_slice(message))
    }

    /// The same for a message of `len` bytes that `fill` writes in place.
    #[inline(always)]
    pub fn stage_plainly_with(
        &mut self,
        meta: u32,
        len: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let (size, geometry) = (frame_size(len), self.outlet.geometry);
        let (at, staged) =
            (geometry.offset(self.tail), (self.tail - self.outlet.position) as usize);
        let usual = staged > 0
            && staged + size <= self.max_eager + WORD
            && self.tail + size as u64 <= self.limit
            && at + size < geometry.capacity();
        if usual {
            let word = self.header(Kind::Eager, meta, len);
            self.tail += size as u64;
            let (header, body) = self.outlet.mirror_mut(at, WORD + len).split_at_mut(WORD);
            header.copy_from_slice(&word.to_ne_bytes());
            fill(body);
        }
        usual
    }

    #[inline(never)]
    fn send_slowly(&mut self, meta: u32, message: &[u8], wait: Wait) -> Result<()> {
        self.reserve(message.len(), wait)?;
        self.body_mut(message.len()).copy_from_slice(message);
        self.commit(meta, message.len())
    }

    /// Whether a message of `len` bytes can be written without a [`reserve`](Self::reserve).
    #[inline(always)]
    pub fn has_room(&self, len: usize) -> bool {
        len <= self.max_eager && self.tail + frame_size(len) as u64 <= self.limit
    }

    /// Makes room for a message of `len` bytes, to be written in [`body_mut`](Self::body_mut).
    #[inline(always)]
    pub fn reserve(&mut self, len: usize, wait: Wait) -> Result<()> {
        if self.has_room(len) { Ok(()) } else { self.reserve_behind(len, 0, wait) }
    }

    /// Like [`reserve`](Self::reserve), but also waits until the receiver has reached `position`.
    #[inline(never)]
    pub fn reserve_behind(&mut self, len: usize, position: u64, wait: Wait) -> Result<()> {
        if len > self.max_eager {
            return Err(Error::Invalid("a message is too long for a frame"));
        }
        if self.ended_at.is_some() {
            return Err(Error::Invalid("this stream has been finished"));
        }
        self.publish()?;
        let (end, capacity) = (self.tail + frame_size(len) as u64, self.outlet.geometry.capacity());
        self.needed = (end + RESERVE).saturating_sub(capacity as u64).max(position);
        self.outlet.wait_for(self.needed, wait)?;
        self.limit = self.head() + capacity as u64 - RESERVE;
        Ok(())
    }

    /// The message for which `len` bytes were reserved.
    #[inline(always)]
    pub fn body(&self, len: usize) -> &[u8] {
        self.body_at(self.tail, len)
    }

    /// The message that was sent at `position`, until the receiver has passed it.
    #[inline(always)]
    pub fn body_at(&self, position: u64, len: usize) -> &[u8] {
        self.outlet.mirror(self.outlet.geometry.offset(position) + WORD, len)
    }

    /// As [`body`](Self::body).
    #[inline(always)]
    pub fn body_mut(&mut self, len: usize) -> &mut [u8] {
        self.outlet.mirror_mut(self.outlet.geometry.offset(self.tail) + WORD, len)
    }

    /// Sends the first `len` of the reserved bytes.
    #[inline(always)]
    pub fn commit(&mut self, meta: u32, len: usize) -> Result<()> {
        if self.outlet.position != self.tail {
            self.stage(meta, len)?;
            return self.publish();
        }
        let header = self.header(Kind::Eager, meta, len);
        self.tail += frame_size(len) as u64;
        self.send_staged(header)
    }

    /// Like [`commit`](Self::commit), but the message may wait for [`publish`](Self::publish), to
    /// share its WRITEs with the next ones.
    #[inline(always)]
    pub fn stage(&mut self, meta: u32, len: usize) -> Result<()> {
        self.stage_frame(Kind::Eager, meta, len)
    }

    #[inline(always)]
    fn stage_frame(&mut self, kind: Kind, meta: u32, len: usize) -> Result<()> {
        let (geometry, size) = (self.outlet.geometry, frame_size(len));
        if (self.tail - self.outlet.position) as usize + size > self.max_eager + WORD {
            self.publish()?;
        }
        let (at, header) = (geometry.offset(self.tail), self.header(kind, meta, len));
        if self.outlet.position == self.tail {
            self.staged_header = header;
        } else {
            self.set_word(at, header);
        }
        self.tail += size as u64;
        // The next frame does not follow this one in memory.
        if at + size >= geometry.capacity() { self.publish() } else { Ok(()) }
    }

    /// Sends what has been staged.
    #[inline]
    pub fn publish(&mut self) -> Result<()> {
        if self.outlet.position == self.tail {
            Ok(())
        } else {
            self.send_staged(self.staged_header)
        }
    }

    #[inline(always)]
    fn set_word(&mut self, offset: usize, value: u64) {
        self.outlet.mirror_mut(offset, WORD).copy_from_slice(&value.to_ne_bytes());
    }

    #[inline(always)]
    fn send_staged(&mut self, header: u64) -> Result<()> {
        let position = std::mem::replace(&mut self.outlet.position, self.tail);
        let len = (self.tail - position) as usize;
        let end = self.outlet.geometry.offset(position) + len;
        self.set_word(end, 0);
        if end >= self.outlet.geometry.capacity() {
            self.clear_after_wrap(position);
        }
        self.post(position, header, len)
    }

    #[inline(always)]
    fn post(&mut self, position: u64, header: u64, len: usize) -> Result<()> {
        let posted = self.outlet.post_plainly(Post::Frames { position, header, len: len as u32 });
        if posted { Ok(()) } else { self.post_with_care(position, header) }
    }

    #[cold]
    fn clear_after_wrap(&mut self, position: u64) {
        let offset = self.outlet.geometry.offset(self.tail) as u32;
        if self.wipe != 0 {
            // A short frame counts as wiped, though it lies in the slack and not here.
            self.outlet.mirror_mut(0, frame_size(MAX_WIPED).min(offset as usize)).fill(0);
        }
        self.outlet.outbox.with(|outbox| outbox.add(Post::Clear { position, offset }));
    }

    #[inline(never)]
    fn post_with_care(&mut self, position: u64, header: u64) -> Result<()> {
        let len = (self.tail - position) as u32;
        let result = self.outlet.post_with_care(Post::Frames { position, header, len });
        if !matches!(result, Ok(true)) {
            self.limit = 0;
        }
        result.map(drop)
    }

    /// Memory for a large message, which is reused once it is dropped.
    pub fn draft(&self, len: usize) -> Result<SharedBuffer> {
        self.outlet.shared.drafts.take(len)
    }

    /// The most that an offer with such a note needs [`reserve`](Self::reserve)d.
    pub fn offer_len(&self, note_len: usize, extents: usize) -> usize {
        offer::body_len(note_len, extents.clamp(1, self.most_extents(note_len)))
    }

    fn most_extents(&self, note_len: usize) -> usize {
        let fits = |&count: &usize| offer::body_len(note_len, count) <= self.max_eager;
        (1..=MAX_EXTENTS).rfind(fits).unwrap_or(1)
    }

    /// Sends a description of `parts`, and keeps them until it has [settled](Self::poll_settled).
    /// Returns its serial.
    pub fn offer(
        &mut self,
        meta: u32,
        note: &[u8],
        parts: Parts,
        wait: Wait,
    ) -> Result<u64, (Error, Parts)> {
        let whole = 0..parts.total_len();
        self.offer_ranges(meta, note, parts, &[whole], wait)
    }

    /// Like [`offer`](Self::offer), of `ranges` that lie within the concatenation of `parts`.
    pub fn offer_ranges(
        &mut self,
        meta: u32,
        note: &[u8],
        parts: Parts,
        ranges: &[Range<usize>],
        wait: Wait,
    ) -> Result<u64, (Error, Parts)> {
        let most = (parts.len() * ranges.len()).clamp(1, self.most_extents(note.len()));
        if let Err(error) = self.make_room_for_offer(note.len(), most, wait) {
            return Err((error, parts));
        }
        let (source, extents) = Source::new(parts, ranges, most, self.offers.copied, &self.outlet)?;
        let len = offer::body_len(note.len(), extents.count());
        let frame = self.tail..self.tail + frame_size(len) as u64;
        let offer = self.offers.open(&self.outlet, source, extents, frame);
        offer.encode(note, self.body_mut(len));
        // If the link has failed, the offer settles with that.
        let _ = self.stage_frame(Kind::Offer, meta, len).and_then(|()| self.publish());
        Ok(offer.serial)
    }

    /// Waits until an offer of so many `extents` can be made.
    pub fn make_room_for_offer(
        &mut self,
        note_len: usize,
        extents: usize,
        wait: Wait,
    ) -> Result<()> {
        if note_len > MAX_NOTE {
            return Err(Error::Invalid("the note of an offer is too long"));
        }
        let mut waiter = Waiter::new(wait);
        while self.offers.is_full() {
            self.offers.tend(&mut self.outlet);
            if self.offers.is_full() {
                let full = |error| if wait == Wait::No { Error::Full } else { error };
                self.pause(&mut waiter).map_err(full)?;
            }
        }
        if let Some(error) = self.outlet.failure() {
            return Err(error.clone());
        }
        let len = offer::body_len(note_len, extents);
        if self.has_room(len) { Ok(()) } else { self.reserve(len, waiter.rest()) }
    }

    /// The next offer that has ended. All do, also if the link fails. While a large message is being
    /// pulled, this is where the sender copies its share.
    #[inline]
    pub fn poll_settled(&mut self) -> Option<Settled> {
        self.offers.take_settled().or_else(|| {
            (self.offers.open_count() > 0).then(|| self.offers.tend(&mut self.outlet))?;
            self.offers.take_settled()
        })
    }

    /// Whether this side has copied for the receiver since the last call. A waiter should then go on
    /// polling, since more is likely to be asked.
    pub fn has_helped(&mut self) -> bool {
        self.offers.has_helped_since(&mut self.last_job)
    }

    /// Has the poller woken once there is the room that was last missed, a frame lands, or an offer
    /// settles. Look once more before sleeping.
    pub fn arm(&mut self) {
        self.offers.insist(&mut self.outlet);
        self.outlet.arm(self.needed);
    }

    /// One round of waiting for this link alone.
    pub fn pause(&mut self, waiter: &mut Waiter) -> Result<()> {
        if self.has_helped() {
            return waiter.progressed();
        }
        waiter.pause(&self.outlet.poller).map(|must_arm| must_arm.then(|| self.arm())).map(drop)
    }

    /// Waits until all frames are in the lane, and all offers have settled.
    pub fn flush(&mut self, wait: Wait) -> Result<()> {
        let last_message = self.ended_at.unwrap_or(self.tail);
        let mut waiter = Waiter::new(wait);
        let result = self.publish().and_then(|()| {
            self.outlet.seal();
            loop {
                let landed = self.landed()?;
                if self.offers.open_count() > 0 {
                    self.offers.tend(&mut self.outlet);
                    // Those that failed have settled too.
                    self.outlet.failure().cloned().map_or(Ok(()), Err)?;
                }
                if landed >= self.tail && self.offers.open_count() == 0 {
                    return Ok(());
                }
                self.pause(&mut waiter)?;
            }
        });
        match result {
            Err(Error::Closed) if self.head() >= last_message => Ok(()),
            other => other,
        }
    }

    /// Ends the stream, and waits as [`flush`](Self::flush) does.
    pub fn finish(&mut self, wait: Wait) -> Result<()> {
        if self.ended_at.is_none() {
            self.ended_at = Some(self.tail);
            // If the link has failed, the flush says so.
            let _ = self.stage_frame(Kind::End, 0, 0).and_then(|()| self.publish());
            self.limit = 0;
        }
        self.flush(wait)
    }

    pub fn is_finished(&self) -> bool {
        self.ended_at.is_some()
    }
}
