//! The receive queue, alone or as half of a Jetty.

use std::sync::Arc;
use std::{fmt, mem, ptr};

use super::error::{self, Error, Refused, Result};
use super::handle::Handle;
use super::jfc::{RawJfc, Waitable};
use super::translate::translate_buffers;
use super::{
    Buffer, Buffers, Completion, Context, JettyDescriptor, Jfc, JfcId, Jfce, Operation,
    QueueOptions, Status,
};
use crate::sync::Wait;
use crate::sys::urma::*;

/// The C object, which a Jetty that had to be leaked keeps alive.
pub(super) type RawJfr = Handle<urma_jfr_t, Arc<RawJfc>>;

/// A receive queue that sends nothing.
pub struct Jfr {
    pub(super) raw: Arc<RawJfr>,
    /// The tag and buffers of each posted receive, by its `user_ctx`.
    posted: Vec<Option<(u64, Buffers)>>,
    free_slots: Vec<usize>,
    jfc: Jfc,
    context: Context,
    descriptor: JettyDescriptor,
    sges: Box<[urma_sge_t]>,
    is_shut_down: bool,
}

// SAFETY: the pointers in `sges` mean something only during a post.
unsafe impl Send for Jfr {}

impl Jfr {
    /// A receive queue whose completions go to `jfc`.
    pub fn new(jfc: Jfc, options: &QueueOptions) -> Result<Self> {
        let context = jfc.context().clone();
        options.check_receive(&context, jfc.depth)?;
        let (policy, token) = options.token.resolve()?;
        let mut bits = urma_jfr_flag__bindgen_ty_1::default();
        bits.set_lock_free(1);
        bits.set_token_policy(policy);
        let mut raw_config = urma_jfr_cfg_t {
            depth: options.receive_depth as u32,
            flag: urma_jfr_flag_t { bs: bits },
            trans_mode: options.mode.raw(),
            max_sge: options.receive_pieces as u8,
            min_rnr_timer: options.retry_pause,
            jfc: jfc.as_raw(),
            token_value: token.raw(),
            ..Default::default()
        };
        let api = context.api();
        // SAFETY: the arguments are valid, and the handle keeps the Jfc.
        let raw = unsafe {
            let make = || (api.urma_create_jfr)(context.as_raw(), &mut raw_config);
            let destructor = ("urma_delete_jfr", api.urma_delete_jfr);
            Arc::new(Handle::create("urma_create_jfr", make, destructor, jfc.raw.clone())?)
        };
        // SAFETY: the handle is live.
        let id = unsafe { (*raw.as_ptr()).jfr_id }.into();
        Ok(Self {
            raw,
            posted: (0..options.receive_depth).map(|_| None).collect(),
            free_slots: (0..options.receive_depth).rev().collect(),
            jfc,
            context,
            descriptor: JettyDescriptor::of_jfr(id, options.mode, policy, token),
            sges: vec![Default::default(); options.receive_pieces].into(),
            is_shut_down: false,
        })
    }

    /// Offers the whole capacity of `buffers` for one message. [`Buffers::None`] will do for an
    /// immediate alone.
    #[inline(always)]
    pub fn post(&mut self, tag: u64, buffers: impl Into<Buffers>) -> Result<(), Refused> {
        let buffers = buffers.into();
        match self.post_raw(&buffers) {
            Ok(slot) => {
                self.posted[slot] = Some((tag, buffers));
                Ok(())
            }
            Err(error) => Err(Refused { error, buffers }),
        }
    }

    #[inline]
    fn post_raw(&mut self, buffers: &[Buffer]) -> Result<usize> {
        let slot = *self.free_slots.last().ok_or(Error::Full)?;
        translate_buffers(&self.context, buffers, Buffer::capacity, &mut self.sges)?;
        let src = urma_sg_t { sge: self.sges.as_mut_ptr(), num_sge: buffers.len() as u32 };
        let mut wr = urma_jfr_wr_t { src, user_ctx: slot as u64, next: ptr::null_mut() };
        let post = self.context.api().urma_post_jfr_wr;
        // SAFETY: the handle is live and ours alone, and the caller keeps the buffers in `slot`.
        error::check("urma_post_jfr_wr", unsafe {
            post(self.as_raw(), &mut wr, &mut ptr::null_mut())
        })?;
        self.free_slots.pop();
        Ok(slot)
    }

    /// The next completion, if there is one.
    #[inline(always)]
    pub fn poll(&mut self) -> Result<Option<Completion>> {
        while let Some(&record) = self.jfc.peek()? {
            self.jfc.consume();
            // SAFETY: both unions are plain bits.
            let (flags, immediate) = unsafe { (record.flag.bs, record.__bindgen_anon_1.imm_data) };
            let slot = record.user_ctx as usize;
            let receive = self.posted.get_mut(slot).filter(|_| flags.s_r() != 0);
            let Some((tag, mut buffers)) = receive.and_then(Option::take) else { continue };
            self.free_slots.push(slot);
            let status = Status(record.status.0);
            let arrived = status == Status::SUCCESS;
            let (operation, immediate) = match record.opcode {
                urma_cr_opcode::URMA_CR_OPC_WRITE_WITH_IMM => {
                    (Operation::RemoteWrite, Some(immediate))
                }
                urma_cr_opcode::URMA_CR_OPC_SEND_WITH_IMM => (Operation::Receive, Some(immediate)),
                _ => (Operation::Receive, None),
            };
            let len = if arrived { record.completion_len as usize } else { 0 };
            buffers.mark_received(if operation == Operation::Receive { len } else { 0 });
            let (immediate, source) =
                (immediate.filter(|_| arrived), Some(record.remote_id.into()));
            return Ok(Some(Completion {
                tag,
                operation,
                status,
                len,
                previous: None,
                immediate,
                source,
                destination: Some(record.local_id),
                buffers,
            }));
        }
        Ok(None)
    }

    /// The next completion. It polls for a moment, then sleeps.
    #[inline(always)]
    pub fn wait(&mut self, wait: impl Into<Wait>) -> Result<Completion> {
        // What is there already is not passed through memory.
        Ok(match self.poll()? {
            Some(completion) => completion,
            None => self.next_completion(wait.into())?,
        })
    }

    /// Has the next completion raise an event on the [`Jfce`].
    pub fn arm(&mut self) -> Result<()> {
        self.jfc.arm()
    }

    /// How many more receives can be posted.
    #[inline]
    pub fn room(&self) -> usize {
        self.free_slots.len()
    }

    /// What a peer needs to [import](Context::import_jetty) it.
    pub fn descriptor(&self) -> JettyDescriptor {
        self.descriptor
    }

    /// Asks for one [`Event::ReceivesLow`](super::Event::ReceivesLow) when fewer than this many
    /// receives are left.
    pub fn warn_below(&mut self, receives: usize) -> Result<()> {
        error::at_most("the mark of a receive queue", receives, self.posted.len())?;
        let mask = urma_jfr_attr_mask::JFR_RX_THRESHOLD.0;
        self.modify(urma_jfr_attr_t { mask, rx_threshold: receives as u32, ..Default::default() })
    }

    fn modify(&mut self, mut attr: urma_jfr_attr_t) -> Result<()> {
        // SAFETY: the handle is live and ours alone.
        let status = unsafe { (self.context.api().urma_modify_jfr)(self.as_raw(), &mut attr) };
        error::check("urma_modify_jfr", status)
    }

    /// Call before deleting one of its jetties, which on udma purges that jetty's records.
    pub(super) fn save_completions(&mut self) -> Result<()> {
        self.jfc.gather()
    }

    /// Its completion queue.
    pub fn jfc(&self) -> &Jfc {
        &self.jfc
    }

    /// The C handle, valid while `self` is.
    #[inline]
    pub fn as_raw(&self) -> *mut urma_jfr_t {
        self.raw.as_ptr()
    }

    /// Like dropping it, but reports the first failure.
    pub fn close(mut self) -> Result<()> {
        self.shut_down()
    }

    /// A Jfr has no flush: only deleting it shows that the device is done with its buffers.
    pub(super) fn shut_down(&mut self) -> Result<()> {
        if mem::replace(&mut self.is_shut_down, true) {
            return Ok(());
        }
        let posted = mem::ManuallyDrop::new(mem::take(&mut self.posted));
        if self.raw.is_inherited() {
            return Ok(());
        }
        let (mask, state) = (urma_jfr_attr_mask::JFR_STATE.0, urma_jfr_state::URMA_JFR_STATE_ERROR);
        let stopped = self
            .modify(urma_jfr_attr_t { mask, rx_threshold: 0, state })
            .inspect_err(|error| tracing::warn!(%error, "could not stop a receive queue"));
        let raw = Arc::get_mut(&mut self.raw).ok_or(Error::InUse)?;
        self.context.while_no_event_is_held(|| raw.close())?;
        drop(mem::ManuallyDrop::into_inner(posted));
        stopped.and(self.jfc.shut_down())
    }
}

impl Waitable for Jfr {
    #[inline]
    fn poll_once(&mut self) -> Result<Option<Completion>> {
        self.poll()
    }

    fn arm_all(&mut self) -> Result<()> {
        self.arm()
    }

    fn event_sources(&self) -> (&Jfce, [JfcId; 2]) {
        (self.jfc.jfce(), [self.jfc.id(); 2])
    }
}

impl Drop for Jfr {
    fn drop(&mut self) {
        // A failure is logged.
        let _ = self.shut_down();
    }
}

impl fmt::Debug for Jfr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Jfr")
            .field("id", &self.descriptor().id())
            .field("room", &self.room())
            .finish()
    }
}
