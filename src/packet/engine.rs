//! The thread that moves a back end's frames through the rules, and the state that it shares.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Once, mpsc};
use std::time::{Duration, Instant};
use std::{process, thread};

use super::backend::{Interrupt, Parts, Source};
use super::fanout::{Fanout, Overflow, Receiver};
use super::live::Host;
use super::pace::Pace;
use super::rules::Rules;
use super::{Error, Result};
use crate::sync::{Wait, lock};

/// How long dropping a port waits for a thread that may be in a read that cannot be interrupted.
const READ_WAIT: Duration = Duration::from_millis(100);
/// How long it waits for a thread that was interrupted.
const EXIT_WAIT: Duration = Duration::from_secs(10);

/// Waking a consumer costs a tenth of a round, so a source that cannot idle does it less often.
const ROUNDS_PER_WAKE: u64 = 8;

/// Lock order: `source`, `turnstile`, `rules`, then the lock inside `fanout`.
struct Shared {
    /// Locked for a wait and the round after it. `None` once it is closed.
    source: Mutex<Option<Box<dyn Source>>>,
    turnstile: Mutex<()>,
    rules: Mutex<Rules>,
    fanout: Fanout,
}

impl Shared {
    /// A mutex is not fair: without the turnstile, the thread would start round after round before
    /// a caller that is waiting had woken.
    fn rules(&self) -> MutexGuard<'_, Rules> {
        let _turn = lock(&self.turnstile);
        lock(&self.rules)
    }

    /// Feeds the queues until the source ends or fails, or the port is stopped.
    fn pump(&self) -> Result<()> {
        let mut rounds = 1_u64;
        while self.fanout.wait_for_turn() && self.step(rounds.is_multiple_of(ROUNDS_PER_WAKE))? {
            rounds += 1;
        }
        Ok(())
    }

    /// Waits for the source and runs a round. Returns `false` if it has ended or was stopped.
    fn step(&self, wake: bool) -> Result<bool> {
        let mut source = lock(&self.source);
        let Some(source) = source.as_deref_mut() else { return Ok(false) };
        let can_idle = source.can_idle();
        let stepped = source.wait().and_then(|goes_on| {
            let mut rules = self.rules();
            if !goes_on || rules.is_stopped {
                return Ok(false);
            }
            self.round(source, &mut rules, wake || can_idle).map(|()| true)
        });
        // Such a source has two drivers, and the other must not read past its end or its fault.
        if !can_idle && !matches!(stepped, Ok(true)) {
            self.finish(stepped.clone().map(drop));
        }
        stepped
    }

    fn close_source(&self) {
        drop(lock(&self.source).take());
    }

    /// Feeds them what a live source had received before it stopped, which would else go uncounted.
    fn drain(&self) -> Result<()> {
        let mut source = lock(&self.source);
        let Some(source) = source.as_deref_mut() else { return Ok(()) };
        self.rules().stop();
        while self.fanout.end().is_none() && source.wait_for_rest()? {
            self.round(source, &mut self.rules(), true)?;
        }
        Ok(())
    }

    fn round(&self, source: &mut dyn Source, rules: &mut Rules, wake: bool) -> Result<()> {
        let fed = source.feed(&mut rules.steering);
        self.fanout.publish(rules.steering.end_round(), wake);
        fed
    }

    /// Ends the stream between two rounds. The first end stands.
    fn finish(&self, end: Result<()>) {
        let mut rules = self.rules();
        rules.stop();
        self.fanout.finish(end);
    }
}

/// What a port and its children hold. Dropping it stops the thread, which holds only [`Shared`].
pub(super) struct Engine {
    shared: Arc<Shared>,
    interrupt: Option<Interrupt>,
    start: Once,
    /// `None` if the source can idle, which only the port's thread may wait for.
    pace: Option<Mutex<Pace>>,
    /// Disconnects when the thread has dropped the source.
    exited: Mutex<Option<mpsc::Receiver<()>>>,
    owner_pid: u32,
    /// `None` for a capture.
    pub host: Option<Host>,
}

impl Engine {
    pub fn new(parts: Parts, overflow: Overflow, host: Option<Host>) -> Self {
        let Parts { source, offload, interrupt } = parts;
        static PORTS: AtomicU32 = AtomicU32::new(0);
        let rules = Mutex::new(Rules::new(PORTS.fetch_add(1, Ordering::Relaxed), offload));
        Self {
            pace: (!source.can_idle()).then(Mutex::default),
            shared: Arc::new(Shared {
                source: Mutex::new(Some(source)),
                turnstile: Mutex::new(()),
                rules,
                fanout: Fanout::new(overflow),
            }),
            interrupt,
            start: Once::new(),
            exited: Mutex::new(None),
            owner_pid: process::id(),
            host,
        }
    }

    pub fn rules(&self) -> MutexGuard<'_, Rules> {
        self.shared.rules()
    }

    pub fn fanout(&self) -> &Fanout {
        &self.shared.fanout
    }

    /// A forked child must leave the port alone: it has no thread to stop, its copy of a lock may
    /// be held for ever, and its interrupt would reach the parent's thread.
    pub fn is_forked(&self) -> bool {
        process::id() != self.owner_pid
    }

    /// Starts the thread, the first time.
    pub fn start(&self) {
        self.start.call_once(|| {
            let shared = Arc::clone(&self.shared);
            let (running, exited) = mpsc::channel();
            *lock(&self.exited) = Some(exited);
            let spawned = thread::Builder::new().name("wharfage-port".into()).spawn(move || {
                let end = catch_unwind(AssertUnwindSafe(|| {
                    let pumped = shared.pump();
                    pumped.and(shared.drain())
                }));
                shared.finish(end.unwrap_or(Err(Error::SourcePanicked)));
                shared.close_source();
                drop((shared, running));
            });
            if let Err(cause) = spawned {
                self.shared.finish(Err(Error::system("start the port's thread")(cause)));
                self.shared.close_source();
            }
        });
    }

    /// As [`Fanout::receive`], after taking back what `queues` have lent.
    pub fn receive<Q>(
        &self,
        queues: &mut [Q],
        receiver: fn(&mut Q) -> &mut Receiver,
        wait: Wait,
    ) -> Result<Option<usize>> {
        queues.iter_mut().for_each(|queue| receiver(queue).lent.clear());
        self.start();
        if let Some(pace) = &self.pace {
            self.read_as_consumer(pace, queues.len(), wait);
        }
        self.fanout().receive(queues, receiver, wait)
    }

    /// Drives the source until there are frames or `wait` runs out, or leaves that to the thread.
    fn read_as_consumer(&self, pace: &Mutex<Pace>, queues: usize, wait: Wait) {
        let (entered_at, mut rounds) = (Instant::now(), 0);
        let offers = !wait.expired() && lock(pace).enter(entered_at);
        while self.fanout().share_work(queues, offers) && !wait.expired() {
            rounds += 1;
            // The fanout reports an end or a fault, after the frames before it.
            let _ = self.shared.step(false);
        }
        if offers {
            lock(pace).leave(entered_at, Instant::now(), rounds);
        }
    }

    pub fn stop(&self) {
        if self.is_forked() {
            return;
        }
        let is_live = self.host.is_some();
        if is_live {
            self.rules().stop();
        } else {
            self.shared.finish(Ok(()));
        }
        // A port that has not started never will.
        self.start.call_once(|| self.shared.close_source());
        if let Some(interrupt) = &self.interrupt {
            interrupt();
        }
        if is_live {
            self.wait_for_thread();
            self.shared.finish(Ok(()));
        }
    }

    fn wait_for_thread(&self) {
        let wait = if self.interrupt.is_some() { EXIT_WAIT } else { READ_WAIT };
        // The lock stays held, so that a second caller waits too.
        let mut exited = lock(&self.exited);
        if exited
            .take()
            .is_some_and(|it| it.recv_timeout(wait) == Err(mpsc::RecvTimeoutError::Timeout))
        {
            tracing::debug!("the port's thread is still in a read; it ends when that returns");
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if self.is_forked() {
            // A back end's teardown would reach the NIC that the parent is using.
            std::mem::forget(Arc::clone(&self.shared));
            return;
        }
        self.stop();
        self.wait_for_thread();
        self.rules().close();
    }
}
