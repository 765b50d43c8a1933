//! One sleeping thread that runs tasks when their socket is ready or their time has come.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::{Event, lock};

/// When a task wants to run again, besides when it is woken or its socket is ready.
#[derive(Clone, Copy)]
pub(crate) enum Next {
    Idle,
    After(Duration),
    Done,
}

struct Running {
    fds: Arc<[OwnedFd]>,
    run: Box<dyn FnMut() -> Next + Send>,
}

/// Locked while the task runs, so that cancelling waits for it.
type Slot = Arc<Mutex<Option<Running>>>;

#[derive(Default)]
struct Schedule {
    tasks: HashMap<u64, (Slot, Option<Instant>)>,
    timers: BTreeSet<(Instant, u64)>,
    stopping: bool,
}

impl Schedule {
    /// Sets a task's timer, unless an earlier one is set.
    fn run_by(&mut self, key: u64, time: Instant) {
        let Some((_, timer)) = self.tasks.get_mut(&key) else { return };
        if timer.is_none_or(|earlier| time < earlier) {
            if let Some(later) = timer.replace(time) {
                self.timers.remove(&(later, key));
            }
            self.timers.insert((time, key));
        }
    }

    fn take_due(&mut self, due: &mut Vec<u64>) {
        let now = Instant::now();
        while let Some(&(time, key)) = self.timers.first().filter(|timer| timer.0 <= now) {
            self.timers.remove(&(time, key));
            self.tasks.entry(key).and_modify(|task| task.1 = None);
            due.push(key);
        }
    }
}

struct Shared {
    epoll: OwnedFd,
    interrupt: Event,
    next_key: AtomicU64,
    schedule: Mutex<Schedule>,
}

const INTERRUPT_KEY: u64 = 0;

impl Shared {
    fn serve(&self) {
        let (mut events, mut due) = (Vec::with_capacity(64), Vec::new());
        loop {
            let schedule = lock(&self.schedule);
            if schedule.stopping {
                return;
            }
            let first = schedule.timers.first().map(|timer| timer.0);
            drop(schedule);
            let timeout = first.map(|time| time.saturating_duration_since(Instant::now()));
            let timeout = timeout.and_then(|time| Timespec::try_from(time).ok());
            // Only a signal makes it fail, and then there are no events.
            let spare = rustix::buffer::spare_capacity(&mut events);
            let _ = epoll::wait(&self.epoll, spare, timeout.as_ref());
            due.extend(events.drain(..).map(|event: epoll::Event| event.data.u64()));
            if due.contains(&INTERRUPT_KEY) {
                self.interrupt.clear();
            }
            lock(&self.schedule).take_due(&mut due);
            due.drain(..).for_each(|key| self.run(key));
        }
    }

    fn slot(&self, key: u64) -> Option<Slot> {
        lock(&self.schedule).tasks.get(&key).map(|task| task.0.clone())
    }

    fn run(&self, key: u64) {
        let Some(slot) = self.slot(key) else { return };
        let next = lock(&slot).as_mut().map_or(Next::Idle, |task| (task.run)());
        match next {
            Next::Idle => {}
            Next::After(delay) => lock(&self.schedule).run_by(key, Instant::now() + delay),
            Next::Done => self.cancel(key),
        }
    }

    fn cancel(&self, key: u64) {
        let Some(slot) = self.slot(key) else { return };
        // The task is dropped under the lock, so that a second canceller waits for that too.
        let mut running = lock(&slot);
        if let Some(task) = running.take() {
            task.fds.iter().for_each(|fd| _ = epoll::delete(&self.epoll, fd));
        }
        let mut schedule = lock(&self.schedule);
        if let Some((_, Some(time))) = schedule.tasks.remove(&key) {
            schedule.timers.remove(&(time, key));
        }
    }
}

/// Owns the thread. Dropping it ends the thread and drops the tasks, so no task may own it.
pub(crate) struct Reactor {
    spawner: Spawner,
    thread: Option<JoinHandle<()>>,
}

impl Reactor {
    pub fn start(name: &str) -> io::Result<Self> {
        super::prepare_barriers()?;
        let shared = Arc::new(Shared {
            epoll: epoll::create(CreateFlags::CLOEXEC)?,
            interrupt: Event::new()?,
            next_key: AtomicU64::new(INTERRUPT_KEY + 1),
            schedule: Mutex::default(),
        });
        let key = EventData::new_u64(INTERRUPT_KEY);
        epoll::add(&shared.epoll, &shared.interrupt, key, EventFlags::IN)?;
        let spawner = Spawner(shared.clone());
        let thread = std::thread::Builder::new().name(name.into()).spawn(move || shared.serve())?;
        Ok(Self { spawner, thread: Some(thread) })
    }

    pub fn spawner(&self) -> &Spawner {
        &self.spawner
    }
}

impl Drop for Reactor {
    fn drop(&mut self) {
        let shared = &self.spawner.0;
        lock(&shared.schedule).stopping = true;
        shared.interrupt.set();
        if self.thread.take().is_some_and(|thread| thread.join().is_err()) {
            tracing::error!("a background thread panicked");
        }
        let keys: Vec<u64> = lock(&shared.schedule).tasks.keys().copied().collect();
        keys.into_iter().for_each(|key| shared.cancel(key));
    }
}

/// Adds tasks to a reactor.
#[derive(Clone)]
pub(crate) struct Spawner(Arc<Shared>);

impl Spawner {
    /// A place for the task that will serve `fd`, and also runs while `alarm` is readable.
    pub fn task_for(&self, fd: OwnedFd, alarm: Option<OwnedFd>) -> TaskHandle {
        let key = self.0.next_key.fetch_add(1, Relaxed);
        TaskHandle { shared: self.0.clone(), key, fds: [fd].into_iter().chain(alarm).collect() }
    }

    /// A place for a task that runs only when it is woken.
    pub fn task(&self) -> TaskHandle {
        let key = self.0.next_key.fetch_add(1, Relaxed);
        TaskHandle { shared: self.0.clone(), key, fds: Arc::new([]) }
    }
}

/// Names one task and its descriptor. Dropping it does not end the task.
#[derive(Clone)]
pub(crate) struct TaskHandle {
    shared: Arc<Shared>,
    key: u64,
    fds: Arc<[OwnedFd]>,
}

impl TaskHandle {
    /// From now on, calls `run` while the descriptor is readable.
    pub fn start(&self, run: impl FnMut() -> Next + Send + 'static) -> io::Result<()> {
        let running = Running { fds: self.fds.clone(), run: Box::new(run) };
        let slot = Arc::new(Mutex::new(Some(running)));
        lock(&self.shared.schedule).tasks.insert(self.key, (slot, None));
        let key = EventData::new_u64(self.key);
        let add = |fd| epoll::add(&self.shared.epoll, fd, key, EventFlags::IN);
        Ok(self.fds.iter().try_for_each(add).inspect_err(|_| self.cancel())?)
    }

    /// Whether the alarm descriptor is readable.
    pub fn is_alarmed(&self) -> bool {
        self.fds.get(1).is_some_and(|alarm| {
            poll(&mut [PollFd::new(alarm, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
        })
    }

    /// Chooses what makes the task run.
    pub fn watch(&self, events: EventFlags) {
        // It fails only if the task has ended.
        let _ = epoll::modify(&self.shared.epoll, self, EventData::new_u64(self.key), events);
    }

    pub fn wake_after(&self, delay: Duration) {
        let Some(time) = Instant::now().checked_add(delay) else { return };
        lock(&self.shared.schedule).run_by(self.key, time);
        self.shared.interrupt.set();
    }

    pub fn wake(&self) {
        self.wake_after(Duration::ZERO);
    }

    /// Ends the task and drops it before returning. The task itself must not call this.
    pub fn cancel(&self) {
        self.shared.cancel(self.key);
    }
}

impl AsFd for TaskHandle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fds[0].as_fd()
    }
}
