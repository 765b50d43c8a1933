//! Queues that the NIC fills in host memory, and the source that empties them.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{ptr, slice};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use super::engine::ProgressEngine;
use super::error::{call, unfulfilled};
use super::flow::Adapter;
use super::handle::Handle;
use super::rxq::{Consumer, DataPath, Geometry, Mapping, Rxq};
use crate::packet::backend::Source;
use crate::packet::steering::Steering;
use crate::packet::{Error, QueueId, Result};
use crate::sync::{Spinner, Wait, lock};
use crate::sys::doca::{self as c, doca_buf, doca_ctx, doca_data, doca_eth_rxq};

/// Frames taken from the NIC between two deliveries.
const ROUND: usize = 256;
/// The longest sleep, in case the NIC fails to notify.
const NAP: Duration = Duration::from_millis(100);
/// A NIC clock further than this from the host's was never set. TAI is 37 s ahead of UTC.
const CLOCK_TOLERANCE_NS: u64 = 60_000_000_000;

/// A received frame, whose slot goes back to the NIC on drop.
struct Arrival {
    buffer: *mut doca_buf,
    timestamp_ns: u64,
}

// SAFETY: as for a `Handle`.
unsafe impl Send for Arrival {}

impl Arrival {
    fn data(&self) -> Result<&[u8]> {
        let (mut start, mut len) = (ptr::null_mut(), 0);
        // SAFETY: the buffer is live, and the NIC leaves its bytes alone until it is released.
        unsafe {
            call!(doca_buf_get_data(self.buffer, &mut start))?;
            call!(doca_buf_get_data_len(self.buffer, &mut len))?;
            Ok(slice::from_raw_parts(start.cast(), len))
        }
    }
}

impl Drop for Arrival {
    fn drop(&mut self) {
        // SAFETY: the reference is ours, and an inbox is emptied before its queue stops.
        if let Err(error) = unsafe { call!(doca_buf_dec_refcount(self.buffer, ptr::null_mut())) } {
            tracing::error!(%error, "a slot was not given back to the NIC");
        }
    }
}

/// What a queue's callbacks have received.
#[derive(Default)]
struct Mail {
    arrivals: VecDeque<Arrival>,
    failures: u64,
}

struct Inbox {
    mail: Mutex<Mail>,
    engine: Arc<ProgressEngine>,
}

type Event = c::doca_eth_rxq_event_managed_recv;

unsafe extern "C" fn received(event: *mut Event, buffer: *mut doca_buf, inbox: doca_data) {
    let mut timestamp_ns = 0;
    // SAFETY: the event is live during its callback, and the queue holds its inbox.
    let inbox = unsafe {
        // A frame without a time is given the host's.
        c::doca_eth_rxq_event_managed_recv_get_timestamp(event, &mut timestamp_ns);
        &*inbox.ptr.cast::<Inbox>()
    };
    lock(&inbox.mail).arrivals.push_back(Arrival { buffer, timestamp_ns });
}

unsafe extern "C" fn failed(_: *mut Event, buffer: *mut doca_buf, inbox: doca_data) {
    if !buffer.is_null() {
        drop(Arrival { buffer, timestamp_ns: 0 });
    }
    // SAFETY: the queue holds its inbox.
    lock(&unsafe { &*inbox.ptr.cast::<Inbox>() }.mail).failures += 1;
}

impl Consumer for Inbox {
    fn path(&self) -> DataPath {
        DataPath::Cpu
    }

    unsafe fn attach(&self, rxq: *mut doca_eth_rxq, context: *mut doca_ctx) -> Result<()> {
        let inbox = doca_data { ptr: ptr::from_ref(self).cast_mut().cast() };
        // SAFETY: by the caller's word.
        unsafe {
            call!(doca_eth_rxq_set_timestamp(rxq, 1))?;
            call!(doca_eth_rxq_event_managed_recv_register(
                rxq,
                inbox,
                Some(received),
                Some(failed)
            ))?;
            call!(doca_pe_connect_ctx(self.engine.as_ptr(), context))
        }
    }

    fn wind_down(&self) {
        lock(&self.mail).arrivals.clear();
        if let Err(error) = self.engine.progress(usize::from(u16::MAX)) {
            tracing::warn!(%error, "while stopping a queue");
        }
        lock(&self.mail).arrivals.clear();
    }
}

struct Queue {
    id: QueueId,
    rxq: Arc<Rxq>,
    inbox: Arc<Inbox>,
    is_closed: bool,
}

impl Queue {
    fn is_used(&self) -> bool {
        !self.is_closed || Arc::strong_count(&self.rxq) > 1
    }
}

/// What became of the frames that the NIC has put in these queues.
#[derive(Clone, Copy, Default)]
pub struct CpuTally {
    pub fed: u64,
    pub waiting: u64,
    pub failed: u64,
    /// Left in the rings when their queue or the port's thread ended.
    pub abandoned: u64,
}

/// All of a port's queues on the CPU. The lock around this also guards their progress engine.
pub struct CpuQueues {
    queues: VecDeque<Queue>,
    engine: Arc<ProgressEngine>,
    tally: CpuTally,
    geometry: Geometry,
    has_source: bool,
}

impl CpuQueues {
    pub fn new(engine: Arc<ProgressEngine>, geometry: Geometry) -> Self {
        Self {
            queues: VecDeque::new(),
            engine,
            tally: CpuTally::default(),
            geometry,
            has_source: true,
        }
    }

    pub fn open(&mut self, adapter: &Arc<Adapter>, id: QueueId) -> Result<()> {
        let mapping = host_memory(adapter, self.geometry.buffer_len(adapter, DataPath::Cpu)?)?;
        // A request for notification covers only the queues that there were.
        self.engine.progress(0)?;
        let inbox = Arc::new(Inbox { mail: Mutex::default(), engine: Arc::clone(&self.engine) });
        let rxq = Rxq::start(id.index, self.geometry, mapping, Arc::clone(&inbox) as _)?;
        self.queues.push_back(Queue { id, rxq, inbox, is_closed: false });
        Ok(())
    }

    pub fn rxq(&self, id: QueueId) -> Option<Arc<Rxq>> {
        self.queues.iter().find(|queue| queue.id == id).map(|queue| Arc::clone(&queue.rxq))
    }

    /// The queue is still emptied, and its frames counted, for as long as a pipe names it.
    pub fn close(&mut self, id: QueueId) {
        self.queues.iter_mut().for_each(|queue| queue.is_closed |= queue.id == id);
    }

    /// Destroys the closed queues that no pipe names.
    pub fn sweep(&mut self) {
        if self.queues.iter().all(Queue::is_used) {
            return;
        }
        if let Err(error) = self.empty_rings() {
            tracing::warn!(%error, "frames left in a closed ring will count as finding it full");
        }
        let tally = &mut self.tally;
        self.queues.retain(|queue| {
            let is_used = queue.is_used();
            if !is_used {
                let mail = lock(&queue.inbox.mail);
                tally.abandoned += mail.arrivals.len() as u64;
                tally.failed += mail.failures;
            }
            is_used
        });
    }

    /// Moves to the inboxes what the rings hold. The bound keeps a flood from holding the caller.
    fn empty_rings(&self) -> Result<()> {
        self.engine.progress((self.queues.len() + 1) * self.geometry.depth as usize).map(drop)
    }

    /// The tally, with every frame that the NIC had written before this call.
    pub fn tally(&mut self) -> Result<CpuTally> {
        self.empty_rings()?;
        let (mut waiting, mut failed) = (0, 0);
        for queue in &self.queues {
            let mut mail = lock(&queue.inbox.mail);
            if !self.has_source {
                self.tally.abandoned += mail.arrivals.drain(..).count() as u64;
            }
            waiting += mail.arrivals.len() as u64;
            failed += mail.failures;
        }
        Ok(CpuTally { waiting, failed: self.tally.failed + failed, ..self.tally })
    }

    fn has_mail(&self) -> bool {
        self.queues.iter().any(|queue| {
            let mail = lock(&queue.inbox.mail);
            !mail.arrivals.is_empty() || mail.failures > 0
        })
    }

    fn feed(&mut self, steering: &mut Steering) -> Result<()> {
        let now =
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        // A round can end at any queue, so each gets its turn to be first.
        self.queues.rotate_left(self.queues.len().min(1));
        for Queue { id, rxq, inbox, .. } in &self.queues {
            let mut mail = lock(&inbox.mail);
            if mail.failures > 0 {
                self.tally.failed += std::mem::take(&mut mail.failures);
                if !rxq.is_running()? {
                    return Err(unfulfilled("doca_pe_progress", "the NIC has stopped a queue"));
                }
            }
            while let Some(arrival) = mail.arrivals.front() {
                let is_set = arrival.timestamp_ns.abs_diff(now) < CLOCK_TOLERANCE_NS;
                let timestamp_ns = if is_set { arrival.timestamp_ns } else { now };
                let goes_on = steering.deliver(*id, arrival.data()?, timestamp_ns);
                mail.arrivals.pop_front();
                self.tally.fed += 1;
                if !goes_on {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

fn host_memory(adapter: &Arc<Adapter>, len: u32) -> Result<Mapping> {
    let failure = |cause: rustix::io::Errno| Error::System {
        action: format!("map a ring of {len} bytes"),
        error: Arc::new(cause.into()),
    };
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE);
    // SAFETY: the pages are new, and only the mapping knows them.
    unsafe {
        let memory = Handle::create(
            len as usize,
            |&len, start| {
                *start =
                    mm::mmap_anonymous(ptr::null_mut(), len, access, flags).map_err(failure)?;
                Ok(())
            },
            |start, &len| {
                // It fails only for a range that was never mapped.
                let _ = mm::munmap(start, len);
                Ok(())
            },
        )?;
        let start = memory.as_ptr();
        // On old kernels a fork would otherwise leave the NIC writing to the child's copy.
        mm::madvise(start, len as usize, Advice::LinuxDontFork).map_err(failure)?;
        Mapping::new(adapter, Arc::new(memory), start, len, None)
    }
}

/// The port thread's side of the queues.
pub struct CpuSource {
    pub queues: Arc<Mutex<CpuQueues>>,
    pub engine: Arc<ProgressEngine>,
    pub is_interrupted: Arc<AtomicBool>,
}

impl Source for CpuSource {
    fn wait(&mut self) -> Result<bool> {
        let mut spinner = Spinner::default();
        // Only a thread that has just had frames can expect more soon.
        let mut spins = true;
        while !self.is_interrupted.load(Ordering::Acquire) {
            let queues = lock(&self.queues);
            if queues.has_mail() {
                return Ok(true);
            }
            let is_dry = self.engine.progress(ROUND)?;
            if !is_dry || queues.has_mail() {
                return Ok(true);
            }
            if spins {
                drop(queues);
                spins = spinner.spin(Wait::Forever);
                continue;
            }
            self.engine.wake.clear();
            self.engine.arm()?;
            drop(queues);
            // An interrupt that came before `wake` was cleared shows here.
            if !self.is_interrupted.load(Ordering::Acquire) {
                self.engine.sleep(NAP.into())?;
            }
        }
        Ok(false)
    }

    fn feed(&mut self, steering: &mut Steering) -> Result<()> {
        lock(&self.queues).feed(steering)
    }

    fn wait_for_rest(&mut self) -> Result<bool> {
        let queues = lock(&self.queues);
        queues.empty_rings()?;
        Ok(queues.has_mail())
    }
}

impl Drop for CpuSource {
    fn drop(&mut self) {
        lock(&self.queues).has_source = false;
    }
}
