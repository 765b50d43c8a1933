//! Posting, polling and waiting. As in UMDK, these only test pointers: they take no lock, log
//! nothing, and have nothing that could panic.

use std::ffi::c_int;

use libc::EINVAL;
use wharfage::soft::API;
use wharfage::sys::urma::*;

use crate::call::FAIL;

type Segment = urma_target_seg_t;

/// Whether a handle is null or has no context, as a zeroed one has not.
macro_rules! is_blank {
    ($handle:expr) => {
        $handle.is_null() || (*$handle).urma_ctx.is_null()
    };
}

/// Exports functions that return `$failure` if `$refused`, and else do `$body`.
macro_rules! export_hot {
    ($(
        fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty;
        $failure:expr, if $refused:expr;
        $body:block
    )*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            // SAFETY: what is not null is valid, by URMA's rules.
            unsafe { if $refused { $failure } else $body }
        }
    )*};
}

fn piece(tseg: *mut Segment, addr: u64, len: u32) -> urma_sge_t {
    urma_sge_t { addr, len, tseg, ..Default::default() }
}

fn list_of(sge: &mut urma_sge_t) -> urma_sg_t {
    urma_sg_t { sge, num_sge: 1 }
}

/// Posts a request from `src`, and to `dst` if it is not a SEND.
///
/// # Safety
/// As for `urma_post_jfs_wr`.
unsafe fn post_one(
    jfs: *mut urma_jfs_t,
    mut wr: urma_jfs_wr_t,
    mut src: urma_sge_t,
    mut dst: Option<urma_sge_t>,
) -> urma_status_t {
    let src = list_of(&mut src);
    match dst.as_mut().map(list_of) {
        Some(dst) => wr.__bindgen_anon_1.rw = urma_rw_wr_t { src, dst, ..Default::default() },
        None => wr.__bindgen_anon_1.send = urma_send_wr_t { src, ..Default::default() },
    }
    // SAFETY: the pieces outlive the call, and the caller vouches for the rest.
    unsafe { (API.urma_post_jfs_wr)(jfs, &mut wr, &mut std::ptr::null_mut()) }
}

fn request(
    opcode: urma_opcode,
    tjetty: *mut urma_target_jetty_t,
    flag: urma_jfs_wr_flag_t,
    user_ctx: u64,
) -> urma_jfs_wr_t {
    urma_jfs_wr_t { opcode, flag, tjetty, user_ctx, ..Default::default() }
}

export_hot! {
    fn urma_post_jfs_wr(
        jfs: *mut urma_jfs_t, wr: *mut urma_jfs_wr_t, bad: *mut *mut urma_jfs_wr_t,
    ) -> urma_status_t;
    EINVAL, if is_blank!(jfs) || wr.is_null() || bad.is_null();
    { (API.urma_post_jfs_wr)(jfs, wr, bad) }

    fn urma_post_jetty_send_wr(
        jetty: *mut urma_jetty_t, wr: *mut urma_jfs_wr_t, bad: *mut *mut urma_jfs_wr_t,
    ) -> urma_status_t;
    EINVAL, if is_blank!(jetty) || wr.is_null() || bad.is_null();
    { (API.urma_post_jetty_send_wr)(jetty, wr, bad) }

    fn urma_post_jfr_wr(
        jfr: *mut urma_jfr_t, wr: *mut urma_jfr_wr_t, bad: *mut *mut urma_jfr_wr_t,
    ) -> urma_status_t;
    EINVAL, if is_blank!(jfr) || wr.is_null() || bad.is_null();
    { (API.urma_post_jfr_wr)(jfr, wr, bad) }

    fn urma_post_jetty_recv_wr(
        jetty: *mut urma_jetty_t, wr: *mut urma_jfr_wr_t, bad: *mut *mut urma_jfr_wr_t,
    ) -> urma_status_t;
    EINVAL, if is_blank!(jetty) || wr.is_null() || bad.is_null();
    { (API.urma_post_jfr_wr)((*jetty).jetty_cfg.__bindgen_anon_1.shared.jfr, wr, bad) }

    fn urma_write(
        jfs: *mut urma_jfs_t, target: *mut urma_target_jetty_t,
        to_segment: *mut Segment, from_segment: *mut Segment, to: u64, from: u64, len: u32,
        flag: urma_jfs_wr_flag_t, user_ctx: u64,
    ) -> urma_status_t;
    EINVAL, if is_blank!(jfs) || target.is_null() || to_segment.is_null();
    {
        let wr = request(urma_opcode::URMA_OPC_WRITE, target, flag, user_ctx);
        post_one(jfs, wr, piece(from_segment, from, len), Some(piece(to_segment, to, len)))
    }

    fn urma_read(
        jfs: *mut urma_jfs_t, target: *mut urma_target_jetty_t,
        to_segment: *mut Segment, from_segment: *mut Segment, to: u64, from: u64, len: u32,
        flag: urma_jfs_wr_flag_t, user_ctx: u64,
    ) -> urma_status_t;
    EINVAL, if is_blank!(jfs) || target.is_null() || to_segment.is_null() || from_segment.is_null();
    {
        let wr = request(urma_opcode::URMA_OPC_READ, target, flag, user_ctx);
        post_one(jfs, wr, piece(from_segment, from, len), Some(piece(to_segment, to, len)))
    }

    fn urma_send(
        jfs: *mut urma_jfs_t, target: *mut urma_target_jetty_t,
        segment: *mut Segment, from: u64, len: u32, flag: urma_jfs_wr_flag_t, user_ctx: u64,
    ) -> urma_status_t;
    EINVAL, if is_blank!(jfs) || is_blank!(target)
        || (segment.is_null() && flag.value & wr_flag::INLINE == 0);
    {
        let wr = request(urma_opcode::URMA_OPC_SEND, target, flag, user_ctx);
        post_one(jfs, wr, piece(segment, from, len), None)
    }

    fn urma_recv(
        jfr: *mut urma_jfr_t, segment: *mut Segment, to: u64, len: u32, user_ctx: u64,
    ) -> urma_status_t;
    EINVAL, if is_blank!(jfr) || segment.is_null();
    {
        if to == 0 {
            return FAIL;
        }
        let mut sge = piece(segment, to, len);
        let mut wr = urma_jfr_wr_t { src: list_of(&mut sge), user_ctx, ..Default::default() };
        (API.urma_post_jfr_wr)(jfr, &mut wr, &mut std::ptr::null_mut())
    }

    fn urma_poll_jfc(jfc: *mut urma_jfc_t, count: c_int, records: *mut urma_cr_t) -> c_int;
    -1, if is_blank!(jfc) || records.is_null();
    { (API.urma_poll_jfc)(jfc, count, records) }

    fn urma_rearm_jfc(jfc: *mut urma_jfc_t, _solicited_only: bool) -> urma_status_t;
    EINVAL, if is_blank!(jfc);
    { wharfage::soft::rearm_from_any_thread(jfc) }

    fn urma_wait_jfc(
        jfce: *mut urma_jfce_t, count: u32, milliseconds: c_int, jfcs: *mut *mut urma_jfc_t,
    ) -> c_int;
    -1, if is_blank!(jfce) || count == 0 || jfcs.is_null();
    { (API.urma_wait_jfc)(jfce, count, milliseconds, jfcs) }

    fn urma_ack_jfc(jfcs: *mut *mut urma_jfc_t, counts: *mut u32, len: u32) -> ();
    (), if jfcs.is_null() || counts.is_null();
    {
        for index in (0..len as usize).filter(|&index| !is_blank!(*jfcs.add(index))) {
            (API.urma_ack_jfc)(jfcs.add(index), counts.add(index), 1);
        }
    }
}
