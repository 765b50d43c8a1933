//! Making, changing, querying and deleting a Jfce, Jfc, Jfs, Jfr or Jetty.

use std::ffi::c_int;
use std::ops::RangeInclusive;

use wharfage::soft::{self, API};
use wharfage::sys::urma::*;

use crate::argument::{Argument, Given, Live, null_or_live};
use crate::call::{Count, Failure, Result, Status, require, status};
use crate::device::limits;
use crate::handles::{adopt, delete, delete_batch};

/// `urma_jfc_attr_t`.
#[repr(C)]
pub struct Moderation {
    mask: u32,
    count: u16,
    period: u16,
}

/// Checks a mode, and that it allows `order_type`.
pub fn check_mode(mode: urma_transport_mode, order_type: u32) -> Result {
    use urma_order_type as Order;
    let allowed: &[Order] = match mode {
        urma_transport_mode::URMA_TM_RM => &[Order::URMA_OI],
        urma_transport_mode::URMA_TM_RC => &[Order::URMA_OT, Order::URMA_OL, Order::URMA_NO],
        urma_transport_mode::URMA_TM_UM => {
            return Err(Failure::new(libc::EOPNOTSUPP, "UM mode is not supported: use RM or RC"));
        }
        _ => return require(false, "trans_mode is not RM, RC or UM"),
    };
    let order = Order(order_type);
    require(order == Order::URMA_DEF_ORDER || allowed.contains(&order), "the mode lacks that order")
}

fn check_range(name: &str, value: impl Into<u32>, range: RangeInclusive<u32>) -> Result {
    let (value, least, most) = (value.into(), range.start(), range.end());
    if range.contains(&value) {
        return Ok(());
    }
    Err(Failure::new(libc::EINVAL, format!("{name} is {value}, and must be {least} to {most}")))
}

fn check_sender(config: &urma_jfs_cfg_t) -> Result {
    Live(config.jfc).check("the send queue's jfc")?;
    let limits = limits();
    check_range("depth", config.depth, 1..=limits.max_jfs_depth)?;
    check_range("max_sge", config.max_sge, 0..=limits.max_jfs_sge)?;
    check_range("max_rsge", config.max_rsge, 0..=limits.max_jfs_rsge)?;
    check_range("max_inline_data", config.max_inline_data, 0..=limits.max_jfs_inline_len)?;
    // SAFETY: the flags are plain bits.
    check_mode(config.trans_mode, unsafe { config.flag.bs.order_type() })
}

fn check_flush(count: c_int, config: &urma_jfs_cfg_t) -> Result {
    require((1..=config.depth as c_int).contains(&count), "the count is not from 1 to the depth")
}

/// # Safety
/// `jetty` must be live.
unsafe fn check_unbound(jetty: *mut urma_jetty_t) -> Result {
    // SAFETY: the caller vouches for it.
    if unsafe { (*jetty).remote_jetty }.is_null() {
        Ok(())
    } else {
        Err(Failure::new(libc::EPERM, "the jetty is bound: call urma_unbind_jetty first"))
    }
}

export!(
    fn urma_create_jfce(context: Live<urma_context_t>) -> *mut urma_jfce_t {
        adopt((API.urma_create_jfce)(context))
    }

    fn urma_delete_jfce(jfce: Live<urma_jfce_t>) -> Status {
        delete(jfce, API.urma_delete_jfce)
    }

    fn urma_create_jfc(
        context: Live<urma_context_t>,
        config: Given<urma_jfc_cfg_t>,
    ) -> *mut urma_jfc_t {
        null_or_live((*config).jfce, "jfce")?;
        check_range("depth", (*config).depth, 1..=limits().max_jfc_depth)?;
        let jfc = adopt((API.urma_create_jfc)(context, config))?;
        (*jfc).urma_jfc_opt.is_actived = true;
        Ok(jfc)
    }

    /// Moderation only allows an event to be late, and this device's never are.
    fn urma_modify_jfc(_jfc: Live<urma_jfc_t>, attr: Given<Moderation>) -> Status {
        const COUNT_OR_PERIOD: u32 = 3;
        require((*attr).mask & COUNT_OR_PERIOD != 0, "the mask names nothing")
    }

    fn urma_delete_jfc(jfc: Live<urma_jfc_t>) -> Status {
        delete(jfc, API.urma_delete_jfc)
    }

    fn urma_delete_jfc_batch(
        list: Given<*mut urma_jfc_t>,
        count: c_int,
        bad: Given<*mut urma_jfc_t>,
    ) -> Status {
        delete_batch((list, count, bad), |_| Ok(()), API.urma_delete_jfc)
    }

    fn urma_create_jfs(
        context: Live<urma_context_t>,
        config: Given<urma_jfs_cfg_t>,
    ) -> *mut urma_jfs_t {
        check_sender(&*config)?;
        let jfs = adopt((API.urma_create_jfs)(context, config))?;
        (*jfs).urma_jfs_opt.is_actived = true;
        Ok(jfs)
    }

    fn urma_modify_jfs(jfs: Live<urma_jfs_t>, attr: Given<urma_jfs_attr_t>) -> Status {
        status((API.urma_modify_jfs)(jfs, attr))
    }

    fn urma_query_jfs(
        jfs: Live<urma_jfs_t>,
        config: Given<urma_jfs_cfg_t>,
        attr: Given<urma_jfs_attr_t>,
    ) -> Status {
        (*config, *attr) = ((*jfs).jfs_cfg, soft::jfs_attr(jfs));
        Ok(())
    }

    fn urma_flush_jfs(jfs: Live<urma_jfs_t>, count: c_int, records: Given<urma_cr_t>) -> Count {
        check_flush(count, &(*jfs).jfs_cfg)?;
        Ok((API.urma_flush_jfs)(jfs, count, records))
    }

    fn urma_delete_jfs(jfs: Live<urma_jfs_t>) -> Status {
        delete(jfs, API.urma_delete_jfs)
    }

    fn urma_delete_jfs_batch(
        list: Given<*mut urma_jfs_t>,
        count: c_int,
        bad: Given<*mut urma_jfs_t>,
    ) -> Status {
        delete_batch((list, count, bad), |_| Ok(()), API.urma_delete_jfs)
    }

    fn urma_create_jfr(
        context: Live<urma_context_t>,
        config: Given<urma_jfr_cfg_t>,
    ) -> *mut urma_jfr_t {
        Live((*config).jfc).check("jfc")?;
        check_range("depth", (*config).depth, 1..=limits().max_jfr_depth)?;
        check_range("max_sge", (*config).max_sge, 1..=limits().max_jfr_sge)?;
        check_mode((*config).trans_mode, 0)?;
        let jfr = adopt((API.urma_create_jfr)(context, config))?;
        (*jfr).urma_jfr_opt.is_actived = true;
        Ok(jfr)
    }

    fn urma_modify_jfr(jfr: Live<urma_jfr_t>, attr: Given<urma_jfr_attr_t>) -> Status {
        status((API.urma_modify_jfr)(jfr, attr))
    }

    fn urma_query_jfr(
        jfr: Live<urma_jfr_t>,
        config: Given<urma_jfr_cfg_t>,
        attr: Given<urma_jfr_attr_t>,
    ) -> Status {
        *config = urma_jfr_cfg_t { id: (*jfr).jfr_id.id, ..(*jfr).jfr_cfg };
        *attr = soft::jfr_attr(jfr);
        Ok(())
    }

    fn urma_delete_jfr(jfr: Live<urma_jfr_t>) -> Status {
        delete(jfr, API.urma_delete_jfr)
    }

    fn urma_delete_jfr_batch(
        list: Given<*mut urma_jfr_t>,
        count: c_int,
        bad: Given<*mut urma_jfr_t>,
    ) -> Status {
        delete_batch((list, count, bad), |_| Ok(()), API.urma_delete_jfr)
    }

    fn urma_create_jetty(
        context: Live<urma_context_t>,
        config: Given<urma_jetty_cfg_t>,
    ) -> *mut urma_jetty_t {
        require((*config).flag.bs.share_jfr() != 0, "a UB jetty needs share_jfr")?;
        require((*config).jetty_grp.is_null(), "there are no jetty groups")?;
        let jfr = Live((*config).__bindgen_anon_1.shared.jfr).check("jfr")?;
        check_sender(&(*config).jfs_cfg)?;
        let jetty = adopt((API.urma_create_jetty)(context, config))?;
        (*jetty).jetty_cfg.__bindgen_anon_1.shared.jfc = (*jfr).jfr_cfg.jfc;
        (*jetty).urma_jetty_opt.is_actived = true;
        Ok(jetty)
    }

    fn urma_modify_jetty(jetty: Live<urma_jetty_t>, attr: Given<urma_jetty_attr_t>) -> Status {
        status((API.urma_modify_jetty)(jetty, attr))
    }

    fn urma_query_jetty(
        jetty: Live<urma_jetty_t>,
        config: Given<urma_jetty_cfg_t>,
        attr: Given<urma_jetty_attr_t>,
    ) -> Status {
        *config = urma_jetty_cfg_t { id: (*jetty).jetty_id.id, ..(*jetty).jetty_cfg };
        *attr = soft::jetty_attr(jetty);
        Ok(())
    }

    fn urma_flush_jetty(
        jetty: Live<urma_jetty_t>,
        count: c_int,
        records: Given<urma_cr_t>,
    ) -> Count {
        check_flush(count, &(*jetty).jetty_cfg.jfs_cfg)?;
        Ok((API.urma_flush_jetty)(jetty, count, records))
    }

    fn urma_delete_jetty(jetty: Live<urma_jetty_t>) -> Status {
        check_unbound(jetty)?;
        delete(jetty, API.urma_delete_jetty)
    }

    fn urma_delete_jetty_batch(
        list: Given<*mut urma_jetty_t>,
        count: c_int,
        bad: Given<*mut urma_jetty_t>,
    ) -> Status {
        delete_batch((list, count, bad), |jetty| check_unbound(jetty), API.urma_delete_jetty)
    }
);
