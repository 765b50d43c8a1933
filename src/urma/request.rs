//! Requests for a send queue.

use super::{Buffer, Buffers, Operation, RemoteJetty, RemoteSegment, SegmentRange};
use crate::sys::urma::*;

/// The local end of a request.
#[derive(Debug)]
pub enum Payload<'a> {
    /// A few bytes, copied during the post. Not for a READ.
    Inline(&'a [u8]),
    /// Buffers, each at its length, which the queue owns until the request completes.
    Buffers(Buffers),
    /// Part of a segment, which other requests may name too.
    Range(SegmentRange<'a>),
    /// Parts of segments, in order.
    Ranges(&'a [SegmentRange<'a>]),
}

macro_rules! payload_from {
    ($([$($generic:tt)*] $from:ty => $variant:ident;)*) => {$(
        impl<'a, $($generic)*> From<$from> for Payload<'a> {
            #[inline(always)]
            fn from(value: $from) -> Self {
                Self::$variant(From::from(value))
            }
        }
    )*};
}

payload_from! {
    [] &'a [u8] => Inline;
    [] Buffer => Buffers;
    [] Vec<Buffer> => Buffers;
    [] Buffers => Buffers;
    [] SegmentRange<'a> => Range;
    [] &'a [SegmentRange<'a>] => Ranges;
}

impl<'a, const N: usize> From<&'a [u8; N]> for Payload<'a> {
    #[inline(always)]
    fn from(bytes: &'a [u8; N]) -> Self {
        Self::Inline(bytes)
    }
}

/// When a request's bytes may land, among those of its queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    /// At any time.
    Any,
    /// At any time before a later `Strong` request.
    #[default]
    Relaxed,
    /// After all earlier `Relaxed` and `Strong` requests.
    Strong,
}

/// The types that remote atomics work on: `u32` and `u64`.
pub trait Word: Into<u64> + sealed::Sealed {}

mod sealed {
    pub trait Sealed {}
    impl Sealed for u32 {}
    impl Sealed for u64 {}
}

impl Word for u32 {}
impl Word for u64 {}

/// What is added; or what is expected, and what replaces it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Operands {
    pub first: u64,
    pub second: u64,
    pub width: u8,
}

/// A [`Payload`] without its buffers.
#[derive(Clone, Copy, Debug)]
pub(super) enum Local<'a> {
    Inline(&'a [u8]),
    Buffers,
    Range(SegmentRange<'a>),
    Ranges(&'a [SegmentRange<'a>]),
}

/// A request without its buffers. Having no destructor, it can live in registers.
#[derive(Clone, Copy, Debug)]
pub(super) struct Work<'a> {
    pub operation: Operation,
    pub target: &'a RemoteJetty,
    pub local: Local<'a>,
    pub remote: Option<(&'a RemoteSegment, usize)>,
    pub tag: u64,
    pub signalled: bool,
    pub immediate: Option<u64>,
    pub operands: Operands,
    order: Order,
    extra_flags: u32,
}

impl<'a> Work<'a> {
    #[inline(always)]
    pub fn new(
        operation: Operation,
        target: &'a RemoteJetty,
        local: Local<'a>,
        remote: Option<(&'a RemoteSegment, usize)>,
    ) -> Self {
        Self {
            operation,
            target,
            local,
            remote,
            tag: 0,
            signalled: true,
            immediate: None,
            operands: Operands { first: 0, second: 0, width: 0 },
            order: Order::Relaxed,
            extra_flags: 0,
        }
    }

    /// All but the one that asks for a completion.
    #[inline(always)]
    pub fn flags(&self) -> u32 {
        let is_inline = matches!(self.local, Local::Inline(_)) && !self.operation.is_atomic();
        let order = match self.order {
            Order::Any => urma_place_order::URMA_NO_ORDER.0,
            Order::Relaxed => urma_place_order::URMA_RELAX_ORDER.0,
            Order::Strong => urma_place_order::URMA_STRONG_ORDER.0 | wr_flag::COMPLETION_ORDER,
        };
        self.extra_flags | order | if is_inline { wr_flag::INLINE } else { 0 }
    }
}

/// A SEND, WRITE, READ or atomic, to be posted.
#[derive(Debug)]
#[must_use = "it does nothing until it is posted"]
pub struct Request<'a> {
    pub(super) work: Work<'a>,
    pub(super) buffers: Buffers,
}

impl<'a> Request<'a> {
    #[inline(always)]
    fn new(
        operation: Operation,
        target: &'a RemoteJetty,
        payload: Payload<'a>,
        remote: Option<(&'a RemoteSegment, usize)>,
    ) -> Self {
        let (local, buffers) = match payload {
            Payload::Inline(bytes) => (Local::Inline(bytes), Buffers::None),
            Payload::Buffers(buffers) => (Local::Buffers, buffers),
            Payload::Range(range) => (Local::Range(range), Buffers::None),
            Payload::Ranges(ranges) => (Local::Ranges(ranges), Buffers::None),
        };
        Self { work: Work::new(operation, target, local, remote), buffers }
    }

    #[inline(always)]
    fn atomic<W: Word>(
        operation: Operation,
        target: &'a RemoteJetty,
        word: (&'a RemoteSegment, usize),
        [first, second]: [u64; 2],
    ) -> Self {
        let operands = Operands { first, second, width: size_of::<W>() as u8 };
        let work =
            Work { operands, ..Work::new(operation, target, Local::Inline(&[]), Some(word)) };
        Self { work, buffers: Buffers::None }
    }

    /// Sends `payload` into a receive that `target` has posted. It waits there for one.
    #[inline(always)]
    pub fn send(target: &'a RemoteJetty, payload: impl Into<Payload<'a>>) -> Self {
        Self::new(Operation::Send, target, payload.into(), None)
    }

    /// Writes `from` at `offset` in `to`, a segment in the context of `target`.
    #[inline(always)]
    pub fn write(
        target: &'a RemoteJetty,
        from: impl Into<Payload<'a>>,
        to: &'a RemoteSegment,
        offset: usize,
    ) -> Self {
        Self::new(Operation::Write, target, from.into(), Some((to, offset)))
    }

    /// Fills `into` from `offset` in `from`, a segment in the context of `target`.
    #[inline(always)]
    pub fn read(
        target: &'a RemoteJetty,
        into: impl Into<Payload<'a>>,
        from: &'a RemoteSegment,
        offset: usize,
    ) -> Self {
        Self::new(Operation::Read, target, into.into(), Some((from, offset)))
    }

    /// Makes the aligned word at `offset` in `segment` `new`, if it holds `expected`. It did if the
    /// completion's [`previous`](super::Completion::previous) is `expected`. The segment needs
    /// [`Access::Atomic`](super::Access::Atomic).
    #[inline(always)]
    pub fn compare_swap<W: Word>(
        target: &'a RemoteJetty,
        segment: &'a RemoteSegment,
        offset: usize,
        expected: W,
        new: W,
    ) -> Self {
        Self::atomic::<W>(
            Operation::CompareSwap,
            target,
            (segment, offset),
            [expected.into(), new.into()],
        )
    }

    /// Adds to the aligned word at `offset` in `segment`, wrapping. The completion has its
    /// [`previous`](super::Completion::previous) value. The segment needs
    /// [`Access::Atomic`](super::Access::Atomic).
    #[inline(always)]
    pub fn fetch_add<W: Word>(
        target: &'a RemoteJetty,
        segment: &'a RemoteSegment,
        offset: usize,
        addend: W,
    ) -> Self {
        Self::atomic::<W>(Operation::FetchAdd, target, (segment, offset), [addend.into(), 0])
    }

    /// Sets the number that its completion carries.
    #[inline(always)]
    pub fn tag(mut self, tag: u64) -> Self {
        self.work.tag = tag;
        self
    }

    /// Adds 64 bits for the receiver's completion. A WRITE then uses up one of its receives.
    #[inline(always)]
    pub fn immediate(mut self, value: u64) -> Self {
        self.work.immediate = Some(value);
        self
    }

    /// Asks for a completion only if it fails. Otherwise its buffers return to their pool, and its
    /// handles are let go, once a later request of the queue has completed.
    #[inline(always)]
    pub fn unsignalled(mut self) -> Self {
        self.work.signalled = false;
        self
    }

    /// Sets when its bytes may land.
    #[inline(always)]
    pub fn order(mut self, order: Order) -> Self {
        self.work.order = order;
        self
    }

    /// Has it start only when the queue's earlier READs and atomics have completed.
    #[inline(always)]
    pub fn fenced(mut self) -> Self {
        self.work.extra_flags |= wr_flag::FENCE;
        self
    }

    /// Has the receiver see its completion after those of the queue's earlier messages, which
    /// [`Order::Strong`] implies.
    #[inline(always)]
    pub fn reported_in_order(mut self) -> Self {
        self.work.extra_flags |= wr_flag::COMPLETION_ORDER;
        self
    }

    /// Takes its buffers back.
    #[inline(always)]
    pub fn into_buffers(self) -> Buffers {
        self.buffers
    }
}
