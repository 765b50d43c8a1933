//! Waiting for completions.

use std::future::poll_fn;
use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_core::Stream;

use super::aside::{Aside, Job};
use super::budget::charge;
use super::watcher::{Need, Watcher};
use crate::Pollable;
use crate::urma::{Completion, Error, Jetty, Jfr, Jfs, Result, Shared, SharedJfr};

mod sealed {
    use super::{Completion, Result};

    pub trait Sealed {
        fn poll_completion(&mut self) -> Result<Option<Completion>>;
        fn close_queue(self) -> Result<()>;
    }
}

/// A [`Jetty`], [`Jfs`], [`Jfr`] or [`SharedJfr`].
pub trait CompletionQueue: sealed::Sealed + Pollable + Send + Unpin + 'static {}

macro_rules! completion_queues {
    ($($queue:ty: $poll:ident),*) => {$(
        impl CompletionQueue for $queue {}

        impl sealed::Sealed for $queue {
            #[inline]
            fn poll_completion(&mut self) -> Result<Option<Completion>> {
                self.$poll()
            }

            fn close_queue(self) -> Result<()> {
                self.close()
            }
        }
    )*};
}

completion_queues!(Jetty: poll, Jetty<Shared>: poll_send, Jfs: poll, Jfr: poll, SharedJfr: poll);

/// A queue whose completions are awaited, or read as a [`Stream`] that never ends. It dereferences
/// to the queue for posting, which never waits.
///
/// Buffers belong to the queue from their post to their completion, whatever becomes of a future.
#[derive(Debug)]
pub struct Completions<Q: CompletionQueue = Jetty> {
    watcher: Watcher,
    queue: Aside<Q>,
}

impl<Q: CompletionQueue> Completions<Q> {
    /// Takes over a queue. It panics outside a runtime.
    pub fn new(mut queue: Q) -> Result<Self> {
        Ok(Self { watcher: Watcher::new::<Error>(&mut queue)?, queue: Aside::new(queue) })
    }

    /// The next completion.
    pub async fn wait(&mut self) -> Result<Completion> {
        poll_fn(|cx| self.poll_any(cx)).await
    }

    #[inline]
    fn poll_any(&mut self, cx: &mut Context<'_>) -> Poll<Result<Completion>> {
        self.watcher.poll(cx, &mut *self.queue, Need::Particular, Q::poll_completion).map(charged)
    }

    /// Like dropping it, but waits until the queue is gone, and reports a failure.
    pub async fn close(self) -> Result<()> {
        let queue = self.queue;
        Job::start(move || queue.into_inner().close_queue()).await
    }

    /// The queue.
    pub fn into_inner(self) -> Q {
        self.queue.into_inner()
    }

    async fn wait_on_one_side(
        &mut self,
        arm: fn(&mut Q) -> Result<()>,
        poll: impl Fn(&mut Q) -> Result<Option<Completion>>,
    ) -> Result<Completion> {
        let Self { watcher, queue } = self;
        charged(
            poll_fn(|cx| watcher.poll_with(cx, &mut **queue, Need::Particular, arm, &poll)).await,
        )
    }
}

/// The software device copies within posts and polls.
#[inline]
fn charged(completion: Result<Completion>) -> Result<Completion> {
    completion.inspect(|it| charge(it.len))
}

impl Completions<Jetty> {
    /// The next completion of a request.
    pub async fn wait_send(&mut self) -> Result<Completion> {
        self.wait_on_one_side(Jetty::arm_send, Jetty::poll_send).await
    }

    /// The next completion of a receive.
    pub async fn wait_recv(&mut self) -> Result<Completion> {
        self.wait_on_one_side(Jetty::arm_recv, Jetty::poll_recv).await
    }
}

impl Completions<Jetty<Shared>> {
    /// The next completion of a request, which is the only kind that it has.
    pub async fn wait_send(&mut self) -> Result<Completion> {
        self.wait().await
    }
}

impl<Q: CompletionQueue> Stream for Completions<Q> {
    type Item = Result<Completion>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().poll_any(cx).map(Some)
    }
}

impl<Q: CompletionQueue> Deref for Completions<Q> {
    type Target = Q;

    #[inline]
    fn deref(&self) -> &Q {
        &self.queue
    }
}

impl<Q: CompletionQueue> DerefMut for Completions<Q> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Q {
        &mut self.queue
    }
}
