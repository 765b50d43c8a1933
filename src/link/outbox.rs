//! The sender's requests: posting them, and remembering each until it has completed, so that it can
//! be posted again on a new send queue.

use std::ops::Range;
use std::sync::atomic::Ordering::Release;

use super::agent::{MAX_RETRIES, Pace};
use super::lane::{Geometry, WORD};
use super::lend::Anywhere;
use super::{Error, Result};
use crate::sync::TaskHandle;
use crate::urma::{self, Publisher};

/// What the outbox needs of a [`Publisher`]. Loom runs it on another.
pub(super) trait Poster {
    fn publish(
        &mut self,
        body: Range<usize>,
        at: usize,
        word: u64,
        receipt: Option<u64>,
    ) -> urma::Result<()>;
    fn notify(&mut self, at: usize, receipt: Option<u64>) -> urma::Result<()>;
    fn poll(&mut self) -> urma::Result<Option<u64>>;
    fn arm(&mut self) -> urma::Result<()>;
}

impl Poster for Publisher {
    #[inline(always)]
    fn publish(
        &mut self,
        body: Range<usize>,
        at: usize,
        word: u64,
        receipt: Option<u64>,
    ) -> urma::Result<()> {
        self.publish(body, at, word, receipt)
    }

    fn notify(&mut self, at: usize, receipt: Option<u64>) -> urma::Result<()> {
        self.notify(at, 0, receipt)
    }

    fn poll(&mut self) -> urma::Result<Option<u64>> {
        self.poll()
    }

    fn arm(&mut self) -> urma::Result<()> {
        self.arm()
    }
}

/// A lane that the processor stores into. Loom runs the outbox on another.
pub(super) trait MappedLane {
    /// All earlier stores land first.
    fn publish(&self, at: usize, word: u64);
}

impl MappedLane for Anywhere {
    #[inline(always)]
    fn publish(&self, at: usize, word: u64) {
        self.word(at).store(word, Release);
    }
}

/// One or two requests.
#[derive(Clone, Copy)]
pub(super) enum Post {
    /// The `len` bytes that follow the header at `position`, and then that header. The header is
    /// kept out of the sender's copy of the lane, where the frame before it needs a zero.
    Frames { position: u64, header: u64, len: u32 },
    /// The `len` bytes at `offset` in a lane without frames, and then the position `end`.
    Bytes { position: u64, end: u64, offset: u32, len: u32 },
    /// Zeroes the header at `offset`, ahead of frames at `position` that run into the slack.
    Clear { position: u64, offset: u32 },
    /// Sets a word outside the ring. It may be lost.
    Word { offset: u32, value: u64 },
    /// Wakes the receiver.
    Wake,
}

impl Post {
    /// The sender's position before and after it, if it carries data.
    #[inline(always)]
    fn span(&self) -> Option<(u64, u64)> {
        match *self {
            // The length leaves out the first header, and takes in the zero word after the last frame.
            Self::Frames { position, len, .. } => Some((position, position + u64::from(len))),
            Self::Bytes { position, end, .. } => Some((position, end)),
            _ => None,
        }
    }

    /// Does all that is left of it once its bytes are in the lane. False if it needs the device.
    #[inline(always)]
    fn store(self, lane: &impl MappedLane, geometry: Geometry) -> bool {
        match self {
            Self::Frames { position, header, .. } => {
                lane.publish(geometry.offset(position), header)
            }
            Self::Bytes { end, .. } => lane.publish(geometry.tail_word(), end),
            Self::Clear { offset, .. } => lane.publish(offset as usize, 0),
            Self::Word { .. } | Self::Wake => return false,
        }
        true
    }

    #[inline(always)]
    fn start(
        self,
        on: &mut impl Poster,
        geometry: Geometry,
        receipt: Option<u64>,
    ) -> urma::Result<()> {
        match self {
            Self::Frames { position, header, len } => {
                let at = geometry.offset(position);
                on.publish(at + WORD..at + WORD + len as usize, at, header, receipt)
            }
            Self::Bytes { end, offset, len, .. } => {
                let body = offset as usize..offset as usize + len as usize;
                on.publish(body, geometry.tail_word(), end, receipt)
            }
            Self::Clear { offset, .. } => on.publish(0..0, offset as usize, 0, receipt),
            Self::Word { offset, value } => on.publish(0..0, offset as usize, value, receipt),
            Self::Wake => on.notify(geometry.scratch_word(), receipt),
        }
    }
}

enum State {
    Running,
    /// A request failed. The agent is to replace the send queue.
    Broken,
    /// The agent is doing that, or waits for the receiver's position.
    Restarting,
    Failed(Error),
}

pub(super) struct Outbox<P = Publisher, L = Anywhere> {
    /// How many more frames can be posted with nothing else to see to. The per-message path looks
    /// at nothing but this, so whoever needs its attention sets it to zero.
    plain_posts: usize,
    /// If the sender builds its frames in the lane itself. They then need no request, and no log.
    mapped: Option<L>,
    /// What had landed in such a lane when the receiver was last woken.
    woken_at: u64,
    publisher: Option<P>,
    geometry: Geometry,
    /// What has not completed, oldest first. The last `unposted` wait for room in the send queue.
    log: Vec<Post>,
    unposted: usize,
    /// How many posts have left the log.
    completed: u64,
    /// The number of the last post that asked for a completion.
    receipt: u64,
    /// The most posts in the send queue.
    window: usize,
    /// Where the frames that have left the log end.
    landed: u64,
    /// Whether the receiver sleeps until the next frame.
    wake_armed: bool,
    /// Whether the agent's timer is running, to notice a failure while the application is away.
    watched: bool,
    failures: u32,
    state: State,
    agent: TaskHandle,
}

impl<P: Poster, L: MappedLane> Outbox<P, L> {
    pub fn new(publisher: P, depth: usize, geometry: Geometry, agent: TaskHandle) -> Self {
        Self {
            plain_posts: 0,
            mapped: None,
            woken_at: 0,
            publisher: Some(publisher),
            geometry,
            log: Vec::with_capacity(depth),
            unposted: 0,
            completed: 0,
            receipt: 0,
            window: depth / 2,
            landed: 0,
            wake_armed: false,
            watched: false,
            failures: 0,
            state: State::Running,
            agent,
        }
    }

    /// Call before any data is sent.
    pub fn store_into(&mut self, lane: L) {
        (self.mapped, self.plain_posts) = (Some(lane), 0);
    }

    pub fn is_mapped(&self) -> bool {
        self.mapped.is_some()
    }

    #[inline(always)]
    fn store(&mut self, post: Post) -> bool {
        let is_done = self.mapped.as_ref().is_some_and(|lane| post.store(lane, self.geometry));
        if let (true, Some((_, end))) = (is_done, post.span()) {
            self.landed = end;
        }
        is_done
    }

    /// Sends data if nothing else needs seeing to. False if the caller must [`send`](Self::send).
    #[inline(always)]
    pub fn send_plainly(&mut self, post: Post) -> bool {
        if self.is_plain() && self.store(post) {
            return true;
        }
        let (1.., Some(publisher)) = (self.plain_posts, &mut self.publisher) else { return false };
        self.plain_posts -= 1;
        if let Err(error) = post.start(publisher, self.geometry, None) {
            return self.break_down(error);
        }
        self.log.push(post);
        true
    }

    /// Whether [`send_surely`](Self::send_surely) may be called.
    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        self.plain_posts > 0
    }

    /// Like [`send_plainly`](Self::send_plainly), but what the device refuses is left to recovery.
    #[inline(always)]
    pub fn send_surely(&mut self, post: impl Fn() -> Post) {
        if !self.send_plainly(post()) {
            self.add(post());
        }
    }

    /// Sends data. False if the caller must see [`progress`](Self::progress) succeed before it
    /// sends more.
    pub fn send(&mut self, post: Post) -> Result<bool> {
        self.add(post);
        if post.span().is_some_and(|(start, end)| start < end)
            && std::mem::take(&mut self.wake_armed)
        {
            self.add(Post::Wake);
        }
        self.progress()
    }

    /// Queues a post for the next [`progress`](Self::progress).
    #[inline(never)]
    pub fn add(&mut self, post: Post) {
        if !matches!(self.state, State::Failed(_)) && self.store(post) {
            return;
        }
        if let Post::Wake = post {
            self.woken_at = self.landed;
        }
        self.log.push(post);
        self.unposted += 1;
        self.plain_posts = 0;
    }

    /// Takes completions and posts what waits. True if nothing is left waiting.
    pub fn progress(&mut self) -> Result<bool> {
        self.plain_posts = 0;
        if let State::Running = self.state
            && let Err(error) = self.exchange()
        {
            self.break_down(error);
        }
        match &self.state {
            State::Running => {}
            State::Failed(error) => return Err(error.clone()),
            State::Broken | State::Restarting => return Ok(false),
        }
        if !self.watched && !self.log.is_empty() {
            self.watched = true;
            self.agent.wake_after(Pace::SLOWEST);
        }
        let room = self.window.saturating_sub(self.log.len());
        if self.mapped.is_some() {
            self.plain_posts = usize::from(!self.wake_armed);
        } else if self.watched && !self.wake_armed {
            let since_receipt = (self.logged() - self.receipt) as usize;
            self.plain_posts = self
                .receipt_interval()
                .saturating_sub(since_receipt + 1)
                .min(room.saturating_sub(1));
        }
        Ok(room > 0)
    }

    fn logged(&self) -> u64 {
        self.completed + self.log.len() as u64
    }

    fn receipt_interval(&self) -> usize {
        self.window.div_ceil(2)
    }

    fn exchange(&mut self) -> urma::Result<()> {
        loop {
            self.post_waiting()?;
            let Some(publisher) = &mut self.publisher else { return Ok(()) };
            let expected = self.completed < self.receipt;
            match publisher.poll()? {
                Some(receipt) if expected => self.complete_up_to(receipt),
                _ => return Ok(()),
            }
        }
    }

    fn post_waiting(&mut self) -> urma::Result<()> {
        let (geometry, interval) = (self.geometry, self.receipt_interval() as u64);
        let Some(publisher) = &mut self.publisher else { return Ok(()) };
        while self.unposted > 0 && self.log.len() - self.unposted < self.window {
            let index = self.log.len() - self.unposted;
            let (post, number) = (self.log[index], self.completed + index as u64 + 1);
            let wanted = post.span().is_none() || number - self.receipt >= interval;
            let receipt = wanted.then_some(number);
            post.start(publisher, geometry, receipt)?;
            self.unposted -= 1;
            self.receipt = receipt.unwrap_or(self.receipt);
        }
        Ok(())
    }

    fn complete_up_to(&mut self, receipt: u64) {
        let count =
            (receipt.saturating_sub(self.completed) as usize).min(self.log.len() - self.unposted);
        self.landed = end_of_frames(self.log[..count].iter()).unwrap_or(self.landed);
        self.log.drain(..count);
        self.completed += count as u64;
        self.failures = 0;
    }

    /// Makes sure that a completion will cover all that is in the log.
    pub fn seal(&mut self) {
        let covered = self.unposted == 0 && self.receipt == self.logged();
        if !covered && self.log.last().and_then(Post::span).is_some() {
            self.probe();
        }
    }

    /// Queues a WRITE whose only point is its completion.
    pub fn probe(&mut self) {
        self.add(Post::Word { offset: self.geometry.scratch_word() as u32, value: 0 });
    }

    pub fn is_settled(&self) -> bool {
        self.log.is_empty() && matches!(self.state, State::Running)
    }

    /// Where the frames that are known to be in the lane end.
    pub fn landed(&self) -> u64 {
        self.landed
    }

    /// Has the next completion raise an event, if one is due.
    pub fn arm(&mut self) {
        if !self.log.is_empty()
            && let (State::Running, Some(publisher)) = (&self.state, &mut self.publisher)
            && let Err(error) = publisher.arm()
        {
            self.break_down(error);
        }
    }

    /// The receiver has found no frame at `position`, and is going to sleep.
    pub fn receiver_sleeps(&mut self, position: u64) {
        self.plain_posts = 0;
        self.wake_armed = end_of_frames(self.log.iter()).unwrap_or(self.landed) <= position;
        // One that follows that frame will do. More could outnumber the receives, and block the
        // send queue for as long as the receiver is away.
        let latest = self.log.iter().rev().find(|post| match post.span() {
            Some((start, end)) => start <= position && start < end,
            None => matches!(post, Post::Wake),
        });
        let is_coming = matches!(latest, Some(Post::Wake))
            && (self.mapped.is_none() || self.woken_at > position);
        if !self.wake_armed && !is_coming {
            self.add(Post::Wake);
        }
    }

    /// The agent's round. Returns a count that changes with any progress, or `None` if the agent
    /// can stop its timer: nothing is in flight, and the count is `last`.
    pub fn watch(&mut self, last: u64) -> Result<Option<u64>> {
        self.watched = true;
        self.seal();
        self.progress()?;
        if self.is_settled() && self.completed == last {
            (self.watched, self.plain_posts) = (false, 0);
        }
        Ok(self.watched.then_some(self.completed))
    }

    /// Whether posts wait for room in the send queue.
    pub fn has_backlog(&self) -> bool {
        self.unposted > 0
    }

    #[cold]
    fn break_down(&mut self, error: urma::Error) -> bool {
        tracing::debug!(%error, "a link's send queue failed");
        self.failures += 1;
        self.state =
            if self.failures > MAX_RETRIES { State::Failed(error.into()) } else { State::Broken };
        self.plain_posts = 0;
        self.agent.wake();
        false
    }

    /// The send queue, if it is to be replaced.
    pub fn take_broken(&mut self) -> Option<P> {
        let broken = self.publisher.take_if(|_| matches!(self.state, State::Broken))?;
        self.state = State::Restarting;
        Some(broken)
    }

    /// Goes on, on a new send queue, with the first frames that the receiver does not have.
    pub fn resume(&mut self, publisher: P, published: u64) -> Result<()> {
        // Stores go on while there is no send queue, and none is lost.
        let published = if self.mapped.is_some() { self.landed } else { published };
        let end = end_of_frames(self.log.iter()).unwrap_or(self.landed);
        let resumes_there = |post: &Post| post.span().is_some_and(|span| span.0 == published);
        if published != end && !self.log.iter().any(resumes_there) {
            return Err(Error::Protocol("a position to resume from that was never sent"));
        }
        if published > self.landed {
            (self.landed, self.failures) = (published, 0);
        }
        // A wake-up has to follow the frames again; a probe, to prove the new queue.
        let wake = self.log.iter().any(|post| matches!(post, Post::Wake));
        self.log.retain(|post| match *post {
            Post::Frames { position, .. }
            | Post::Bytes { position, .. }
            | Post::Clear { position, .. } => position >= published,
            Post::Word { .. } | Post::Wake => false,
        });
        (self.unposted, self.receipt) = (self.log.len(), self.completed);
        if wake {
            self.add(Post::Wake)
        } else {
            self.probe()
        }
        (self.publisher, self.state) = (Some(publisher), State::Running);
        Ok(())
    }

    /// Ends the link. The first reason stays.
    pub fn fail(&mut self, error: Error) {
        if !matches!(self.state, State::Failed(_)) {
            (self.state, self.plain_posts) = (State::Failed(error), 0);
        }
    }
}

fn end_of_frames<'a>(posts: impl DoubleEndedIterator<Item = &'a Post>) -> Option<u64> {
    posts.rev().find_map(Post::span).map(|span| span.1)
}
