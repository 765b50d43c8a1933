//! A slow clock for whatever waits on a peer. It stops when nothing does.
//!
//! Time-outs count its ticks, so a process that was itself stopped does not blame its peers.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use crate::sync::{Next, Spawner, TaskHandle, lock};

pub(super) const TICK: Duration = Duration::from_millis(50);

pub(super) trait Watched: Send + Sync {
    fn alarm(&self) -> &Alarm;

    /// Called once after its alarm was set. Ticks count from 1.
    fn tick(&self, now: u64);
}

type Due = Mutex<Vec<Weak<dyn Watched>>>;

#[derive(Clone)]
pub(super) struct Watchdog {
    task: TaskHandle,
    due: Arc<Due>,
}

impl Watchdog {
    pub fn start(spawner: &Spawner) -> io::Result<Self> {
        let watchdog = Self { task: spawner.task(), due: Arc::default() };
        let (due, mut now) = (watchdog.due.clone(), 0);
        watchdog.task.start(move || {
            now += 1;
            let due = std::mem::take(&mut *lock(&due));
            for watched in due.iter().filter_map(Weak::upgrade) {
                watched.alarm().is_set.store(false, Relaxed);
                watched.tick(now);
            }
            Next::Idle
        })?;
        Ok(watchdog)
    }

    pub fn alarm(&self, watched: Weak<dyn Watched>) -> Alarm {
        Alarm { watchdog: self.clone(), watched, is_set: AtomicBool::new(false) }
    }
}

pub(super) struct Alarm {
    watchdog: Watchdog,
    watched: Weak<dyn Watched>,
    is_set: AtomicBool,
}

impl Alarm {
    /// Asks for the next tick. The caller holds the lock that `tick` takes, so none is missed.
    #[inline]
    pub fn set(&self) {
        if !self.is_set.load(Relaxed) && !self.is_set.swap(true, Relaxed) {
            let mut due = lock(&self.watchdog.due);
            due.push(self.watched.clone());
            if due.len() == 1 {
                self.watchdog.task.wake_after(TICK);
            }
        }
    }
}
