//! The C object behind a send queue: a jfs or a jetty.

use std::ffi::c_void;
use std::sync::Arc;
use std::{mem, ptr};

use super::error::{self, Error, Result};
use super::handle::Handle;
use super::jfc::RawJfc;
use super::jfr::RawJfr;
use super::translate::same_context;
use super::{Context, JettyId, Jfc, Jfr, Mode, QueueOptions, RemoteJetty};
use crate::sys::urma::*;

type Post<T> = unsafe extern "C" fn(*mut T, *mut urma_jfs_wr_t, *mut *mut urma_jfs_wr_t) -> i32;

enum Object {
    Jfs(Handle<urma_jfs_t, Arc<RawJfc>>),
    Jetty(Handle<urma_jetty_t, (Arc<RawJfc>, Arc<RawJfr>)>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Life {
    Live,
    Deleted,
    /// The device may still use it, and all that its requests name.
    Leaked,
}

/// Its owner calls [`close`](Self::close), and nothing else after that.
pub(super) struct RawSender {
    post: Post<c_void>,
    pub address: *mut c_void,
    pub id: JettyId,
    pub life: Life,
    object: Object,
    bound: Option<RemoteJetty>,
    context: Context,
}

impl RawSender {
    /// With a `jfr`, it is a jetty.
    pub fn create(jfc: &Jfc, jfr: Option<&Jfr>, config: &QueueOptions) -> Result<Self> {
        let (context, mut jfs_cfg) = (jfc.context().clone(), config.to_jfs_cfg(jfc)?);
        let api = context.api();
        // SAFETY: the flags are plain bits, the arguments are valid, and each handle keeps the
        // queues that it names. Pointers are passed alike, whatever they point to.
        let (address, id, post, object) = unsafe {
            if let Some(jfr) = jfr {
                same_context(&context, jfr.jfc().context())?;
                if jfr.descriptor().mode() != config.mode {
                    return Err(Error::Invalid("a jetty and its Jfr must be in the same mode"));
                }
                let mut config = urma_jetty_cfg_t { jfs_cfg, ..Default::default() };
                config.flag.bs.set_share_jfr(1);
                config.__bindgen_anon_1.shared.jfr = jfr.as_raw();
                config.__bindgen_anon_1.shared.jfc = jfr.jfc().as_raw();
                let make = || (api.urma_create_jetty)(context.as_raw(), &mut config);
                let destructor = ("urma_delete_jetty", api.urma_delete_jetty);
                let parents = (jfc.raw.clone(), jfr.raw.clone());
                let jetty = Handle::create("urma_create_jetty", make, destructor, parents)?;
                let post =
                    mem::transmute::<Post<urma_jetty_t>, Post<c_void>>(api.urma_post_jetty_send_wr);
                (jetty.as_ptr().cast(), (*jetty.as_ptr()).jetty_id, post, Object::Jetty(jetty))
            } else if config.mode == Mode::Connection {
                return Err(Error::Invalid("only a jetty can be in Mode::Connection"));
            } else {
                let make = || (api.urma_create_jfs)(context.as_raw(), &mut jfs_cfg);
                let destructor = ("urma_delete_jfs", api.urma_delete_jfs);
                let jfs = Handle::create("urma_create_jfs", make, destructor, jfc.raw.clone())?;
                let post = mem::transmute::<Post<urma_jfs_t>, Post<c_void>>(api.urma_post_jfs_wr);
                (jfs.as_ptr().cast(), (*jfs.as_ptr()).jfs_id, post, Object::Jfs(jfs))
            }
        };
        Ok(Self { post, address, id: id.into(), life: Life::Live, object, bound: None, context })
    }

    pub fn is_jetty(&self) -> bool {
        matches!(self.object, Object::Jetty(_))
    }

    pub fn is_inherited(&self) -> bool {
        match &self.object {
            Object::Jfs(jfs) => jfs.is_inherited(),
            Object::Jetty(jetty) => jetty.is_inherited(),
        }
    }

    /// Fails with the first request that did not start, or null.
    ///
    /// # Safety
    /// It must be live, the chain valid, and all that the chain names kept until it completes.
    #[inline(always)]
    pub unsafe fn post(
        &mut self,
        first: *mut urma_jfs_wr_t,
    ) -> Result<(), (Error, *mut urma_jfs_wr_t)> {
        let mut bad = ptr::null_mut();
        // SAFETY: the handle is ours alone, and the caller vouches for the rest.
        match unsafe { (self.post)(self.address, first, &mut bad) } {
            0 => Ok(()),
            code => Err((self.refusal(code), bad)),
        }
    }

    #[cold]
    fn refusal(&self, code: i32) -> Error {
        let call = if self.is_jetty() { "urma_post_jetty_send_wr" } else { "urma_post_jfs_wr" };
        Error::Call { call, code }
    }

    fn check_live(&self) -> Result<()> {
        if self.life == Life::Live { Ok(()) } else { Err(Error::Stopped) }
    }

    pub fn enter(&mut self, state: urma_jetty_state) -> Result<()> {
        self.check_live()?;
        let api = self.context.api();
        // SAFETY: the handle is live and ours alone.
        unsafe {
            match &self.object {
                Object::Jfs(jfs) => {
                    let mut attr = urma_jfs_attr_t { mask: urma_jfs_attr_mask::JFS_STATE.0, state };
                    error::check("urma_modify_jfs", (api.urma_modify_jfs)(jfs.as_ptr(), &mut attr))
                }
                Object::Jetty(jetty) => {
                    let mask = urma_jetty_attr_mask::JETTY_STATE.0;
                    let mut attr = urma_jetty_attr_t { mask, rx_threshold: 0, state };
                    let status = (api.urma_modify_jetty)(jetty.as_ptr(), &mut attr);
                    error::check("urma_modify_jetty", status)
                }
            }
        }
    }

    /// The record of the next request that never started.
    pub fn flush_one(&mut self) -> Result<Option<urma_cr_t>> {
        self.check_live()?;
        let (api, mut record) = (self.context.api(), urma_cr_t::default());
        // SAFETY: the handle is live and ours alone, and there is room for one record.
        let (call, count) = unsafe {
            match &self.object {
                Object::Jfs(jfs) => {
                    ("urma_flush_jfs", (api.urma_flush_jfs)(jfs.as_ptr(), 1, &mut record))
                }
                Object::Jetty(jetty) => {
                    ("urma_flush_jetty", (api.urma_flush_jetty)(jetty.as_ptr(), 1, &mut record))
                }
            }
        };
        Ok((error::count(call, count)? > 0).then_some(record))
    }

    /// It must be a jetty.
    pub fn bind(&mut self, target: &RemoteJetty) -> Result<()> {
        self.check_live()?;
        assert!(self.is_jetty());
        if self.bound.is_some() {
            return Err(Error::Invalid("the jetty is bound already"));
        }
        let (api, jetty) = (self.context.api(), self.address.cast());
        // SAFETY: both handles are live, and `bound` keeps the target.
        let (call, code) = unsafe {
            match target.0.path.map(|path| path.raw()) {
                Some(mut path) => {
                    let bind = api.urma_bind_jetty_ex;
                    ("urma_bind_jetty_ex", bind(jetty, target.as_raw(), &mut path))
                }
                None => ("urma_bind_jetty", (api.urma_bind_jetty)(jetty, target.as_raw())),
            }
        };
        error::check(call, code)?;
        self.bound = Some(target.clone());
        Ok(())
    }

    pub fn unbind(&mut self) -> Result<()> {
        if self.bound.is_some() {
            // SAFETY: only a live jetty is bound.
            let code = unsafe { (self.context.api().urma_unbind_jetty)(self.address.cast()) };
            error::check("urma_unbind_jetty", code)?;
        }
        self.bound = None;
        Ok(())
    }

    /// Deletes it, or else leaks it.
    pub fn close(&mut self) -> Result<()> {
        if self.life != Life::Live {
            return Ok(());
        }
        self.life = Life::Leaked;
        if self.is_inherited() {
            mem::forget(self.bound.take());
            return Ok(());
        }
        if let (Err(error), Object::Jetty(jetty)) = (self.unbind(), &mut self.object) {
            mem::forget(self.bound.take());
            jetty.leak(&error);
            return Err(error);
        }
        self.context.while_no_event_is_held(|| match &mut self.object {
            Object::Jfs(jfs) => jfs.close(),
            Object::Jetty(jetty) => jetty.close(),
        })?;
        self.life = Life::Deleted;
        Ok(())
    }
}
