//! A lock that costs its owner two plain stores, and any other thread a `membarrier`.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use rustix::thread::{MembarrierCommand, membarrier};

use super::lock;

static REGISTERED: LazyLock<rustix::io::Result<()>> =
    LazyLock::new(|| membarrier(MembarrierCommand::RegisterPrivateExpedited));

/// Must succeed before [`heavy_barrier`]. It takes tens of milliseconds once threads exist.
pub(crate) fn prepare_barriers() -> std::io::Result<()> {
    REGISTERED.map_err(|error| {
        let error = std::io::Error::from(error);
        std::io::Error::new(error.kind(), format!("the kernel refuses membarrier(2): {error}"))
    })
}

/// Acts as a full fence towards a thread that calls [`heavy_barrier`], and costs nothing.
#[inline(always)]
pub(crate) fn light_barrier() {
    compiler_fence(SeqCst);
}

/// Runs a full fence on every thread of this process.
pub(crate) fn heavy_barrier() {
    // Once registered, it fails only while the kernel is out of memory.
    while let Err(error) = membarrier(MembarrierCommand::PrivateExpedited) {
        assert_eq!(error, rustix::io::Errno::NOMEM, "membarrier is not registered");
        std::thread::yield_now();
    }
}

/// Guards state that one owner uses for every message, and a helper thread now and then.
#[repr(align(128))]
pub(crate) struct BiasedLock<T> {
    owner_inside: AtomicBool,
    /// While set, the owner takes the mutex as well.
    contended: AtomicBool,
    biased: bool,
    mutex: Mutex<()>,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached by one thread at a time.
unsafe impl<T: Send> Sync for BiasedLock<T> {}

/// Clears a flag on return and on panic.
struct Clear<'a>(&'a AtomicBool);

impl Drop for Clear<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}

impl<T> BiasedLock<T> {
    /// If not `biased`, it is a plain mutex, and any number of threads may act as the owner.
    pub fn new(value: T, biased: bool) -> Self {
        Self {
            owner_inside: AtomicBool::new(false),
            contended: AtomicBool::new(!biased),
            biased,
            mutex: Mutex::new(()),
            value: UnsafeCell::new(value),
        }
    }

    /// A lock whose owner is enforced by the type system.
    pub fn owned(value: T) -> Owner<T> {
        Owner(Arc::new(Self::new(value, true)))
    }

    /// Locks as the owner.
    ///
    /// # Safety
    /// On a biased lock, no two calls of this method may overlap.
    #[inline(always)]
    pub unsafe fn as_owner<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: the caller vouches for it.
        match unsafe { self.try_as_owner(action) } {
            Ok(result) => result,
            Err(action) => self.behind_helper(action),
        }
    }

    /// Like [`as_owner`](Self::as_owner), but gives `action` back if that would take the mutex.
    ///
    /// # Safety
    /// As for `as_owner`.
    #[inline(always)]
    pub unsafe fn try_as_owner<R, F: FnOnce(&mut T) -> R>(&self, action: F) -> Result<R, F> {
        self.owner_inside.store(true, Relaxed);
        let _inside = Clear(&self.owner_inside);
        light_barrier();
        if self.contended.load(Acquire) {
            return Err(action);
        }
        // SAFETY: a helper will see `owner_inside`, and wait.
        Ok(action(unsafe { &mut *self.value.get() }))
    }

    #[inline(never)]
    #[cold]
    fn behind_helper<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        let _mutex = lock(&self.mutex);
        // SAFETY: helpers need the mutex, and so do other owners if there can be any.
        action(unsafe { &mut *self.value.get() })
    }

    /// Locks from any thread. It takes microseconds.
    pub fn as_helper<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        let _mutex = lock(&self.mutex);
        let _contended = self.biased.then(|| {
            self.contended.store(true, Relaxed);
            heavy_barrier();
            let since = Instant::now();
            while self.owner_inside.load(Acquire) {
                // This thread may have taken the owner's core, and a yield would come straight back.
                if since.elapsed() > Duration::from_micros(2) {
                    std::thread::sleep(Duration::from_micros(20));
                }
            }
            Clear(&self.contended)
        });
        // SAFETY: we hold the mutex; the owner is outside, and needs the mutex to come in.
        action(unsafe { &mut *self.value.get() })
    }
}

/// The one owner of a [`BiasedLock`].
pub(crate) struct Owner<T>(Arc<BiasedLock<T>>);

impl<T> Owner<T> {
    #[inline(always)]
    pub fn with<R>(&mut self, action: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: there is one `Owner`, and it is borrowed exclusively.
        unsafe { self.0.as_owner(action) }
    }

    /// `None`, without calling `action`, while a helper has the lock.
    #[inline(always)]
    pub fn try_with<R>(&mut self, action: impl FnOnce(&mut T) -> R) -> Option<R> {
        // SAFETY: as in `with`.
        unsafe { self.0.try_as_owner(action) }.ok()
    }

    pub fn share(&self) -> Arc<BiasedLock<T>> {
        self.0.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_update_is_lost() {
        prepare_barriers().unwrap();
        let mut owner = BiasedLock::owned(0u64);
        let shared = owner.share();
        let add = |count: &mut u64| *count = std::hint::black_box(*count) + 1;
        let helper = std::thread::spawn(move || (0..5_000).for_each(|_| shared.as_helper(add)));
        let mut own = 0;
        while !helper.is_finished() {
            owner.with(add);
            own += 1;
        }
        helper.join().unwrap();
        assert_eq!(owner.with(|count| *count), own + 5_000);
    }
}
