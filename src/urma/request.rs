//! Requests for a send queue, and their translation into C.

use std::slice;

use super::error::at_most;
use super::{
    Access, Buffer, Buffers, Context, Error, Operation, RemoteJetty, RemoteSegment, Result,
    SegmentRange,
};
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
            #[inline]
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
    #[inline]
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

/// A SEND, WRITE or READ, to be posted.
#[derive(Debug)]
#[must_use = "it does nothing until it is posted"]
pub struct Request<'a> {
    pub(super) operation: Operation,
    pub(super) target: &'a RemoteJetty,
    pub(super) payload: Payload<'a>,
    pub(super) remote: Option<(&'a RemoteSegment, usize)>,
    pub(super) tag: u64,
    pub(super) signalled: bool,
    immediate: Option<u64>,
    order: Order,
}

impl<'a> Request<'a> {
    /// Sends `payload` into a receive that `target` has posted. It waits there for one.
    #[inline]
    pub fn send(target: &'a RemoteJetty, payload: impl Into<Payload<'a>>) -> Self {
        Self {
            operation: Operation::Send,
            target,
            payload: payload.into(),
            remote: None,
            tag: 0,
            signalled: true,
            immediate: None,
            order: Order::default(),
        }
    }

    /// Writes `from` at `offset` in `to`, a segment in the context of `target`.
    #[inline]
    pub fn write(
        target: &'a RemoteJetty,
        from: impl Into<Payload<'a>>,
        to: &'a RemoteSegment,
        offset: usize,
    ) -> Self {
        Self { operation: Operation::Write, remote: Some((to, offset)), ..Self::send(target, from) }
    }

    /// Fills `into` from `offset` in `from`, a segment in the context of `target`.
    #[inline]
    pub fn read(
        target: &'a RemoteJetty,
        into: impl Into<Payload<'a>>,
        from: &'a RemoteSegment,
        offset: usize,
    ) -> Self {
        Self { operation: Operation::Read, ..Self::write(target, into, from, offset) }
    }

    /// Sets the number that its completion carries.
    #[inline]
    pub fn tag(mut self, tag: u64) -> Self {
        self.tag = tag;
        self
    }

    /// Adds 64 bits for the receiver's completion. A WRITE then uses up one of its receives.
    #[inline]
    pub fn immediate(mut self, value: u64) -> Self {
        self.immediate = Some(value);
        self
    }

    /// Asks for a completion only if it fails. Otherwise its buffers return to their pool, and its
    /// handles are let go, once a later request of the queue has completed.
    #[inline]
    pub fn unsignalled(mut self) -> Self {
        self.signalled = false;
        self
    }

    /// Sets when its bytes may land.
    #[inline]
    pub fn order(mut self, order: Order) -> Self {
        self.order = order;
        self
    }

    /// Takes its buffers back.
    #[inline]
    pub fn into_buffers(self) -> Buffers {
        match self.payload {
            Payload::Buffers(buffers) => buffers,
            _ => Buffers::None,
        }
    }

    #[inline]
    pub(super) fn ranges(&self) -> &[SegmentRange<'a>] {
        match &self.payload {
            Payload::Range(range) => slice::from_ref(range),
            Payload::Ranges(ranges) => ranges,
            _ => &[],
        }
    }

    /// Checks it, and fills `wr`, but for its number and link. `sges` takes the remote
    /// entry and then the local ones. Returns the length.
    #[inline(always)]
    pub(super) fn translate(
        &self,
        context: &Context,
        max_inline: usize,
        signal: bool,
        wr: &mut urma_jfs_wr_t,
        sges: &mut [urma_sge_t],
    ) -> Result<usize> {
        let (remote_sge, local_sges) = sges.split_at_mut(1);
        let (count, len) = self.translate_payload(context, max_inline, local_sges)?;
        let limits = context.limits();
        let (opcode, what, limit) = match (self.operation, self.immediate.is_some()) {
            (Operation::Send, false) => (urma_opcode::URMA_OPC_SEND, SEND, limits.max_send),
            (Operation::Send, true) => (urma_opcode::URMA_OPC_SEND_IMM, SEND, limits.max_send),
            (Operation::Write, false) => (urma_opcode::URMA_OPC_WRITE, WRITE, limits.max_write),
            (Operation::Write, true) => (urma_opcode::URMA_OPC_WRITE_IMM, WRITE, limits.max_write),
            (_, false) => (urma_opcode::URMA_OPC_READ, READ, limits.max_read),
            (_, true) => return Err(Error::Invalid("a READ cannot carry an immediate")),
        };
        at_most(what, len, limit)?;
        if opcode == urma_opcode::URMA_OPC_READ {
            at_most("the number of pieces of a READ", count, udma::MAX_READ_SGE)?;
        } else if opcode == urma_opcode::URMA_OPC_WRITE_IMM {
            at_most("the number of pieces with an immediate", count, udma::MAX_WRITE_IMM_SGE)?;
            let inline = if matches!(self.payload, Payload::Inline(_)) { len } else { 0 };
            at_most(
                "the length of inline data with an immediate",
                inline,
                udma::MAX_WRITE_IMM_INLINE,
            )?;
        }
        same_context(context, &self.target.0.context)?;
        let inline = if matches!(self.payload, Payload::Inline(_)) { wr_flag::INLINE } else { 0 };
        wr.opcode = opcode;
        wr.flag.value = inline
            | if signal { wr_flag::SIGNALLED } else { 0 }
            | match self.order {
                Order::Any => urma_place_order::URMA_NO_ORDER.0,
                Order::Relaxed => urma_place_order::URMA_RELAX_ORDER.0,
                Order::Strong => urma_place_order::URMA_STRONG_ORDER.0 | wr_flag::COMPLETION_ORDER,
            };
        wr.tjetty = self.target.as_raw();
        let local = urma_sg_t { sge: local_sges.as_mut_ptr(), num_sge: count as u32 };
        let immediate = self.immediate.unwrap_or(0);
        let Some((segment, offset)) = self.remote else {
            wr.__bindgen_anon_1.send =
                urma_send_wr_t { src: local, imm_data: immediate, ..Default::default() };
            return Ok(len);
        };
        same_context(context, &segment.0.context)?;
        at_most(
            "the end of a range in a remote segment",
            offset.saturating_add(len),
            segment.size(),
        )?;
        remote_sge[0] = segment.sge(offset, len);
        let remote = urma_sg_t { sge: remote_sge.as_mut_ptr(), num_sge: 1 };
        let (src, dst) =
            if self.operation == Operation::Read { (remote, local) } else { (local, remote) };
        wr.__bindgen_anon_1.rw = urma_rw_wr_t { src, dst, target_hint: 0, notify_data: immediate };
        Ok(len)
    }

    /// Returns the number of entries and of bytes.
    #[inline(always)]
    fn translate_payload(
        &self,
        context: &Context,
        max_inline: usize,
        sges: &mut [urma_sge_t],
    ) -> Result<(usize, usize)> {
        let stores = self.operation == Operation::Read;
        match &self.payload {
            Payload::Inline(_) if stores => Err(Error::Invalid("a READ cannot be inline")),
            Payload::Inline(bytes) => {
                at_most("the length of inline data", bytes.len(), max_inline)?;
                let (addr, len) = (bytes.as_ptr().expose_provenance() as u64, bytes.len() as u32);
                sges[0] = urma_sge_t { addr, len, ..Default::default() };
                Ok((1, bytes.len()))
            }
            Payload::Buffers(buffers) => {
                Ok((buffers.len(), translate_buffers(context, buffers, Buffer::used, sges)?))
            }
            Payload::Range(_) | Payload::Ranges(_) => {
                let (ranges, mut total) = (self.ranges(), 0);
                at_most(PIECES, ranges.len(), sges.len())?;
                for (&SegmentRange { segment, offset, len }, sge) in ranges.iter().zip(sges) {
                    same_context(context, &segment.0.context)?;
                    if stores && segment.0.access == Access::Read {
                        return Err(Error::Invalid("a READ cannot store into a read-only segment"));
                    }
                    *sge = segment.sge(segment.0.extent.locate(offset, len)?, len);
                    total += len;
                }
                Ok((ranges.len(), total))
            }
        }
    }
}

const SEND: &str = "the length of a SEND";
const WRITE: &str = "the length of a WRITE";
const READ: &str = "the length of a READ";
const PIECES: &str = "the number of pieces";

/// Fills `sges` with the first `len_of` bytes of each buffer, and returns their sum.
#[inline(always)]
pub(super) fn translate_buffers(
    context: &Context,
    buffers: &[Buffer],
    len_of: impl Fn(&Buffer) -> usize,
    sges: &mut [urma_sge_t],
) -> Result<usize> {
    at_most(PIECES, buffers.len(), sges.len())?;
    let mut total = 0;
    for (buffer, sge) in buffers.iter().zip(sges) {
        same_context(context, buffer.context())?;
        *sge = buffer.sge(len_of(buffer));
        total += len_of(buffer);
    }
    Ok(total)
}

#[inline(always)]
pub(super) fn same_context(queue: &Context, other: &Context) -> Result<()> {
    if queue == other {
        return Ok(());
    }
    Err(Error::Invalid("a buffer, segment or target belongs to another context than the queue"))
}
