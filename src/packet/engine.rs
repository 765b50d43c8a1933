//! The thread that moves a back end's frames through the rules, and the state that it shares.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Once, mpsc};
use std::time::Duration;
use std::{process, thread};

use super::backend::{Interrupt, Parts, Source};
use super::fanout::{Fanout, Overflow};
use super::live::Host;
use super::rules::Rules;
use super::{Error, Result};
use crate::sync::lock;

/// How long dropping a port waits for a thread that may be in a read that cannot be interrupted.
const READ_WAIT: Duration = Duration::from_millis(100);
/// How long it waits for a thread that was interrupted.
const EXIT_WAIT: Duration = Duration::from_secs(10);

/// Waking a consumer costs a tenth of a round, so a source that cannot idle does it less often.
const ROUNDS_PER_WAKE: u64 = 8;

/// Lock order: `turnstile`, `rules`, then the lock inside `fanout`.
struct Shared {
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
    fn pump(&self, source: &mut dyn Source) -> Result<()> {
        let mut rounds = 0_u64;
        while source.wait()? {
            // Waiting before the round means that nothing blocks while the rules are locked, and
            // that whoever holds them sees every counted frame in its queue.
            self.fanout.wait_for_room();
            let mut rules = self.rules();
            if rules.is_stopped {
                break;
            }
            rounds += 1;
            let wake = source.can_idle() || rounds.is_multiple_of(ROUNDS_PER_WAKE);
            self.round(source, &mut rules, wake)?;
        }
        Ok(())
    }

    /// Feeds them what a live source had received before it stopped, which would else go uncounted.
    fn drain(&self, source: &mut dyn Source) -> Result<()> {
        self.rules().stop();
        while self.fanout.end().is_none() && source.wait_for_rest()? {
            self.round(source, &mut self.rules(), true)?;
        }
        Ok(())
    }

    fn round(&self, source: &mut dyn Source, rules: &mut Rules, wake: bool) -> Result<()> {
        let fed = source.feed(&mut rules.steering);
        self.fanout.publish(&mut rules.steering.staged, wake);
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
    idle_source: Mutex<Option<Box<dyn Source>>>,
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
            shared: Arc::new(Shared {
                turnstile: Mutex::new(()),
                rules,
                fanout: Fanout::new(overflow),
            }),
            interrupt,
            start: Once::new(),
            idle_source: Mutex::new(Some(source)),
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
            let Some(mut source) = lock(&self.idle_source).take() else { return };
            let shared = Arc::clone(&self.shared);
            let (running, exited) = mpsc::channel();
            *lock(&self.exited) = Some(exited);
            let spawned = thread::Builder::new().name("wharfage-port".into()).spawn(move || {
                let end = catch_unwind(AssertUnwindSafe(|| {
                    let pumped = shared.pump(source.as_mut());
                    pumped.and(shared.drain(source.as_mut()))
                }));
                shared.finish(end.unwrap_or(Err(Error::SourcePanicked)));
                drop((source, shared, running));
            });
            if let Err(cause) = spawned {
                self.shared.finish(Err(Error::Spawn(cause.into())));
            }
        });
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
        drop(lock(&self.idle_source).take());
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
