//! Describing, importing and binding a Jetty or Jfr.

use std::collections::BTreeSet;
use std::ffi::c_void;
use std::sync::{Mutex, MutexGuard, PoisonError};

use wharfage::soft::API;
use wharfage::sys::urma::*;

use crate::argument::{Given, Live};
use crate::call::{Result, Status, allocate, require, status};
use crate::handles::{adopt, delete};
use crate::queues::check_mode;

type Target = urma_target_jetty_t;

pub fn check_token(policy: u32, token: *mut urma_token_t) -> Result {
    require(policy == URMA_TOKEN_NONE || !token.is_null(), "the token policy needs a token")
}

/// Advice is only checked: UB devices need none.
fn advise(own: urma_transport_mode, theirs: urma_transport_mode) -> Result {
    require([own, theirs] == [urma_transport_mode::URMA_TM_RM; 2], "advice is for RM mode")
}

/// The address of each bound jetty, after that of its target.
fn bindings() -> MutexGuard<'static, BTreeSet<(usize, usize)>> {
    static BINDINGS: Mutex<BTreeSet<(usize, usize)>> = Mutex::new(BTreeSet::new());
    BINDINGS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// # Safety
/// The handles must be live, and `path` null or valid.
unsafe fn bind(
    jetty: *mut urma_jetty_t,
    target: *mut Target,
    path: *mut urma_active_tp_cfg_t,
) -> Result {
    let mut bindings = bindings();
    // SAFETY: the caller vouches for them.
    status(unsafe { (API.urma_bind_jetty_ex)(jetty, target, path) })?;
    bindings.insert((target.addr(), jetty.expose_provenance()));
    Ok(())
}

/// Programs such as `urma_sample` never unbind, and a jetty must not keep a freed target.
///
/// # Safety
/// `target` must be live.
unsafe fn unimport(target: *mut Target) -> Result {
    let its_jetties = (target.addr(), 0)..=(target.addr(), usize::MAX);
    // SAFETY: a bound jetty cannot be deleted, and the caller vouches for the target.
    unsafe {
        for (_, jetty) in bindings().extract_if(its_jetties, |_| true) {
            (API.urma_unbind_jetty)(std::ptr::with_exposed_provenance_mut(jetty));
        }
        delete(target, API.urma_unimport_jetty)
    }
}

export!(
    fn urma_get_rjetty(
        jetty: Live<urma_jetty_t>,
        remote: Given<*mut urma_rjetty_t>,
        len: Given<u32>,
    ) -> Status {
        let config = (*jetty).jetty_cfg;
        let mut made = urma_rjetty_t {
            jetty_id: (*jetty).jetty_id,
            trans_mode: config.jfs_cfg.trans_mode,
            type_: urma_target_type::URMA_JETTY,
            ..Default::default()
        };
        let jfr = config.__bindgen_anon_1.shared.jfr;
        made.flag.bs.set_token_policy((*jfr).jfr_cfg.flag.bs.token_policy());
        made.flag.bs.set_order_type(config.jfs_cfg.flag.bs.order_type());
        (*remote, *len) = (allocate(made)?, size_of_val(&made) as u32);
        Ok(())
    }

    fn urma_put_rjetty(remote: *mut urma_rjetty_t) {
        libc::free(remote.cast());
        Ok(())
    }

    fn urma_get_tp_list(
        context: Live<urma_context_t>,
        config: Given<urma_get_tp_cfg_t>,
        count: Given<u32>,
        paths: Given<urma_tp_info_t>,
    ) -> Status {
        check_mode((*config).trans_mode, 0)?;
        status((API.urma_get_tp_list)(context, config, count, paths))
    }

    fn urma_import_jetty(
        context: Live<urma_context_t>,
        remote: Given<urma_rjetty_t>,
        token: *mut urma_token_t,
    ) -> *mut Target {
        check_mode((*remote).trans_mode, (*remote).flag.bs.order_type())?;
        adopt((API.urma_import_jetty)(context, remote, token))
    }

    fn urma_import_jetty_ex(
        context: Live<urma_context_t>,
        remote: Given<urma_rjetty_t>,
        token: Given<urma_token_t>,
        path: Given<urma_active_tp_cfg_t>,
    ) -> *mut Target {
        check_mode((*remote).trans_mode, 0)?;
        adopt((API.urma_import_jetty_ex)(context, remote, token, path))
    }

    fn urma_unimport_jetty(target: Live<Target>) -> Status {
        unimport(target)
    }

    fn urma_import_jfr(
        context: Live<urma_context_t>,
        remote: Given<urma_rjfr_t>,
        token: *mut urma_token_t,
    ) -> *mut Target {
        check_token((*remote).flag.bs.token_policy(), token)?;
        check_mode((*remote).trans_mode, 0)?;
        adopt((API.urma_import_jfr)(context, remote, token))
    }

    fn urma_import_jfr_ex(
        context: Live<urma_context_t>,
        remote: Given<urma_rjfr_t>,
        token: Given<urma_token_t>,
        path: Given<urma_active_tp_cfg_t>,
    ) -> *mut Target {
        check_mode((*remote).trans_mode, 0)?;
        adopt((API.urma_import_jfr_ex)(context, remote, token, path))
    }

    fn urma_unimport_jfr(target: Live<Target>) -> Status {
        unimport(target)
    }

    fn urma_bind_jetty(jetty: Live<urma_jetty_t>, target: Live<Target>) -> Status {
        bind(jetty, target, std::ptr::null_mut())
    }

    fn urma_bind_jetty_ex(
        jetty: Live<urma_jetty_t>,
        target: Live<Target>,
        path: Given<urma_active_tp_cfg_t>,
    ) -> Status {
        bind(jetty, target, path)
    }

    fn urma_unbind_jetty(jetty: Live<urma_jetty_t>) -> Status {
        let mut bindings = bindings();
        let was_bound = bindings.remove(&((*jetty).remote_jetty.addr(), jetty.addr()));
        require(was_bound, "the jetty is not bound")?;
        status((API.urma_unbind_jetty)(jetty))
    }

    fn urma_advise_jetty(jetty: Live<urma_jetty_t>, target: Live<Target>) -> Status {
        advise((*jetty).jetty_cfg.jfs_cfg.trans_mode, (*target).trans_mode)
    }

    fn urma_unadvise_jetty(_jetty: Live<urma_jetty_t>, _target: Live<Target>) -> Status {
        Ok(())
    }

    fn urma_advise_jfr(jfs: Live<urma_jfs_t>, target: Live<Target>) -> Status {
        advise((*jfs).jfs_cfg.trans_mode, (*target).trans_mode)
    }

    /// As on UB hardware, it is done at once, and the callback is not called.
    fn urma_advise_jfr_async(
        jfs: Live<urma_jfs_t>,
        target: Live<Target>,
        _callback: Given<c_void>,
        _callback_argument: Given<c_void>,
    ) -> Status {
        require((*jfs).urma_ctx == (*target).urma_ctx, "they belong to different contexts")?;
        advise((*jfs).jfs_cfg.trans_mode, (*target).trans_mode)
    }

    fn urma_unadvise_jfr(_jfs: Live<urma_jfs_t>, _target: Live<Target>) -> Status {
        Ok(())
    }
);
