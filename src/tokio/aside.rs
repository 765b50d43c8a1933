//! What has to block, which is connecting and closing, on the runtime's threads for that.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::{JoinHandle, spawn_blocking};

use super::watcher::Failure;
use crate::link::{Error, Result};
use crate::sync::Wait;

/// A value whose drop may block, and so happens on another thread. A runtime that shuts down waits
/// for that.
pub(super) struct Aside<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> Aside<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }

    pub fn into_inner(mut self) -> T {
        self.0.take().expect("it is there until the drop")
    }
}

impl<T: Send + 'static> Deref for Aside<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        self.0.as_ref().expect("it is there until the drop")
    }
}

impl<T: Send + 'static> DerefMut for Aside<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().expect("it is there until the drop")
    }
}

impl<T: Send + 'static> Drop for Aside<T> {
    fn drop(&mut self) {
        // On another thread, a handle that a panic drops would close as if all were well.
        if !std::thread::panicking()
            && let Ok(runtime) = Handle::try_current()
            && let Some(value) = self.0.take()
        {
            runtime.spawn_blocking(move || drop(value));
        }
    }
}

impl<T: Send + fmt::Debug + 'static> fmt::Debug for Aside<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

/// A blocking call that is under way. It goes on if this is dropped.
pub(super) struct Job<T: Send + 'static, E>(JoinHandle<Result<Aside<T>, E>>);

impl<T: Send + 'static, E: Failure> Job<T, E> {
    pub fn start(call: impl FnOnce() -> Result<T, E> + Send + 'static) -> Self {
        Self(spawn_blocking(move || call().map(Aside::new)))
    }
}

impl<T: Send + 'static, E: Failure> Future for Job<T, E> {
    type Output = Result<T, E>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Poll::Ready(match ready!(Pin::new(&mut self.0).poll(cx)) {
            Ok(result) => result.map(Aside::into_inner),
            Err(error) => match error.try_into_panic() {
                Ok(panic) => std::panic::resume_unwind(panic),
                Err(cancelled) => Err(E::of(cancelled.into())),
            },
        })
    }
}

/// How long a listener that exists has to answer. It bounds what a runtime's shutdown waits for.
pub(super) const HANDSHAKE: Wait = Wait::For(Duration::from_secs(10));

/// The time between tries to find a listener.
#[derive(Default)]
pub(super) struct Pause(Duration);

impl Pause {
    pub async fn take(&mut self) {
        self.0 = (self.0 * 2).clamp(Duration::from_millis(1), Duration::from_millis(50));
        tokio::time::sleep(self.0).await;
    }
}

/// Dials until somebody listens. No thread waits in between, so dropping the future ends it.
pub(super) async fn until_found<T: Send + 'static>(
    dial: impl FnOnce() -> Result<T> + Clone + Send + 'static,
) -> Result<T> {
    let mut pause = Pause::default();
    loop {
        match Job::start(dial.clone()).await {
            Err(Error::NotFound(_)) => pause.take().await,
            other => return other,
        }
    }
}
