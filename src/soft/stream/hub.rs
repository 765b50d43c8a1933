//! A context's streams, and who drives them: callers while they poll, else the service thread.

use std::collections::HashMap;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use super::incoming::Incoming;
use super::outgoing::Outgoing;
use super::pace;
use crate::soft::exports::Exports;
use crate::soft::receive::Targets;
use crate::soft::watchdog::Watchdog;
use crate::sync::{Next, Spawner, TaskHandle, lock, try_lock};

/// The service thread first looks after this long for what a caller has left undone. The time
/// doubles while callers prove to be busy.
const FIRST_LOOK: Duration = Duration::from_micros(100);
const LAST_LOOK: Duration = Duration::from_millis(1);
/// After flushing many streams, it stays away this many times as long, so that they gather more.
const RESPITE_PER_FLUSH: u32 = 3;
/// How long it ignores polls after one of them let it down, as from a caller that polls once and
/// then waits for a WRITE by reading memory.
const DISTRUST: Duration = Duration::from_millis(20);

/// Of a caller's idle polls, one in this many sees whether to put the next look off.
const POLLS_PER_CLOCK_READ: u32 = 32;

const EVENTS: EventFlags =
    EventFlags::IN.union(EventFlags::OUT).union(EventFlags::RDHUP).union(EventFlags::ET);

#[derive(Clone, Copy, PartialEq)]
pub(in crate::soft) enum PeerState {
    Open,
    /// It has sent its last byte, and may still read.
    Finished,
    /// It has reset a TCP connection, or closed a Unix one.
    Gone,
}

/// One end of a stream.
pub(in crate::soft) trait End: Send + Sync {
    /// Does what the socket allows. False once the stream is over.
    fn serve(&self, peer: PeerState) -> bool;

    /// Called soon after `serve`, when the caller has nothing better to do.
    fn acknowledge(&self) {}
}

/// A socket that the hub watches.
pub(in crate::soft) struct Line {
    socket: OwnedFd,
    epoll: Arc<OwnedFd>,
    pub(super) key: u64,
}

impl Line {
    /// Sends TCP's pending acknowledgement, and has the kernel hold the next one back.
    pub(super) fn acknowledge(&self) {
        const NOW_THEN_DELAYED: libc::c_int = 2;
        let (value, len) = (NOW_THEN_DELAYED, size_of::<libc::c_int>() as libc::socklen_t);
        let (socket, value) = (self.socket.as_raw_fd(), (&raw const value).cast());
        // It fails, harmlessly, on a Unix socket.
        // SAFETY: `value` points to `len` bytes.
        unsafe { libc::setsockopt(socket, libc::IPPROTO_TCP, libc::TCP_QUICKACK, value, len) };
    }

    /// Has it served again, once its socket can be written.
    pub fn wake(&self) {
        // It fails only if the kernel is out of memory, and then the peer times out.
        let _ = epoll::modify(&self.epoll, &self.socket, EventData::new_u64(self.key), EVENTS);
    }
}

impl AsFd for Line {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        // Closing is not enough while a forked child has the socket too.
        let _ = epoll::delete(&self.epoll, &self.socket);
    }
}

/// The service thread's part.
struct Duty {
    /// Whether it has left the sockets to callers.
    away: bool,
    stays_until: Instant,
    next_look: Duration,
    /// When a caller last put the next look off.
    put_off_at: Instant,
}

pub(in crate::soft) struct Hub {
    epoll: Arc<OwnedFd>,
    timer: OwnedFd,
    task: TaskHandle,
    ends: Mutex<HashMap<u64, Arc<dyn End>, foldhash::fast::RandomState>>,
    has_ends: AtomicBool,
    next_key: AtomicU64,
    outgoing: Mutex<Vec<Weak<Outgoing>>>,
    /// Streams that are holding requests back, to send more at once.
    corked: Mutex<Vec<Weak<Outgoing>>>,
    has_corked: AtomicBool,
    /// The ends that were served last.
    served: Mutex<Vec<Arc<dyn End>>>,
    /// Whether a caller has polled since the service thread last looked.
    polled: AtomicBool,
    /// Only roughly, if several threads poll.
    idle_polls: AtomicU32,
    timer_is_set: AtomicBool,
    duty: Mutex<Duty>,
    pub watchdog: Watchdog,
    pub exports: Arc<Exports>,
    pub targets: Arc<Targets>,
}

impl Hub {
    pub fn start(
        spawner: &Spawner,
        watchdog: Watchdog,
        exports: Arc<Exports>,
        targets: Arc<Targets>,
    ) -> io::Result<Arc<Self>> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, flags)?;
        let hub = Arc::new(Self {
            task: spawner.task_for(epoll.try_clone()?, Some(timer.try_clone()?)),
            epoll: Arc::new(epoll),
            timer,
            ends: Mutex::default(),
            has_ends: AtomicBool::new(false),
            next_key: AtomicU64::new(0),
            outgoing: Mutex::default(),
            corked: Mutex::default(),
            has_corked: AtomicBool::new(false),
            served: Mutex::default(),
            polled: AtomicBool::new(false),
            idle_polls: AtomicU32::new(0),
            timer_is_set: AtomicBool::new(false),
            duty: Mutex::new(Duty {
                away: false,
                stays_until: Instant::now(),
                next_look: FIRST_LOOK,
                put_off_at: Instant::now(),
            }),
            watchdog,
            exports,
            targets,
        });
        let served = hub.clone();
        hub.task.start(move || {
            served.look();
            served.acknowledge();
            Next::Idle
        })?;
        Ok(hub)
    }

    /// Serves the requests that come on `socket`.
    pub fn accept(&self, socket: OwnedFd) -> io::Result<()> {
        let line = self.line(socket);
        self.watch(&line, Incoming::start(line.clone(), self))
    }

    pub fn line(&self, socket: OwnedFd) -> Arc<Line> {
        Arc::new(Line {
            socket,
            epoll: self.epoll.clone(),
            key: self.next_key.fetch_add(1, Relaxed),
        })
    }

    pub(super) fn watch(&self, line: &Line, end: Arc<dyn End>) -> io::Result<()> {
        let mut ends = lock(&self.ends);
        epoll::add(&self.epoll, line, EventData::new_u64(line.key), EVENTS)?;
        ends.insert(line.key, end);
        self.has_ends.store(true, Relaxed);
        Ok(())
    }

    pub(super) fn forget(&self, key: u64) {
        let mut ends = lock(&self.ends);
        let _dropped_unlocked = ends.remove(&key);
        self.has_ends.store(!ends.is_empty(), Relaxed);
        drop(ends);
    }

    pub(super) fn list(&self, stream: Weak<Outgoing>) {
        let mut outgoing = lock(&self.outgoing);
        outgoing.retain(|other| other.strong_count() > 0);
        outgoing.push(stream);
    }

    /// Call before the local segment whose handle is at `segment` is unregistered.
    pub fn disown(&self, segment: usize) {
        // Unlocked, as ending a stream can resume a queue that opens another.
        let streams: Vec<_> = lock(&self.outgoing).iter().filter_map(Weak::upgrade).collect();
        streams.iter().for_each(|stream| stream.disown(segment));
    }

    /// For a poll that found nothing. True if it should look again. The caller holds no queue.
    #[inline]
    pub fn drive(&self, about_to_sleep: bool) -> bool {
        self.has_ends.load(Relaxed) && self.drive_ends(about_to_sleep)
    }

    #[inline(never)]
    fn drive_ends(&self, about_to_sleep: bool) -> bool {
        if !about_to_sleep && !self.polled.load(Relaxed) {
            self.polled.store(true, Relaxed);
        }
        pace::note_poll();
        self.uncork(about_to_sleep);
        self.acknowledge();
        let served = self.serve_ready();
        if about_to_sleep {
            self.acknowledge();
        } else if served {
            // A service thread that always loses the race for events would never learn to keep away.
            self.look_soon();
        } else {
            let polls = self.idle_polls.load(Relaxed).wrapping_add(1);
            self.idle_polls.store(polls, Relaxed);
            if polls.is_multiple_of(POLLS_PER_CLOCK_READ) {
                self.put_off_look();
            }
        }
        served
    }

    /// Spares a caller that keeps polling the service thread's looks, which may take its core.
    #[cold]
    fn put_off_look(&self) {
        if let Some(mut duty) = try_lock(&self.duty)
            && duty.away
            && self.timer_is_set.load(Relaxed)
            && !self.has_corked.load(Relaxed)
            && duty.put_off_at.elapsed() >= LAST_LOOK / 2
            && duty.next_look == LAST_LOOK
        {
            duty.put_off_at = Instant::now();
            self.set_timer(LAST_LOOK);
        }
    }

    /// For a caller that will sleep: nothing may wait for its polls any more.
    pub fn hand_over(&self) {
        if self.has_ends.load(Relaxed) {
            self.uncork(true);
            self.acknowledge();
            self.polled.store(false, Relaxed);
            self.set_away(&mut lock(&self.duty), false);
        }
    }

    /// Has `stream` flushed by an idle poll, or else by the service thread.
    pub(super) fn cork(&self, stream: Weak<Outgoing>) {
        let mut corked = lock(&self.corked);
        corked.push(stream);
        self.has_corked.store(true, Relaxed);
        drop(corked);
        self.look_soon();
    }

    /// Flushes the corked streams: `all`, or those that have had no post since the last call.
    fn uncork(&self, all: bool) {
        if !self.has_corked.load(Relaxed) {
            return;
        }
        // Streams lock themselves before this list, so it is let go while they are flushed.
        let mut streams = std::mem::take(&mut *lock(&self.corked));
        streams.retain(|stream| stream.upgrade().is_some_and(|stream| !stream.uncork(all)));
        let mut corked = lock(&self.corked);
        streams.append(&mut corked);
        self.has_corked.store(!streams.is_empty(), Relaxed);
        *corked = streams;
        drop(corked);
        if !all && self.has_corked.load(Relaxed) {
            self.look_soon();
        }
    }

    fn serve_ready(&self) -> bool {
        let mut space = [MaybeUninit::uninit(); 16];
        let Ok((events, _)) = epoll::wait(&self.epoll, &mut space, Some(&Timespec::default()))
        else {
            return false;
        };
        for epoll::Event { flags, data, .. } in events.iter().copied() {
            let peer = match flags {
                _ if flags.intersects(EventFlags::HUP | EventFlags::ERR) => PeerState::Gone,
                _ if flags.contains(EventFlags::RDHUP) => PeerState::Finished,
                _ => PeerState::Open,
            };
            let end = lock(&self.ends).get(&data.u64()).cloned();
            match end.filter(|end| end.serve(peer)) {
                Some(end) => lock(&self.served).push(end),
                None => self.forget(data.u64()),
            }
        }
        !events.is_empty()
    }

    fn acknowledge(&self) {
        lock(&self.served).drain(..).for_each(|end| end.acknowledge());
    }

    fn look_soon(&self) {
        if !self.timer_is_set.load(Relaxed) && !self.timer_is_set.swap(true, Relaxed) {
            self.set_timer(try_lock(&self.duty).map_or(FIRST_LOOK, |duty| duty.next_look));
        }
    }

    fn set_timer(&self, time: Duration) {
        let it_value = Timespec { tv_sec: 0, tv_nsec: time.subsec_nanos().into() };
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        // The arguments are valid, so it cannot fail.
        let _ = rustix::time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once);
    }

    fn set_away(&self, duty: &mut Duty, away: bool) {
        if std::mem::replace(&mut duty.away, away) != away {
            self.task.watch(if away { EventFlags::empty() } else { EventFlags::IN });
        }
    }

    fn take_expiry(&self) -> bool {
        // Or a caller that puts the look off could leave the timer running, and nobody to read it.
        let _duty = lock(&self.duty);
        self.timer_is_set.load(Relaxed)
            && rustix::io::read(&self.timer, &mut [0; 8]).is_ok()
            && self.timer_is_set.swap(false, Relaxed)
    }

    /// The service thread's turn.
    fn look(&self) {
        if !self.take_expiry() {
            self.serve_ready();
            return;
        }
        // Pairs with the list's lock in `cork`: a stream that saw the timer set is in the list.
        drop(lock(&self.corked));
        let start = Instant::now();
        self.uncork(true);
        let respite = (start.elapsed() * RESPITE_PER_FLUSH).min(pace::FLOOD_TIME);
        let mut duty = lock(&self.duty);
        let (polled, was_away) = (self.polled.swap(false, Relaxed), duty.away);
        let away = polled && Instant::now() >= duty.stays_until;
        let usual = if polled { (duty.next_look * 2).min(LAST_LOOK) } else { FIRST_LOOK };
        duty.next_look = usual.max(respite);
        self.set_away(&mut duty, away);
        drop(duty);
        if away {
            self.look_soon();
        } else if self.serve_ready() && was_away {
            lock(&self.duty).stays_until = Instant::now() + DISTRUST;
        }
    }
}
