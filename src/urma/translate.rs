//! Checks requests, and turns them into C.
//!
//! All that runs for every request is inlined into the caller, where the kind of request is known
//! and most of it folds away. For that, no reference to a `Work` may reach a real call.

use super::error::at_most;
use super::in_flight::InFlight;
use super::request::{Local, Work};
use super::{
    Access, Buffer, Context, Error, Mode, Operation, PathKind, QueueOptions, RemoteJetty,
    RemoteSegment, Result, Segment, SegmentRange,
};
use crate::sys::urma::*;

const PIECES: &str = "the number of pieces";

/// The kinds of request whose C form can be used again with other addresses.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    Write,
    InlineWrite,
    Read,
}

impl Shape {
    #[inline(always)]
    pub fn of(request: &Work<'_>) -> Option<Self> {
        match (request.operation, request.local, request.immediate) {
            (Operation::Write, Local::Range(_), None) => Some(Self::Write),
            (Operation::Write, Local::Inline(_), None) => Some(Self::InlineWrite),
            (Operation::Read, Local::Range(_), None) => Some(Self::Read),
            _ => None,
        }
    }
}

/// What a send queue accepts.
pub(super) struct Terms {
    pub context: Context,
    mode: Mode,
    path: PathKind,
    /// The C handle of the one target of a queue in [`Mode::Connection`], or 0.
    pub bound: usize,
    max_inline: usize,
    max_send: usize,
    max_write: usize,
    max_read: usize,
}

impl Terms {
    pub fn new(context: &Context, options: &QueueOptions) -> Self {
        let limits = context.limits();
        Self {
            context: context.clone(),
            mode: options.mode,
            path: options.path,
            bound: 0,
            max_inline: options.inline,
            max_send: limits.max_send_over(options.path),
            max_write: limits.max_write,
            max_read: limits.max_read,
        }
    }

    #[inline(always)]
    pub fn longest(&self, operation: Operation) -> usize {
        if operation == Operation::Read { self.max_read } else { self.max_write }
    }

    /// Whether the queue could be bound to `target`, or send to it.
    pub fn suit(&self, target: &RemoteJetty) -> Result<()> {
        same_context(&self.context, &target.0.context)?;
        if target.0.mode != self.mode {
            return Err(Error::Invalid("a queue and its target must be in the same mode"));
        }
        if target.0.kind != self.path {
            return Err(Error::Invalid("the target was imported over another kind of path"));
        }
        Ok(())
    }

    /// Checks and selects the handles that `request` names, unless it was they last time.
    #[inline(always)]
    pub fn admit(&self, request: &Work<'_>, in_flight: &mut InFlight) -> Result<()> {
        if !in_flight.targets.is_selected(&request.target.0.handle) {
            self.admit_target(request.target, in_flight)?;
        }
        if let Some((remote, _)) = request.remote
            && !in_flight.remotes.is_selected(&remote.0.handle)
        {
            self.admit_remote(remote, in_flight)?;
        }
        if let Local::Range(range) = request.local
            && !in_flight.segments.is_selected(&range.segment.0.handle)
        {
            self.admit_segment(range.segment, in_flight)?;
        }
        Ok(())
    }

    #[cold]
    fn admit_target(&self, target: &RemoteJetty, in_flight: &mut InFlight) -> Result<()> {
        self.suit(target)?;
        if self.mode == Mode::Connection && target.as_raw().addr() != self.bound {
            return Err(Error::Invalid("the jetty must first be bound to this target"));
        }
        in_flight.targets.select(&target.0.handle);
        Ok(())
    }

    #[cold]
    fn admit_remote(&self, remote: &RemoteSegment, in_flight: &mut InFlight) -> Result<()> {
        same_context(&self.context, &remote.0.context)?;
        in_flight.remotes.select(&remote.0.handle);
        Ok(())
    }

    #[cold]
    fn admit_segment(&self, segment: &Segment, in_flight: &mut InFlight) -> Result<()> {
        same_context(&self.context, &segment.0.context)?;
        in_flight.segments.select(&segment.0.handle);
        Ok(())
    }

    /// Checks a request, and fills `wr` but for its flags, number and link. Returns the length.
    #[inline(always)]
    pub fn translate(
        &self,
        request: &Work<'_>,
        buffers: &[Buffer],
        number: u64,
        in_flight: &mut InFlight,
        wr: &mut urma_jfs_wr_t,
        (remote_sge, local_sges): (&mut urma_sge_t, &mut [urma_sge_t]),
    ) -> Result<usize> {
        self.admit(request, in_flight)?;
        let (operation, immediate) = (request.operation, request.immediate);
        let (count, len) = if operation.is_atomic() {
            let width = request.operands.width.into();
            at_most("the width of an atomic", width, self.context.limits().max_atomic)?;
            local_sges[0] = in_flight.landing(&self.context, number, width)?;
            (1, width)
        } else {
            self.translate_payload(request, buffers, local_sges)?
        };
        wr.opcode = self.opcode(request, count, len)?;
        wr.tjetty = request.target.as_raw();
        let form = &mut wr.__bindgen_anon_1;
        let local = urma_sg_t { sge: local_sges.as_mut_ptr(), num_sge: count as u32 };
        let Some((segment, offset)) = request.remote else {
            (form.send.src, form.send.target_hint) = (local, 0);
            form.send.imm_data = immediate.unwrap_or(0);
            return Ok(len);
        };
        segment.check_range(offset, len)?;
        fill(remote_sge, segment.sge(offset, len));
        let remote = urma_sg_t { sge: remote_sge, num_sge: 1 };
        if operation.is_atomic() {
            if !remote_sge.addr.is_multiple_of(len as u64) {
                return Err(Error::Invalid(
                    "the address of an atomic must be a multiple of its width",
                ));
            }
            // Fetch-and-add has the same form, and takes its operand from the first value.
            (form.cas.dst, form.cas.src) = (remote.sge, local.sge);
            form.cas.__bindgen_anon_1.cmp_data = request.operands.first;
            form.cas.__bindgen_anon_2.swap_data = request.operands.second;
            return Ok(len);
        }
        (form.rw.src, form.rw.dst) =
            if operation == Operation::Read { (remote, local) } else { (local, remote) };
        if let Some(immediate) = immediate {
            form.rw.notify_data = immediate;
        }
        Ok(len)
    }

    /// For a request that has the [`Shape`] and the handles of the last one: its local and remote
    /// address, and its length. `None` if [`translate`](Self::translate) has to look at it.
    #[inline(always)]
    pub fn repeat(&self, request: &Work<'_>, in_flight: &InFlight) -> Option<(u64, u64, usize)> {
        let (remote, offset) = request.remote?;
        let fits = |offset: usize, len, size: usize| len <= size && offset <= size - len;
        let (local, len) = match request.local {
            Local::Inline(bytes) if bytes.len() <= self.max_inline => {
                (bytes.as_ptr().expose_provenance(), bytes.len())
            }
            Local::Range(SegmentRange { segment, offset, len })
                if in_flight.segments.is_selected(&segment.0.handle)
                    && fits(offset, len, segment.size()) =>
            {
                (segment.0.extent.address + offset, len)
            }
            _ => return None,
        };
        (in_flight.targets.is_selected(&request.target.0.handle)
            && in_flight.remotes.is_selected(&remote.0.handle)
            && len <= self.longest(request.operation)
            && fits(offset, len, remote.size()))
        .then(|| (local as u64, remote.sge(offset, len).addr, len))
    }

    /// Also checks the limits that depend on it.
    #[inline(always)]
    fn opcode(&self, request: &Work<'_>, count: usize, len: usize) -> Result<urma_opcode> {
        const SEND: &str = "the length of a SEND";
        const WRITE: &str = "the length of a WRITE";
        Ok(match (request.operation, request.immediate.is_some()) {
            (Operation::Send, has_immediate) => {
                at_most(SEND, len, self.max_send)?;
                if has_immediate {
                    urma_opcode::URMA_OPC_SEND_IMM
                } else {
                    urma_opcode::URMA_OPC_SEND
                }
            }
            (Operation::Write, false) => {
                at_most(WRITE, len, self.max_write)?;
                urma_opcode::URMA_OPC_WRITE
            }
            (Operation::Write, true) => {
                at_most(WRITE, len, self.max_write)?;
                at_most("the number of pieces with an immediate", count, udma::MAX_WRITE_IMM_SGE)?;
                if matches!(request.local, Local::Inline(_)) {
                    let what = "the length of inline data with an immediate";
                    at_most(what, len, udma::MAX_WRITE_IMM_INLINE)?;
                }
                urma_opcode::URMA_OPC_WRITE_IMM
            }
            (_, true) => return Err(Error::Invalid("only a SEND or WRITE can carry an immediate")),
            (Operation::CompareSwap, false) => urma_opcode::URMA_OPC_CAS,
            (Operation::FetchAdd, false) => urma_opcode::URMA_OPC_FADD,
            (_, false) => {
                at_most("the length of a READ", len, self.max_read)?;
                at_most("the number of pieces of a READ", count, udma::MAX_READ_SGE)?;
                urma_opcode::URMA_OPC_READ
            }
        })
    }

    /// Returns the number of entries and of bytes.
    #[inline(always)]
    fn translate_payload(
        &self,
        request: &Work<'_>,
        buffers: &[Buffer],
        sges: &mut [urma_sge_t],
    ) -> Result<(usize, usize)> {
        let stores = request.operation == Operation::Read;
        match request.local {
            Local::Inline(_) if stores => Err(Error::Invalid("a READ cannot be inline")),
            Local::Inline(bytes) => {
                at_most("the length of inline data", bytes.len(), self.max_inline)?;
                let (addr, len) = (bytes.as_ptr().expose_provenance() as u64, bytes.len());
                fill(&mut sges[0], sge(addr, len, std::ptr::null_mut()));
                Ok((1, bytes.len()))
            }
            Local::Buffers => {
                Ok((buffers.len(), translate_buffers(&self.context, buffers, Buffer::used, sges)?))
            }
            Local::Range(range) => {
                fill(&mut sges[0], translate_range(range, stores)?);
                Ok((1, range.len))
            }
            Local::Ranges(ranges) => {
                at_most(PIECES, ranges.len(), sges.len())?;
                let mut total = 0_usize;
                for (&range, sge) in ranges.iter().zip(sges) {
                    same_context(&self.context, &range.segment.0.context)?;
                    fill(sge, translate_range(range, stores)?);
                    total = total.saturating_add(range.len);
                }
                Ok((ranges.len(), total))
            }
        }
    }
}

/// `Default` would be a call in another crate.
#[inline(always)]
pub(super) fn sge(addr: u64, len: usize, tseg: *mut urma_target_seg_t) -> urma_sge_t {
    urma_sge_t { addr, len: len as u32, tseg, user_tseg: std::ptr::null_mut() }
}

/// Spares the stores of what is always zero.
#[inline(always)]
fn fill(sge: &mut urma_sge_t, with: urma_sge_t) {
    (sge.addr, sge.len, sge.tseg) = (with.addr, with.len, with.tseg);
}

#[inline(always)]
pub(super) fn translate_range(range: SegmentRange<'_>, stores: bool) -> Result<urma_sge_t> {
    let SegmentRange { segment, offset, len } = range;
    if stores && segment.0.access == Access::Read {
        return Err(Error::Invalid("a READ cannot store into a read-only segment"));
    }
    Ok(segment.sge(segment.0.extent.locate(offset, len)?, len))
}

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
        fill(sge, buffer.sge(len_of(buffer)));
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
