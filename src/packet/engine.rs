//! The thread that moves a back end's frames through the rules, and the state that it shares.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Once, mpsc};
use std::time::Duration;
use std::{process, thread};

use super::fanout::{Fanout, lock};
use super::steering::Steering;
use super::{Error, Result};

/// How long dropping a port waits for its thread. Only a read that cannot be interrupted takes it.
const EXIT_WAIT: Duration = Duration::from_millis(100);

/// Waking a consumer costs a tenth of a round, so a source that cannot idle does it less often.
const ROUNDS_PER_WAKE: u64 = 8;

/// A source of frames, driven by the port's thread.
pub(super) trait Backend: Send {
    /// Blocks until there may be frames to feed. Returns `false` at the end of the source.
    fn wait(&mut self) -> Result<bool>;

    /// Whether `wait` can take as long as some other party likes, as on a pipe.
    fn can_idle(&self) -> bool;

    /// Steers the frames at hand until they run out or `steering` ends the round. Never blocks.
    fn feed(&mut self, steering: &mut Steering) -> Result<()>;
}

/// Makes a back end's `wait` return, from another thread.
pub(super) type Interrupt = Box<dyn Fn() + Send + Sync>;

/// Lock order: `turnstile`, `steering`, then the lock inside `fanout`.
struct Shared {
    turnstile: Mutex<()>,
    steering: Mutex<Steering>,
    fanout: Fanout,
}

impl Shared {
    /// A mutex is not fair: without the turnstile, the thread would start round after round before
    /// a caller that is waiting had woken.
    fn steering(&self) -> MutexGuard<'_, Steering> {
        let _turn = lock(&self.turnstile);
        lock(&self.steering)
    }

    fn pump(&self, backend: &mut dyn Backend) -> Result<()> {
        let mut rounds = 0_u64;
        while backend.wait()? {
            // Waiting before the round means that nothing blocks while the rules are locked, and
            // that whoever holds them sees every counted frame in its queue.
            self.fanout.wait_for_room();
            let mut steering = self.steering();
            if self.fanout.has_ended() {
                break;
            }
            let fed = backend.feed(&mut steering);
            rounds += 1;
            let wake = backend.can_idle() || rounds.is_multiple_of(ROUNDS_PER_WAKE);
            self.fanout.publish(&mut steering.staged, wake);
            fed?;
        }
        Ok(())
    }
}

/// What a port and its children hold. Dropping it stops the thread, which holds only [`Shared`].
pub(super) struct Engine {
    shared: Arc<Shared>,
    interrupt: Option<Interrupt>,
    start: Once,
    idle_backend: Mutex<Option<Box<dyn Backend>>>,
    /// Disconnects when the thread has dropped the back end.
    exited: Mutex<Option<mpsc::Receiver<()>>>,
    owner_pid: u32,
}

impl Engine {
    pub fn new(backend: Box<dyn Backend>, interrupt: Option<Interrupt>) -> Self {
        static PORTS: AtomicU32 = AtomicU32::new(0);
        let steering = Mutex::new(Steering::new(PORTS.fetch_add(1, Ordering::Relaxed)));
        Self {
            shared: Arc::new(Shared {
                turnstile: Mutex::new(()),
                steering,
                fanout: Fanout::default(),
            }),
            interrupt,
            start: Once::new(),
            idle_backend: Mutex::new(Some(backend)),
            exited: Mutex::new(None),
            owner_pid: process::id(),
        }
    }

    pub fn steering(&self) -> MutexGuard<'_, Steering> {
        self.shared.steering()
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
            let Some(mut backend) = lock(&self.idle_backend).take() else { return };
            let shared = Arc::clone(&self.shared);
            let (running, exited) = mpsc::channel();
            *lock(&self.exited) = Some(exited);
            let spawned = thread::Builder::new().name("wharfage-port".into()).spawn(move || {
                let end = catch_unwind(AssertUnwindSafe(|| shared.pump(backend.as_mut())));
                shared.fanout.finish(end.unwrap_or(Err(Error::SourcePanicked)));
                drop((backend, shared, running));
            });
            if let Err(cause) = spawned {
                self.fanout().finish(Err(Error::Spawn(cause.into())));
            }
        });
    }

    pub fn stop(&self) {
        let between_rounds = self.steering();
        self.fanout().finish(Ok(()));
        drop(between_rounds);
        // A port that has not started never will.
        drop(lock(&self.idle_backend).take());
        if let Some(interrupt) = &self.interrupt {
            interrupt();
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if self.is_forked() {
            return;
        }
        self.stop();
        if let Some(exited) = lock(&self.exited).take()
            && exited.recv_timeout(EXIT_WAIT) == Err(mpsc::RecvTimeoutError::Timeout)
        {
            tracing::debug!("the port's thread is still in a read; it ends when that returns");
        }
    }
}
