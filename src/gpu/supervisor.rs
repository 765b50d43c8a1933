//! The thread that keeps a receiver's kernel running, and frees its memory when it has ended.
//!
//! The kernel returns after each lease. The next launch is already queued then, so frames wait for
//! no thread; but anything that must wait for every kernel of the context does get its turn.

use std::mem;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};

use cudarc::driver::sys::CUevent_flags;
use cudarc::driver::{CudaEvent, result};

use super::error::During;
use super::kernel::Kernel;
use super::layout::Report;
use super::nic::NicQueue;
use super::pinned::Pinned;
use super::waiting::{End, has_settled};
use super::{Error, Gpu, Result};
use crate::Wait;

const LAUNCHES_QUEUED: usize = 2;

/// What a receiver, its feeders and its supervisor all see.
#[derive(Debug)]
pub(super) struct Shared {
    pub reports: Vec<Report>,
    /// Frames that feeders have put in their rings.
    pub sent: AtomicU64,
    pub open_feeders: AtomicUsize,
    /// Take no more from the queues.
    pub is_stopping: AtomicBool,
    /// Reported after the frames that came before it.
    pub source_failure: OnceLock<Error>,
    pub end: End,
    outlet_ends: Vec<Arc<End>>,
    /// The flag that ends the kernel, and then the supervisor.
    exit: Pinned,
    supervisor: OnceLock<Thread>,
}

impl Shared {
    pub fn new(kernel: &Kernel, reports: Vec<Report>, feeders: usize, exit: Pinned) -> Self {
        Self {
            reports,
            sent: AtomicU64::new(0),
            open_feeders: AtomicUsize::new(feeders),
            is_stopping: AtomicBool::new(false),
            source_failure: OnceLock::new(),
            end: End::default(),
            outlet_ends: kernel.outlet_ends.clone(),
            exit,
            supervisor: OnceLock::new(),
        }
    }

    /// Tells a sleeping supervisor that something has changed.
    pub fn wake(&self) {
        if let Some(supervisor) = self.supervisor.get() {
            supervisor.unpark();
        }
    }

    pub fn end_kernel(&self) {
        self.exit.word(0).store(1, Ordering::Release);
        self.wake();
    }

    pub fn finish(&self, outcome: &Result<()>) {
        self.outlet_ends.iter().for_each(|end| end.set(outcome.clone()));
        self.end.set(outcome.clone());
    }
}

/// Owns all that the kernel reads.
pub(super) struct Supervisor<H> {
    gpu: Gpu,
    shared: Arc<Shared>,
    kernel: Kernel,
    handler: H,
    nics: Vec<NicQueue>,
    /// Launch `n` is followed by event `n % LAUNCHES_QUEUED`.
    events: Vec<CudaEvent>,
    launched: usize,
    returned: usize,
}

impl<H: Send + 'static> Supervisor<H> {
    /// Starts the thread. It gives the handler back, unless the kernel could not be shown stopped.
    pub fn spawn(
        gpu: &Gpu,
        shared: &Arc<Shared>,
        (kernel, handler): (Kernel, H),
        nics: Vec<NicQueue>,
    ) -> Result<thread::JoinHandle<Option<H>>> {
        // Waiting on such an event sleeps, whatever the context's own setting.
        let event = |_| gpu.context().new_event(Some(CUevent_flags::CU_EVENT_BLOCKING_SYNC));
        let events = (0..LAUNCHES_QUEUED).map(|at| event(at).during("cuEventCreate"));
        let events = events.collect::<Result<_>>()?;
        let (gpu, launched, returned) = (gpu.clone(), 0, 0);
        let this =
            Self { gpu, shared: shared.clone(), kernel, handler, nics, events, launched, returned };
        let thread = thread::Builder::new().name("wharfage-gpu".into()).spawn(|| this.run());
        let thread = thread.map_err(Error::system("start the receiver's thread"))?;
        let _ = shared.supervisor.set(thread.thread().clone());
        Ok(thread)
    }

    fn run(mut self) -> Option<H> {
        let outcome = self.serve();
        let shared = self.shared.clone();
        shared.end_kernel();
        let handler = if has_settled(&self.kernel.stream, Wait::Forever) {
            Some(self.handler)
        } else {
            tracing::error!(
                "the receive kernel cannot be shown to have ended; its memory is leaked"
            );
            mem::forget(self);
            None
        };
        shared.finish(&outcome);
        handler
    }

    fn serve(&mut self) -> Result<()> {
        self.gpu.bind()?;
        let mut handled_before = None;
        while !self.is_drained()? {
            if self.shared.exit.word(0).load(Ordering::Acquire) != 0 {
                return Err(Error::Stopped);
            }
            // After a lease without frames the GPU is left alone, unless only it can see them come.
            let handled = Report::total_frames(&self.shared.reports);
            let is_busy = handled_before.replace(handled) != Some(handled)
                || handled < self.shared.sent.load(Ordering::Acquire)
                || !self.nics.is_empty();
            while is_busy && self.launched < self.returned + LAUNCHES_QUEUED {
                self.launch(false)?;
            }
            if self.returned < self.launched {
                self.await_oldest()?;
            } else {
                thread::park();
            }
        }
        self.shared.end_kernel();
        self.await_all()?;
        self.launch(true)?;
        self.await_all()?;
        self.shared.source_failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Whether no more frames will come, and all have been handled.
    fn is_drained(&mut self) -> Result<bool> {
        let shared = &self.shared;
        let mut is_drained = shared.open_feeders.load(Ordering::Acquire) == 0
            && Report::total_frames(&shared.reports) >= shared.sent.load(Ordering::Acquire);
        for nic in &mut self.nics {
            let end = nic.drained(shared.is_stopping.load(Ordering::Relaxed))?;
            is_drained &= end.is_some();
            if let Some(Err(failure)) = end {
                let _ = shared.source_failure.set(failure);
            }
        }
        Ok(is_drained)
    }

    fn launch(&mut self, is_last: bool) -> Result<()> {
        let event = self.events[self.launched % LAUNCHES_QUEUED].cu_event();
        // SAFETY: `serve` bound the context. `self` holds the kernel, the handler, the queues and,
        // through `shared`, the rings; `run` frees none of them before the stream has settled.
        unsafe {
            self.kernel.launch(is_last)?;
            result::event::record(event, self.kernel.stream.cu_stream()).during("cuEventRecord")?;
        }
        self.launched += 1;
        Ok(())
    }

    fn await_oldest(&mut self) -> Result<()> {
        let event = self.events[self.returned % LAUNCHES_QUEUED].cu_event();
        self.returned += 1;
        // SAFETY: we own the event.
        unsafe { result::event::synchronize(event) }.during("cuEventSynchronize")
    }

    fn await_all(&mut self) -> Result<()> {
        (self.returned..self.launched).try_for_each(|_| self.await_oldest())
    }
}
