//! Frames and large messages, out of an [`Inlet`].

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::fetch::Fetching;
use super::imports::await_mapping;
use super::inlet::{Ending, Inlet, Shared};
use super::lane::{Header, Kind, WIPE, WORD, frame_size};
use super::lend::Readable;
use super::offer::{Extent, MALFORMED, MAX_OFFER_FRAME, Offer};
use super::pull::Pulling;
use super::{Error, Parts, Result, SharedBuffer, View};
use crate::sync::{Wait, lock};

/// How long a mapping is waited for, before a message is pulled instead.
const MAPPING_TIME: Duration = Duration::from_millis(2);

/// What is next in a lane.
pub(crate) enum Arrival {
    /// A message, which [`Receiver::message`] lends.
    Message,
    /// A large message. [`Receiver::message`] lends its note.
    Offer,
    Nothing,
    /// The sender has ended its stream.
    End,
    /// The sender gave up before it had connected.
    Abandoned,
}

/// Yields the offset and the length of messages that lie side by side.
#[derive(Clone)]
pub(crate) struct Run<'a> {
    lens: std::slice::Iter<'a, u32>,
    at: usize,
}

impl Iterator for Run<'_> {
    type Item = (usize, usize);

    #[inline(always)]
    fn next(&mut self) -> Option<(usize, usize)> {
        let (len, offset) = (*self.lens.next()? as usize, self.at + WORD);
        self.at += frame_size(len);
        Some((offset, len))
    }

    #[inline(always)]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.lens.size_hint()
    }
}

impl ExactSizeIterator for Run<'_> {}

/// [Discards](Receiver::discard) a receiver's offers, on any thread and after its end too.
pub(crate) struct Discarder(Weak<Shared>);

impl Discarder {
    pub fn discard(&self, offer: Offer) {
        self.acknowledge(offer.slot);
    }

    fn acknowledge(&self, slot: u16) {
        if let Some(shared) = self.0.upgrade() {
            let mut courier = lock(&shared.courier);
            if courier.failure.is_none() {
                courier.acknowledge(slot);
            }
        }
    }
}

/// A large message where it lies with its sender, who has the memory back when this is dropped.
pub(crate) struct Loan {
    memory: Readable,
    offset: usize,
    len: usize,
    slot: u16,
    lender: Discarder,
}

impl Loan {
    pub fn bytes(&self) -> &[u8] {
        self.memory.bytes(self.offset, self.len)
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.lender.acknowledge(self.slot);
    }
}

pub(crate) struct Receiver {
    /// That of the frame at the head, once it has been polled.
    header: Header,
    message_len: usize,
    inlet: Inlet,
    /// The offer at the head, until it is taken.
    offer: Option<Offer>,
    /// The pulls that have not been reported.
    pulls: usize,
}

impl Receiver {
    pub fn new(inlet: Inlet) -> Result<Self> {
        if !inlet.geometry.is_framed() {
            return Err(Error::Protocol("a lane without frames"));
        }
        Ok(Self { header: Header(0), message_len: 0, inlet, offer: None, pulls: 0 })
    }

    pub fn inlet(&mut self) -> &mut Inlet {
        &mut self.inlet
    }

    #[inline(always)]
    pub fn head(&self) -> u64 {
        self.inlet.head
    }

    #[inline(always)]
    fn offset(&self) -> usize {
        self.inlet.geometry.offset(self.inlet.head)
    }

    /// The quick part of [`poll`](Self::poll): whether an eager message is next.
    #[inline(always)]
    pub fn poll_eager(&mut self) -> bool {
        self.header = Header::load(self.inlet.lane.word(self.offset()));
        self.message_len = self.header.body_len();
        self.header.is(Kind::Eager) && self.inlet.admits(self.message_len)
    }

    /// The header and the body of the next frame, if it is an eager message. Unlike a poll, it
    /// stores nothing; [`pass_frame`](Self::pass_frame) goes on.
    #[inline(always)]
    pub fn peek(&self) -> Option<(Header, &[u8])> {
        let at = self.offset();
        let header = Header::load(self.inlet.lane.word(at));
        let is_eager = header.is(Kind::Eager) && self.inlet.admits(header.body_len());
        is_eager.then(|| (header, self.inlet.bytes(at + WORD, header.body_len())))
    }

    /// Whether a poll would find [nothing](Arrival::Nothing).
    #[inline(always)]
    pub fn is_quiet(&self) -> bool {
        self.look_ahead();
        self.inlet.ending().is_none() && self.inlet.word(self.offset()) == 0
    }

    /// Looks at the lane. An error is final, and comes after all that the sender completed.
    #[inline(always)]
    pub fn poll(&mut self) -> Result<Arrival> {
        // Read first: frames written before the end are then sure to be seen.
        let ended = self.inlet.ending().is_some();
        if self.poll_eager() {
            return Ok(Arrival::Message);
        }
        if self.header.0 == 0 && !ended {
            return Ok(Arrival::Nothing);
        }
        self.poll_rare()
    }

    #[inline(never)]
    fn poll_rare(&mut self) -> Result<Arrival> {
        let (header, longest) = (self.header, self.inlet.geometry.max_body().min(MAX_OFFER_FRAME));
        match header {
            _ if header.0 == 0 || self.inlet.is_cut_off() => match self.inlet.conclude() {
                Some(Ending::Failed(error)) => Err(error.clone()),
                _ => Ok(Arrival::Abandoned),
            },
            _ if header.is(Kind::Offer) && header.body_len() <= longest => {
                let (offer, note_len) = Offer::parse(self.message())?;
                (self.offer, self.message_len) = (Some(offer), note_len);
                Ok(Arrival::Offer)
            }
            _ if header.is(Kind::End) => Ok(Arrival::End),
            _ => Err(Error::Protocol("a malformed frame")),
        }
    }

    /// The protocol's bits in the frame that a poll has found.
    #[inline(always)]
    pub fn meta(&self) -> u32 {
        self.header.meta()
    }

    /// The message that a poll has found, or the note of the offer.
    #[inline(always)]
    pub fn message(&self) -> &[u8] {
        self.inlet.bytes(self.offset() + WORD, self.message_len)
    }

    /// The offset and the length of that in a [`view`](Self::view).
    #[inline(always)]
    pub fn place(&self) -> (usize, usize) {
        (self.offset() + WORD, self.message_len)
    }

    pub fn view(&self) -> View {
        self.inlet.view()
    }

    /// Gives that frame's room back to the sender.
    #[inline(always)]
    pub fn release(&mut self) {
        self.pass();
        self.release_skipped();
    }

    /// Fetches the line in which a short next frame may end, so that it does not come after the
    /// header's but with it.
    #[inline(always)]
    fn look_ahead(&self) {
        std::hint::black_box(self.inlet.word(self.offset() + 3 * WORD));
    }

    /// Like [`skip`](Self::skip), for a frame whose bytes are done with.
    #[inline(always)]
    pub fn pass(&mut self) {
        self.pass_frame(self.header);
    }

    /// The same for the frame that [`peek`](Self::peek) has found.
    #[inline(always)]
    pub fn pass_frame(&mut self, header: Header) {
        let (start, size) = (self.offset(), frame_size(header.body_len()));
        self.inlet.head += size as u64;
        if header.0 & WIPE != 0 {
            return self.inlet.wipe(start, size);
        }
        // The header's line is claimed too, but the agent may be reading the header.
        self.inlet.lane.word(start).store(header.0, Relaxed);
        self.inlet.claim_lines(start + WORD, size - WORD);
    }

    /// Goes on to the next frame, but keeps the room and the bytes of this one until
    /// [`release_skipped`](Self::release_skipped). Release no other meanwhile.
    #[inline(always)]
    pub fn skip(&mut self) {
        self.inlet.head += frame_size(self.header.body_len()) as u64;
    }

    /// [`skip`](Self::skip)s the eager messages without meta that are next, up to the end of the ring,
    /// and puts their lengths in `lens`. Returns them, as they lie in a [`view`](Self::view).
    #[inline]
    pub fn skip_run<'a>(&mut self, lens: &'a mut [u32]) -> Run<'a> {
        let (geometry, start) = (self.inlet.geometry, self.offset());
        let (plain, mut at, mut count) = (Header::new(Kind::Eager, 0, 0).0, start, 0);
        while count < lens.len() && at < geometry.capacity() {
            // Another kind, or any meta, makes it too long.
            let len = Header::load(self.inlet.lane.word(at)).0 ^ plain;
            if !self.inlet.admits(len as usize) {
                break;
            }
            lens[count] = len as u32;
            (at, count) = (at + frame_size(len as usize), count + 1);
        }
        self.inlet.head += (at - start) as u64;
        Run { lens: lens[..count].iter(), at: start }
    }

    /// Claims the lines of the frames in `run`, which are about to be released.
    #[inline]
    pub fn claim(&self, run: Run<'_>) {
        for (offset, len) in run {
            let (header, size) = (Header::new(Kind::Eager, 0, len), frame_size(len));
            self.inlet.lane.word(offset - WORD).store(header.0, Relaxed);
            self.inlet.claim_lines(offset, size - WORD);
        }
    }

    #[inline(always)]
    pub fn release_skipped(&mut self) {
        self.inlet.advance(self.inlet.head);
    }

    /// How many messages wait in the lane, and their bytes.
    pub fn backlog(&self) -> (usize, usize) {
        let (geometry, mut position) = (self.inlet.geometry, self.inlet.head);
        let (mut count, mut bytes) = (0, 0usize);
        while position - self.inlet.head < geometry.capacity() as u64 {
            let at = geometry.offset(position);
            let header = Header::load(self.inlet.lane.word(at));
            let len = match header.body_len() {
                len if !self.inlet.admits(len) => break,
                len if header.is(Kind::Eager) => len,
                len if header.is(Kind::Offer) => {
                    match Offer::parse(self.inlet.bytes(at + WORD, len)) {
                        Ok((offer, note_len)) => offer.len + note_len,
                        Err(_) => break,
                    }
                }
                _ => break,
            };
            (count, bytes) = (count + 1, bytes.saturating_add(len));
            position += frame_size(header.body_len()) as u64;
        }
        (count, bytes)
    }

    /// Takes the offer that a poll has found. It outlives its frame.
    pub fn offer(&mut self) -> Result<Offer> {
        self.offer.take().ok_or(MALFORMED)
    }

    /// Starts to move as much of a message as fits into `parts`.
    /// [`poll_pulled`](Self::poll_pulled) does the work, and hands them back with `tag`.
    pub fn pull(&mut self, offer: Offer, parts: Parts, tag: u64) {
        self.pulls += 1;
        lock(&self.inlet.shared.courier).pull(offer, parts, Some(tag));
    }

    /// The message, if it is in one piece that the device maps. The loan takes the offer's place.
    pub fn borrow(&self, offer: &Offer, wait: Wait) -> Option<Loan> {
        let &Extent { ref segment, offset, len } =
            offer.extents.get(0).filter(|_| offer.extents.count() == 1)?;
        let look = || {
            let mut courier = lock(&self.inlet.shared.courier);
            if courier.failure.is_some() { None.into() } else { courier.imports.readable(segment) }
        };
        let memory = await_mapping(wait.at_most(MAPPING_TIME).into(), look)?;
        Some(Loan { memory, offset, len, slot: offer.slot, lender: self.discarder() })
    }

    /// Lets the sender have its memory back.
    pub fn discard(&mut self, offer: Offer) {
        lock(&self.inlet.shared.courier).acknowledge(offer.slot);
    }

    pub fn discarder(&self) -> Discarder {
        Discarder(Arc::downgrade(&self.inlet.shared))
    }

    /// Does a bounded piece of pulling. Every pull ends, in the order begun, also if the link fails.
    #[inline]
    pub fn poll_pulled(&mut self) -> Pulling {
        if self.pulls == 0 {
            return Pulling::Nothing;
        }
        let mut courier = lock(&self.inlet.shared.courier);
        let progress = courier.done.is_empty() && courier.step();
        match courier.done.pop_front() {
            Some(pulled) => {
                self.pulls -= 1;
                Pulling::Done(pulled)
            }
            None if progress => Pulling::Progress,
            None => Pulling::Nothing,
        }
    }

    /// Whether a pull has ended, so that the next poll will do no work.
    pub fn has_pulled(&self) -> bool {
        self.pulls > 0 && !lock(&self.inlet.shared.courier).done.is_empty()
    }

    /// Memory to pull into, which is reused once it is dropped.
    pub fn landing(&self, len: usize) -> Result<SharedBuffer> {
        let spares = lock(&self.inlet.shared.courier).spares.clone();
        spares.take(len)
    }

    /// Does a bounded piece of fetching the offer that a poll has just found, for a protocol that
    /// takes all in order. Once it is here, fetch no more until its frame is passed.
    pub fn fetch(&mut self) -> Result<Fetching> {
        let offer = self.offer()?;
        let mut courier = lock(&self.inlet.shared.courier);
        courier.fetches.want(offer)?;
        let progress = courier.fetches.landed.is_empty() && courier.step();
        match (courier.fetches.take(), &courier.failure) {
            (Some(landing), _) => Ok(Fetching::Here(landing)),
            (None, Some(error)) if !courier.is_busy() => Err(error.clone()),
            (None, _) => Ok(if progress { Fetching::Progress } else { Fetching::Nothing }),
        }
    }

    /// Has the poller woken by the next frame, or piece of a pull. Look once more before sleeping.
    pub fn arm(&mut self) -> Result<()> {
        self.inlet.arm(self.inlet.head)
    }
}
