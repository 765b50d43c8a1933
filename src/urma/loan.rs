//! Keeps a handle alive for the requests that name it, without a reference count per request.
//!
//! A queue stamps its loan of a handle with the number of each request that names it. Whoever drops
//! the handle compares that with how far the queue has got, and if need be leaves it to the queue.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, mem};

use foldhash::HashMap;

use super::handle::Handle;
use super::{Error, Result};
use crate::sync::{heavy_barrier, light_barrier, lock, prepare_barriers};

/// How far a queue has got, and the handles that only it still needs.
pub(super) struct Progress {
    retired: AtomicU64,
    /// The least number among `orphans`.
    first_due: AtomicU64,
    /// Each with the last request that names it.
    orphans: Mutex<Vec<(u64, Arc<dyn Send + Sync>)>>,
}

impl Progress {
    /// The device is done with every request, for good.
    pub const ENDED: u64 = u64::MAX;

    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            retired: 0.into(),
            first_due: Self::ENDED.into(),
            orphans: Mutex::default(),
        })
    }

    #[inline(always)]
    pub fn advance(&self, retired: u64) {
        self.retired.store(retired, Release);
        light_barrier();
        if self.first_due.load(Relaxed) <= retired {
            self.release_due();
        }
    }

    fn adopt(&self, until: u64, handle: Arc<dyn Send + Sync>) {
        let mut orphans = lock(&self.orphans);
        orphans.push((until, handle));
        self.first_due.fetch_min(until, Relaxed);
        drop(orphans);
        // Without the barrier, a race only puts the release off to the queue's next completion.
        if prepare_barriers().is_ok() {
            heavy_barrier();
        }
        if until <= self.retired.load(Acquire) {
            self.release_due();
        }
    }

    #[cold]
    fn release_due(&self) {
        let mut orphans = lock(&self.orphans);
        let retired = self.retired.load(Acquire);
        let due: Vec<_> = orphans.extract_if(.., |orphan| orphan.0 <= retired).collect();
        let next = orphans.iter().map(|orphan| orphan.0).min();
        self.first_due.store(next.unwrap_or(Self::ENDED), Relaxed);
        // Unregistering can take a second.
        drop(orphans);
        drop(due);
    }
}

pub(super) struct Loan {
    until: AtomicU64,
    progress: Arc<Progress>,
}

impl Loan {
    /// Keeps its handle until request `number` is retired.
    #[inline(always)]
    pub fn stamp(&self, number: u64) {
        self.until.store(number, Relaxed);
    }
}

/// A [`Handle`] that requests may name.
pub(super) struct Lent<T: 'static, P: Send + Sync + 'static> {
    /// Unlike the address, never reused.
    serial: u64,
    address: usize,
    handle: Option<Handle<T, P>>,
    loans: Mutex<Vec<Arc<Loan>>>,
}

impl<T, P: Send + Sync> Lent<T, P> {
    pub fn new(handle: Handle<T, P>) -> Self {
        static SERIALS: AtomicU64 = AtomicU64::new(1);
        let (serial, address) =
            (SERIALS.fetch_add(1, Relaxed), handle.as_ptr().expose_provenance());
        Self { serial, address, handle: Some(handle), loans: Mutex::default() }
    }

    #[inline(always)]
    pub fn as_ptr(&self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.address)
    }

    /// Destroys the object, or else leaves that to the queues whose requests name it.
    pub fn close(&mut self) -> Result<()> {
        let Some(mut handle) = self.handle.take() else { return Ok(()) };
        let mut loans = mem::take(self.loans.get_mut().unwrap_or_else(PoisonError::into_inner));
        // The stamps are visible, since every other holder of `self` has let go of it.
        loans.retain(|loan| loan.until.load(Relaxed) > loan.progress.retired.load(Acquire));
        if loans.is_empty() || handle.is_inherited() {
            return handle.close();
        }
        let handle = Arc::new(handle);
        loans.iter().for_each(|loan| loan.progress.adopt(loan.until.load(Relaxed), handle.clone()));
        Err(Error::InUse)
    }

    fn lend(&self, progress: &Arc<Progress>) -> Arc<Loan> {
        let loan = Arc::new(Loan { until: 0.into(), progress: progress.clone() });
        let mut loans = lock(&self.loans);
        if loans.len() == loans.capacity() {
            loans.retain(|loan| loan.progress.retired.load(Acquire) != Progress::ENDED);
        }
        loans.push(loan.clone());
        loan
    }
}

impl<T, P: Send + Sync> Drop for Lent<T, P> {
    fn drop(&mut self) {
        // A failure is logged.
        let _ = self.close();
    }
}

impl<T, P: Send + Sync> fmt::Debug for Lent<T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_ptr().fmt(f)
    }
}

/// One queue's loans of one kind of handle, of which one is selected.
pub(super) struct Loans {
    /// The selected handle's serial, or 0.
    serial: u64,
    /// Into `by_serial`, which never drops the selected loan.
    selected: NonNull<Loan>,
    by_serial: HashMap<u64, Arc<Loan>>,
    prune_at: usize,
    progress: Arc<Progress>,
}

// SAFETY: the pointer is into a value that `self` owns, and that is `Sync`.
unsafe impl Send for Loans {}

impl Loans {
    pub fn new(progress: &Arc<Progress>) -> Self {
        let of_nothing = Arc::new(Loan { until: 0.into(), progress: progress.clone() });
        let selected = NonNull::from(&*of_nothing);
        let by_serial = [(0, of_nothing)].into_iter().collect();
        Self { serial: 0, selected, by_serial, prune_at: 0, progress: progress.clone() }
    }

    #[inline(always)]
    pub fn is_selected<T, P: Send + Sync>(&self, handle: &Lent<T, P>) -> bool {
        self.serial == handle.serial
    }

    pub fn select<T, P: Send + Sync>(&mut self, handle: &Lent<T, P>) {
        let loan =
            self.by_serial.entry(handle.serial).or_insert_with(|| handle.lend(&self.progress));
        (self.serial, self.selected) = (handle.serial, NonNull::from(&**loan));
        if self.by_serial.len() > self.prune_at {
            self.by_serial
                .retain(|&serial, loan| serial == self.serial || Arc::strong_count(loan) > 1);
            self.prune_at = 2 * self.by_serial.len() + 16;
        }
    }

    /// Has the next request's handle checked again.
    pub fn deselect(&mut self) {
        self.serial = 0;
    }

    #[inline(always)]
    pub fn selected(&self) -> &Loan {
        // SAFETY: `by_serial` keeps the loan.
        unsafe { self.selected.as_ref() }
    }
}
