//! Threads, sockets and locks that the software device and the links both need.

mod biased;
mod reactor;
mod socket;
mod wait;

use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

pub(crate) use biased::{BiasedLock, Owner, heavy_barrier, light_barrier, prepare_barriers};
pub(crate) use reactor::{Next, Reactor, Spawner, TaskHandle};
pub(crate) use socket::{Listener, Received, SOCKET_FLAGS, Socket, accept_each};
pub use wait::Wait;
pub(crate) use wait::{Event, Spinner, sleep_on};

/// Locks without regard to poison, since `Drop` must not panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// [`lock`] without waiting.
pub(crate) fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

/// 32 bits from the kernel's generator.
pub(crate) fn random() -> std::io::Result<u32> {
    let mut bytes = [0; 4];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(u32::from_ne_bytes(bytes))
}
