//! A send queue that repeats one pair of requests: a WRITE of some bytes, and the strongly ordered
//! WRITE of a word that publishes them.
//!
//! Every store of the sender queues behind the cache miss of the last message, so the requests are
//! built once and only their offsets change.

use std::ops::Range;
use std::ptr::{self, NonNull};

use super::translate::same_context;
use super::{
    Error, Jetty, Jfce, QueueOptions, RemoteJetty, RemoteSegment, Result, Segment, Status,
};
use crate::sys::urma::{wr_flag::*, *};

const WORD_FLAGS: u32 = urma_place_order::URMA_STRONG_ORDER.0 | COMPLETION_ORDER | INLINE;

/// Points into itself.
#[derive(Default)]
struct Chain {
    body: urma_jfs_wr_t,
    flag: urma_jfs_wr_t,
    body_from: urma_sge_t,
    body_to: urma_sge_t,
    word_from: urma_sge_t,
    word_to: urma_sge_t,
    word: u64,
}

/// Copies from a local segment to the same offsets in a remote one. The first failure stops it, so
/// a word never publishes bytes that did not land.
pub(crate) struct Publisher {
    jetty: Jetty,
    chain: NonNull<Chain>,
    local: u64,
    remote: u64,
    size: usize,
}

// SAFETY: the chain is this value's alone, and the jetty keeps what it names.
unsafe impl Send for Publisher {}

impl Publisher {
    /// The caller keeps within `options.send_depth` requests, and within the device's longest WRITE.
    pub fn new(
        jfce: &Jfce,
        mut options: QueueOptions,
        source: &Segment,
        target: &RemoteJetty,
        remote: &RemoteSegment,
    ) -> Result<Self> {
        for other in [&source.0.context, &target.0.context, &remote.0.context] {
            same_context(jfce.context(), other)?;
        }
        (options.inline, options.suspend_on_error) = (8, true);
        let mut jetty = Jetty::with_options(jfce, &options)?;
        jetty.jfs.in_flight.pin(source, target, remote);
        let write = |flags, from, to, next| urma_jfs_wr_t {
            opcode: urma_opcode::URMA_OPC_WRITE,
            flag: urma_jfs_wr_flag_t { value: flags },
            tjetty: target.as_raw(),
            user_ctx: 0,
            __bindgen_anon_1: urma_jfs_wr__bindgen_ty_1 {
                rw: urma_rw_wr_t {
                    src: urma_sg_t { sge: from, num_sge: 1 },
                    dst: urma_sg_t { sge: to, num_sge: 1 },
                    ..Default::default()
                },
            },
            next,
        };
        let chain = Box::into_non_null(Box::<Chain>::default());
        let (body_from, body_to) = (source.sge(source.as_ptr(), 0), remote.sge(0, 0));
        // SAFETY: the chain was just allocated, and does not move.
        unsafe {
            let c = chain.as_ptr();
            let relaxed = urma_place_order::URMA_RELAX_ORDER.0;
            let addr = (&raw mut (*c).word).expose_provenance() as u64;
            *c = Chain {
                body: write(
                    relaxed,
                    &raw mut (*c).body_from,
                    &raw mut (*c).body_to,
                    &raw mut (*c).flag,
                ),
                flag: write(
                    WORD_FLAGS,
                    &raw mut (*c).word_from,
                    &raw mut (*c).word_to,
                    ptr::null_mut(),
                ),
                body_from,
                body_to,
                word_from: urma_sge_t { addr, len: 8, ..Default::default() },
                word_to: remote.sge(0, 8),
                word: 0,
            };
        }
        let size = source.size().min(remote.size()).min(u32::MAX as usize);
        Ok(Self { jetty, chain, local: body_from.addr, remote: body_to.addr, size })
    }

    /// Writes `body` unless it is empty, then `word` at `at`: two requests. With a `receipt`,
    /// [`poll`](Self::poll) reports that number once both have landed.
    #[inline(always)]
    pub fn publish(
        &mut self,
        body: Range<usize>,
        at: usize,
        word: u64,
        receipt: Option<u64>,
    ) -> Result<()> {
        assert!(body.end <= self.size, "a WRITE must stay inside its segments");
        let c = self.chain.as_ptr();
        // SAFETY: the chain is ours. The body is inside the source, and the jetty keeps the handles.
        // The device checks the remote end.
        unsafe {
            ((*c).word, (*c).word_to.addr) = (word, self.remote.wrapping_add(at as u64));
            let mut first = &raw mut (*c).flag;
            if !body.is_empty() {
                let (offset, len) = (body.start as u64, body.len() as u32);
                ((*c).body_from.addr, (*c).body_from.len) = (self.local + offset, len);
                ((*c).body_to.addr, (*c).body_to.len) = (self.remote.wrapping_add(offset), len);
                first = &raw mut (*c).body;
            }
            if let Some(receipt) = receipt {
                ((*c).flag.flag.value, (*c).flag.user_ctx) = (WORD_FLAGS | SIGNALLED, receipt);
            }
            let result = self.jetty.jfs.post_raw(first);
            if receipt.is_some() {
                (*c).flag.flag.value = WORD_FLAGS;
            }
            result.map_err(|(error, _)| error)
        }
    }

    /// Writes `word` at `at` with an immediate, which wakes a receiver that sleeps on its Jfce.
    pub fn notify(&mut self, at: usize, word: u64, receipt: Option<u64>) -> Result<()> {
        // SAFETY: the chain is ours.
        let set = |chain: NonNull<Chain>, opcode| unsafe { (*chain.as_ptr()).flag.opcode = opcode };
        set(self.chain, urma_opcode::URMA_OPC_WRITE_IMM);
        let result = self.publish(0..0, at, word, receipt);
        set(self.chain, urma_opcode::URMA_OPC_WRITE);
        result
    }

    /// The next receipt, if there is one. After an error it is of no further use.
    pub fn poll(&mut self) -> Result<Option<u64>> {
        let jfc = &mut self.jetty.jfs.jfc;
        let Some(record) = jfc.peek()? else { return Ok(None) };
        let (receipt, status) = (record.user_ctx, Status(record.status.0));
        jfc.consume();
        if status == Status::SUCCESS { Ok(Some(receipt)) } else { Err(Error::Failed(status)) }
    }

    /// Has the next receipt or failure raise an event.
    pub fn arm(&mut self) -> Result<()> {
        self.jetty.jfs.arm()
    }

    /// Stops it. True if that is certain: nothing that it started can land any more.
    pub fn stop(mut self) -> bool {
        // A failure is logged.
        let _ = self.jetty.jfs.shut_down();
        self.jetty.jfs.is_deleted()
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        // SAFETY: `new` leaked this box. The device copies requests during the post.
        drop(unsafe { Box::from_non_null(self.chain) });
    }
}
