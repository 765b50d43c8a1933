//! A send queue's end of a stream.
//!
//! A request goes out within its post. Only when posts come faster than the kernel takes them are
//! they held back, until there are many, the caller polls idly, or the service thread looks.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::{Duration, Instant};

use rustix::net::{Shutdown, shutdown, sockopt};

use super::frame::{ASK, Extension, Header, Reply};
use super::hub::{End, Hub, Line, PeerState};
use super::input::Input;
use super::output::{Lender, Output};
use super::pace::Pace;
use crate::soft::peer::Peer;
use crate::soft::request::Request;
use crate::soft::send::SendQueue;
use crate::soft::status::{self, FLUSHED, NO_ANSWER, NO_RESOURCES, OK};
use crate::soft::wire::{Sender, garbage};
use crate::sync::{Wait, lock, sleep_on};
use crate::sys::urma::{udma::MAX_READ_SGE, wr_flag::*, *};

/// No more than this is held back.
const CORK_LIMIT: usize = 48 << 10;
/// Fewer requests than this are not worth a call of their own.
const LEAST_PART: u64 = 16;

#[derive(Clone, Copy, Default)]
struct Piece {
    address: usize,
    len: usize,
    /// The address of its segment's handle.
    segment: usize,
}

/// Where the result of a READ or an atomic goes.
struct Fetch {
    number: u64,
    /// What is left of each.
    pieces: [Piece; MAX_READ_SGE],
    left: u64,
}

struct State {
    /// `None` until connected, and once ended.
    line: Option<Arc<Line>>,
    /// The status of all that was not settled when the stream ended.
    ended: Option<urma_cr_status>,
    input: Input,
    output: Output,
    posted: u64,
    /// A reply is due that covers this request.
    asked: u64,
    settled: u64,
    failures: VecDeque<(u64, urma_cr_status)>,
    fetches: VecDeque<Fetch>,
    /// Bytes of the oldest fetch that the last reply announced, and that have not landed.
    announced: usize,
    /// Whether the socket was full. Room raises an event.
    is_full: bool,
    pace: Pace,
    is_listed: bool,
    /// Whether we have stopped sending, so that the peer will hang up.
    is_closing: bool,
    posted_since_poll: bool,
    silent_ticks: u64,
}

pub(in crate::soft) struct Outgoing {
    state: Mutex<State>,
    /// A copy of [`State::posted`].
    pushed: AtomicU64,
    suspends_on_error: bool,
    /// This many requests are held back no longer, if the last asks for a reply.
    part: u64,
    hub: Weak<Hub>,
    queue: Weak<SendQueue>,
}

impl Outgoing {
    pub fn new(sender: Sender, depth: u64, hub: &Arc<Hub>, queue: Weak<SendQueue>) -> Arc<Self> {
        let mut output = Output::default();
        output.push_value(sender);
        let state = State {
            line: None,
            ended: None,
            input: Input::new(),
            output,
            posted: 0,
            asked: 0,
            settled: 0,
            failures: VecDeque::new(),
            fetches: VecDeque::new(),
            announced: 0,
            is_full: false,
            pace: Pace::new(),
            is_listed: false,
            is_closing: false,
            posted_since_poll: false,
            silent_ticks: 0,
        };
        let (suspends_on_error, hub) = (sender.suspends_on_error != 0, Arc::downgrade(hub));
        let part = (depth / 3).max(LEAST_PART);
        Arc::new(Self {
            state: Mutex::new(state),
            pushed: 0.into(),
            suspends_on_error,
            part,
            hub,
            queue,
        })
    }

    /// Requests may be pushed meanwhile. A failure shows in their results.
    pub fn connect(self: &Arc<Self>, peer: &Peer, timeout: Duration) {
        let stream = Arc::downgrade(self);
        self.hub.upgrade().inspect(|hub| hub.list(stream.clone()));
        let later = move |socket| {
            if let Some(stream) = stream.upgrade() {
                stream.attach(socket);
                stream.resume_queue();
            }
        };
        peer.open_stream(timeout, later).transpose().into_iter().for_each(|it| self.attach(it));
    }

    pub fn attach(self: &Arc<Self>, socket: io::Result<OwnedFd>) {
        let (mut state, Some(hub)) = (lock(&self.state), self.hub.upgrade()) else { return };
        if state.ended.is_some() {
            return;
        }
        let line = socket.map(|socket| hub.line(socket));
        match line.and_then(|line| hub.watch(&line, self.clone()).map(|()| line)) {
            Ok(line) => state.line = Some(line),
            Err(error) => {
                tracing::warn!(%error, "cannot open a stream to a peer");
                let exhausted = [libc::EMFILE, libc::ENFILE, libc::ENOMEM, libc::ENOBUFS];
                let own_fault = error.raw_os_error().is_some_and(|code| exhausted.contains(&code));
                self.end(&mut state, if own_fault { NO_RESOURCES } else { NO_ANSWER });
            }
        }
    }

    #[inline(always)]
    pub fn batch<'a>(self: &'a Arc<Self>) -> Batch<'a> {
        Batch { stream: self, state: lock(&self.state) }
    }

    /// How many requests it has been given. Only their queue may ask.
    #[inline(always)]
    pub fn pushed(&self) -> u64 {
        self.pushed.load(Relaxed)
    }

    /// Ends a post whose last request was not this stream's. If `ask`, a reply will cover them all.
    pub fn commit(self: &Arc<Self>, ask: bool) {
        let mut state = lock(&self.state);
        if ask {
            state.ask();
        }
        self.send_or_cork(&mut state);
    }

    #[inline(always)]
    fn send_or_cork(self: &Arc<Self>, state: &mut State) {
        state.posted_since_poll = true;
        // The peer works on one part of a queue's requests while the next is posted.
        let is_part = state.asked >= state.pace.sent + self.part;
        let may_wait = state.output.len() < CORK_LIMIT && !is_part;
        if !(state.is_full || state.output.len() == 0 || may_wait && state.pace.is_corked) {
            self.send_unless_in_burst(state, may_wait);
        }
    }

    #[inline(never)]
    fn send_unless_in_burst(self: &Arc<Self>, state: &mut State, may_wait: bool) {
        if may_wait {
            state.pace.note_post(Instant::now());
            if state.pace.is_corked
                && let Some(hub) = self.hub.upgrade()
            {
                if !std::mem::replace(&mut state.is_listed, true) {
                    hub.cork(Arc::downgrade(self));
                }
                return;
            }
        }
        state.send();
        state.pace.end_post();
    }

    /// Sends what is held back, if `always` or posts have paused. True if nothing is held now.
    pub(super) fn uncork(&self, always: bool) -> bool {
        let mut state = lock(&self.state);
        if std::mem::take(&mut state.posted_since_poll) && !always {
            return false;
        }
        if state.pace.is_corked {
            state.send();
        }
        state.is_listed = false;
        true
    }

    /// Makes sure that a reply comes for request `number`.
    pub fn hurry(&self, number: u64) {
        let mut state = lock(&self.state);
        if state.asked < number && state.settled < number {
            state.ask();
            state.send();
        }
    }

    /// The result of the oldest request, if it is known, and the last number up to which the later
    /// ones are known to have succeeded.
    pub fn settle(&self, number: u64) -> Option<(urma_cr_status, u64)> {
        let mut state = lock(&self.state);
        if number > state.settled {
            return state.ended.map(|status| (status, 0));
        }
        let status = state.failures.pop_front_if(|it| it.0 == number).map_or(OK, |it| it.1);
        Some((status, state.failures.front().map_or(state.settled, |next| next.0 - 1)))
    }

    pub fn has_ended(&self) -> bool {
        lock(&self.state).ended.is_some()
    }

    /// A tick of the watchdog. Ends the stream once it has waited for `limit` in vain.
    pub fn tick(&self, limit: u64) {
        let mut state = lock(&self.state);
        if state.settled == state.posted || state.ended.is_some() {
            return;
        }
        state.silent_ticks += 1;
        if state.silent_ticks > limit {
            return self.end(&mut state, NO_ANSWER);
        }
        if state.asked <= state.settled {
            state.ask();
            state.send();
        }
    }

    /// Ends the stream if it still has to touch the segment whose handle is at `segment`.
    pub(super) fn disown(&self, segment: usize) {
        let mut state = lock(&self.state);
        let mut pieces = state.fetches.iter().flat_map(|fetch| &fetch.pieces);
        if pieces.any(|it| it.len > 0 && it.segment == segment)
            || state.output.holds_loan_of(segment)
        {
            self.end(&mut state, urma_cr_status::URMA_CR_LOC_ACCESS_ERR);
            drop(state);
            self.resume_queue();
        }
    }

    /// Sends what the socket takes, and then no more.
    pub fn stop_sending(&self) {
        let mut state = lock(&self.state);
        if state.settled < state.posted {
            state.ask();
            state.send();
            (state.output, state.is_closing) = (Output::default(), true);
            state.line.iter().for_each(|line| _ = shutdown(line, Shutdown::Write));
        }
    }

    /// After [`stop_sending`](Self::stop_sending), waits for the peer to finish what it has got, so
    /// that nothing lands later. The rest is reported as flushed.
    pub fn close(&self, wait: Wait) {
        loop {
            let mut state = lock(&self.state);
            let line = state.line.clone().filter(|line| {
                state.input.start_turn(true);
                state.settled < state.posted && self.read_replies(&mut state, line).is_ok()
            });
            let Some(line) = line.filter(|_| state.settled < state.posted && !wait.expired())
            else {
                return self.end(&mut state, FLUSHED);
            };
            drop(state);
            // Briefly, as the service thread may read the reply first.
            let _ = sleep_on([line.as_fd()], wait.at_most(Duration::from_millis(1)).into());
        }
    }

    /// After this, no memory of the requests is touched.
    fn end(&self, state: &mut State, status: urma_cr_status) {
        state.ended.get_or_insert(if state.is_closing { FLUSHED } else { status });
        (state.output, state.fetches) = Default::default();
        let Some(line) = state.line.take() else { return };
        if state.settled < state.posted {
            // A reset drops what the kernel has not sent, and tells the peer to drop what it has.
            let _ = sockopt::set_socket_linger(&line, Some(Duration::ZERO));
        }
        self.hub.upgrade().inspect(|hub| hub.forget(line.key));
    }

    fn resume_queue(&self) {
        self.queue.upgrade().inspect(|queue| queue.resume_if_awaited());
    }

    fn read_replies(&self, state: &mut State, line: &Line) -> io::Result<()> {
        while state.land_announced(line)? {
            let Some(reply) = state.input.peek::<Reply>(line.as_fd(), 0)? else { break };
            state.input.consume(size_of::<Reply>());
            state.take(reply)?;
            if self.suspends_on_error && reply.len == 0 && reply.status != 0 {
                self.end(state, FLUSHED);
                break;
            }
        }
        Ok(())
    }
}

/// A stream that is locked for a post.
pub(in crate::soft) struct Batch<'a> {
    stream: &'a Arc<Outgoing>,
    state: MutexGuard<'a, State>,
}

impl Batch<'_> {
    #[inline(always)]
    pub fn has_ended(&self) -> bool {
        self.state.ended.is_some()
    }

    /// Queues a request, and returns its number.
    ///
    /// # Safety
    /// Its local side must have been checked, and stay registered until it is settled.
    #[inline(always)]
    pub unsafe fn push(&mut self, request: &Request<'_>) -> u64 {
        let number = self.state.posted + 1;
        self.state.posted = number;
        self.stream.pushed.store(number, Relaxed);
        if !self.has_ended() {
            // SAFETY: the caller vouches for it.
            unsafe { self.state.encode(request) };
        }
        number
    }

    /// Ends the post. What it has queued may be sent now.
    #[inline(always)]
    pub fn end(mut self) {
        self.stream.send_or_cork(&mut self.state);
    }
}

impl End for Outgoing {
    fn serve(&self, peer: PeerState) -> bool {
        let mut state = lock(&self.state);
        let Some(line) = state.line.clone() else { return false };
        let settled = state.settled;
        state.input.start_turn(peer != PeerState::Open);
        if let Err(error) = self.read_replies(&mut state, &line) {
            tracing::debug!(%error, "a stream to a peer has ended");
            self.end(&mut state, NO_ANSWER);
        }
        // A request that is being posted waits for the end of its post, unless it would be stuck.
        if state.is_full || settled == 0 {
            state.send();
        }
        if state.input.wants_another_turn() {
            line.wake();
        }
        let (news, is_open) = (state.settled != settled, state.ended.is_none());
        drop(state);
        if news || !is_open {
            self.resume_queue();
        }
        is_open
    }
}

impl State {
    /// # Safety
    /// As for [`Batch::push`].
    #[inline(always)]
    unsafe fn encode(&mut self, request: &Request<'_>) {
        let (address, token_id, token) = request.remote_key();
        let header = Header {
            opcode: request.opcode.0 as u16,
            wants_reply: (request.flags & SIGNALLED != 0).into(),
            len: request.len as u32,
            token_id,
            token,
            address,
        };
        if header.wants_reply != 0 {
            self.asked = self.posted;
        }
        self.output.push_value(header);
        if header.has_extension() {
            let target = request.target();
            let queue = u64::from(target.id) << 32 | u64::from(target.token);
            let other = if request.is_atomic() { request.compare } else { queue };
            self.output.push_value(Extension { value: request.immediate, other });
        }
        let pieces = request.local.iter().map(|sge| Piece {
            address: sge.addr as usize,
            len: sge.len as usize,
            segment: sge.tseg.addr(),
        });
        if request.fetches() {
            let mut fetch =
                Fetch { number: self.posted, pieces: Default::default(), left: request.len };
            fetch.pieces.iter_mut().zip(pieces).for_each(|(to, from)| *to = from);
            self.fetches.extend(Some(fetch).filter(|fetch| fetch.left > 0));
            return;
        }
        for Piece { address, len, segment } in pieces {
            // SAFETY: inline data is valid now, and the rest until the request is settled. A peer
            // that settles it before it was sent has broken the protocol, which ends all loans.
            unsafe {
                if request.flags & INLINE != 0 {
                    self.output.copy_from(address, len);
                } else {
                    self.output.lend(Lender { request: self.posted, segment }, address, len);
                }
            }
        }
    }

    fn ask(&mut self) {
        if self.asked < self.posted && self.ended.is_none() {
            self.asked = self.posted;
            self.output.push_value(Header { opcode: ASK, ..Header::default() });
        }
    }

    fn send(&mut self) {
        let Some(line) = self.line.as_ref().filter(|_| self.output.len() > 0) else {
            self.pace.is_corked = false;
            return;
        };
        if self.output.flush(line.as_fd()).is_err() {
            // Replies may still be unread. Reading finds the end after them.
            self.output = Output::default();
            let _ = shutdown(line, Shutdown::Both);
        }
        self.is_full = self.output.len() > 0;
        self.pace.note_send(self.posted, Instant::now());
    }

    fn take(&mut self, Reply { number, status, len }: Reply) -> io::Result<()> {
        self.silent_ticks = 0;
        let require = |valid| if valid { Ok(()) } else { Err(garbage()) };
        let fetch = self.fetches.front().filter(|fetch| fetch.number <= number);
        if len > 0 {
            self.announced = len as usize;
            return require(fetch.is_some_and(|it| it.number == number && it.left >= len.into()));
        }
        require(
            (self.settled..=self.posted).contains(&number) && !self.output.holds_loan_for(number),
        )?;
        if status == 0 {
            require(fetch.is_none())?;
        } else {
            let status = status::failure(status.into()).ok_or_else(garbage)?;
            require(number > self.settled && fetch.is_none_or(|it| it.number == number))?;
            self.fetches.pop_front_if(|fetch| fetch.number == number);
            self.failures.push_back((number, status));
        }
        self.settled = number;
        Ok(())
    }

    /// False if more of it must come first.
    fn land_announced(&mut self, line: &Line) -> io::Result<bool> {
        while self.announced > 0 {
            let fetch = self.fetches.front_mut().ok_or_else(garbage)?;
            let piece = fetch.pieces.iter_mut().find(|piece| piece.len > 0).ok_or_else(garbage)?;
            let (to, len) = (
                std::ptr::with_exposed_provenance_mut(piece.address),
                piece.len.min(self.announced),
            );
            // SAFETY: `push` was promised this memory until the request is settled, which it is not.
            let landed = unsafe { self.input.land(line.as_fd(), to, len)? };
            (piece.address, piece.len) = (piece.address + landed, piece.len - landed);
            (self.announced, fetch.left) = (self.announced - landed, fetch.left - landed as u64);
            self.fetches.pop_front_if(|fetch| fetch.left == 0);
            if landed > 0 {
                self.silent_ticks = 0;
            }
            if landed < len {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
