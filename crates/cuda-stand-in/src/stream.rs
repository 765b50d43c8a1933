//! Streams, each a thread that does its work in order, and events.

use std::sync::{Arc, Condvar, LazyLock, Mutex, Weak, mpsc};
use std::thread;

use crate::book::{Object, book};
use crate::device::put;
use crate::{NOT_READY, Outcome, calls};

type Work = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Progress {
    /// Work queued, and work done.
    counts: Mutex<(u64, u64)>,
    news: Condvar,
}

/// Every stream whose thread still runs, as a destroyed one's does until its work is done.
static ALL: Mutex<Vec<Weak<Progress>>> = Mutex::new(Vec::new());
static DEFAULT: LazyLock<Arc<Stream>> = LazyLock::new(Stream::new);

/// A point in a stream's work.
#[derive(Clone)]
pub struct Mark(Arc<Progress>, u64);

impl Mark {
    fn now(progress: Arc<Progress>) -> Self {
        let queued = progress.counts.lock().unwrap().0;
        Self(progress, queued)
    }

    fn query(&self) -> Outcome {
        if self.0.counts.lock().unwrap().1 >= self.1 { health() } else { Err(NOT_READY) }
    }

    pub fn wait(&self) -> Outcome {
        drop(self.0.news.wait_while(self.0.counts.lock().unwrap(), |counts| counts.1 < self.1));
        health()
    }
}

pub struct Stream {
    progress: Arc<Progress>,
    work: mpsc::Sender<Work>,
}

impl Stream {
    fn new() -> Arc<Self> {
        let (progress, (work, queue)) = (Arc::<Progress>::default(), mpsc::channel::<Work>());
        ALL.lock().unwrap().push(Arc::downgrade(&progress));
        let done = progress.clone();
        thread::spawn(move || {
            for work in queue {
                work();
                done.counts.lock().unwrap().1 += 1;
                done.news.notify_all();
            }
        });
        Arc::new(Self { progress, work })
    }

    pub fn find(handle: usize) -> Outcome<Arc<Self>> {
        let mut book = book();
        match book.live.get(&handle) {
            _ if handle == 0 => Ok(DEFAULT.clone()),
            Some(Object::Stream(stream)) => Ok(stream.clone()),
            _ => Err(book.breach("used a stream that is not live".into())),
        }
    }

    pub fn push(&self, work: impl FnOnce() + Send + 'static) -> Outcome {
        let mut counts = self.progress.counts.lock().unwrap();
        counts.0 += 1;
        self.work.send(Box::new(work)).unwrap();
        Ok(())
    }

    pub fn mark(&self) -> Mark {
        Mark::now(self.progress.clone())
    }
}

pub fn health() -> Outcome {
    book().fault.map_or(Ok(()), Err)
}

/// Waits for all work that has been queued so far.
pub fn synchronize_all() {
    let mut all = ALL.lock().unwrap();
    all.retain(|progress| progress.strong_count() > 0);
    let marks: Vec<_> = all.iter().filter_map(Weak::upgrade).map(Mark::now).collect();
    drop(all);
    for mark in marks {
        let _ = mark.wait();
    }
}

fn with_event<T>(handle: usize, action: impl FnOnce(&mut Option<Mark>) -> T) -> Outcome<T> {
    let mut book = book();
    match book.live.get_mut(&handle) {
        Some(Object::Event(mark)) => Ok(action(mark)),
        _ => Err(book.breach("used an event that is not live".into())),
    }
}

/// The event's last record. One that has none is complete.
fn recorded(handle: usize) -> Outcome<Option<Mark>> {
    with_event(handle, |mark| mark.clone())
}

calls! {
    Work fn cuStreamCreate(out: *mut usize, _flags: u32) {
        let stream = Object::Stream(Stream::new());
        put(out, book().add(stream))
    }
    Release fn cuStreamDestroy_v2(stream: usize) { book().remove(stream, "stream").map(drop) }
    Query fn cuStreamQuery(stream: usize) { Stream::find(stream)?.mark().query() }
    Work fn cuStreamSynchronize(stream: usize) { Stream::find(stream)?.mark().wait() }
    Work fn cuStreamWaitEvent(stream: usize, event: usize, _flags: u32) {
        let (stream, mark) = (Stream::find(stream)?, recorded(event)?);
        mark.map_or(Ok(()), |mark| stream.push(move || _ = mark.wait()))
    }
    Work fn cuEventCreate(out: *mut usize, _flags: u32) { put(out, book().add(Object::Event(None))) }
    Release fn cuEventDestroy_v2(event: usize) { book().remove(event, "event").map(drop) }
    Work fn cuEventRecord(event: usize, stream: usize) {
        let now = Stream::find(stream)?.mark();
        with_event(event, |mark| *mark = Some(now))
    }
    Query fn cuEventQuery(event: usize) { recorded(event)?.map_or(Ok(()), |mark| mark.query()) }
    Work fn cuEventSynchronize(event: usize) { recorded(event)?.map_or(Ok(()), |mark| mark.wait()) }
}
