//! Calls that the software device has nothing for. They check their arguments as UMDK does, and
//! then fail with `EOPNOTSUPP`.

use std::ffi::{c_int, c_void};

use wharfage::sys::urma::*;

use crate::argument::{Argument, Given, Live};
use crate::call::{Count, Failure, Status, run};

type Context = Live<urma_context_t>;
type Jfc = Live<urma_jfc_t>;
type Jfs = Live<urma_jfs_t>;
type Jfr = Live<urma_jfr_t>;
type Jetty = Live<urma_jetty_t>;
type Target = Live<urma_target_jetty_t>;
type Opaque = Given<c_void>;
type Null = *mut c_void;

macro_rules! unsupported {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty;)*) => {
        export!($(
            fn $name($($argument: $type),*) -> $result {
                $(let _ = $argument;)*
                Err(Failure::unsupported())
            }
        )*);
    };
}

unsupported! {
    // Building a queue in steps, to place it and its doorbell in hardware.
    fn urma_alloc_jfc(context: Context, config: Opaque, jfc: Opaque) -> Status;
    fn urma_set_jfc_opt(jfc: Jfc, option: u64, value: Opaque, len: u32) -> Status;
    fn urma_get_jfc_opt(jfc: Jfc, option: u64, value: Opaque, len: u32) -> Status;
    fn urma_active_jfc(jfc: Jfc) -> Status;
    fn urma_deactive_jfc(jfc: Jfc) -> Status;
    fn urma_free_jfc(jfc: Jfc) -> Status;
    fn urma_alloc_jfs(context: Context, config: Opaque, jfs: Opaque) -> Status;
    fn urma_set_jfs_opt(jfs: Jfs, option: u64, value: Opaque, len: u32) -> Status;
    fn urma_get_jfs_opt(jfs: Jfs, option: u64, value: Opaque, len: u32) -> Status;
    fn urma_active_jfs(jfs: Jfs) -> Status;
    fn urma_deactive_jfs(jfs: Jfs) -> Status;
    fn urma_free_jfs(jfs: Jfs) -> Status;
    fn urma_alloc_jfr(context: Context, config: Opaque, jfr: Opaque) -> Status;
    fn urma_set_jfr_opt(jfr: Jfr, option: u64, value: Opaque, len: u32) -> Status;
    fn urma_get_jfr_opt(jfr: Jfr, option: u64, value: Opaque, len: u32) -> Status;
    fn urma_active_jfr(jfr: Jfr) -> Status;
    fn urma_deactive_jfr(jfr: Jfr) -> Status;
    fn urma_free_jfr(jfr: Jfr) -> Status;
    fn urma_alloc_jetty(context: Context, config: Opaque, jetty: Opaque) -> Status;
    fn urma_set_jetty_opt(jetty: Jetty, option: u64, value: Opaque, len: u32) -> Status;
    fn urma_get_jetty_opt(jetty: Jetty, option: u64, value: Opaque, len: u32) -> Status;
    fn urma_active_jetty(jetty: Jetty) -> Status;
    fn urma_deactive_jetty(jetty: Jetty) -> Status;
    fn urma_free_jetty(jetty: Jetty) -> Status;

    // Connecting asynchronously, which udma lacks too.
    fn urma_create_notifier(context: Context) -> Null;
    fn urma_delete_notifier(notifier: Opaque) -> Status;
    fn urma_ack_notify(context: Context, count: u32, notices: Opaque) -> Status;
    fn urma_import_jetty_async(
        notifier: Opaque, remote: Opaque, token: Opaque, user_ctx: u64, timeout: c_int,
    ) -> Null;
    fn urma_unimport_jetty_async(target: Target) -> Status;
    fn urma_bind_jetty_async(
        notifier: Opaque, jetty: Jetty, target: Target, user_ctx: u64, timeout: c_int,
    ) -> Status;
    fn urma_unbind_jetty_async(jetty: Jetty) -> Status;

    fn urma_create_jetty_grp(context: Context, config: Opaque) -> Null;
    fn urma_delete_jetty_grp(group: Opaque) -> Status;

    // The settings of transport paths, and Ethernet addresses.
    fn urma_get_tpn(jetty: Jetty) -> Count;
    fn urma_modify_tp(
        context: Context, tpn: u32, config: Opaque, attr: Opaque, mask: u32,
    ) -> Status;
    fn urma_set_tp_attr(context: Context, path: u64, count: u8, mask: u32, attr: Opaque) -> Status;
    fn urma_get_tp_attr(
        context: Context, path: u64, count: Opaque, mask: Opaque, attr: Opaque,
    ) -> Status;
    fn urma_get_net_addr_list(context: Context, count: Opaque) -> Null;
    fn urma_get_smac(context: Context, mac: Opaque) -> Status;
    fn urma_get_dmac(context: Context, address: Opaque, mac: Opaque) -> Status;

    // Each context has a uasid of its own.
    fn urma_get_uasid(uasid: Opaque) -> Status;
    fn urma_user_ctl(context: Context, input: Opaque, output: Opaque) -> Status;

    // From urma_perf.h. umq and yuanrong do not load without them.
    fn urma_start_perf() -> Status;
    fn urma_stop_perf() -> Status;
    fn urma_get_perf_info(text: Opaque, len: Opaque) -> Status;
}

export!(
    fn urma_free_net_addr_list(list: *mut c_void) {
        libc::free(list);
        Ok(())
    }
);

/// Unlike the other counts, it fails with -1.
#[unsafe(no_mangle)]
pub extern "C" fn urma_wait_notify(
    notifier: *mut c_void,
    _count: u32,
    notices: *mut c_void,
    _timeout: c_int,
) -> c_int {
    run::<()>("urma_wait_notify", || {
        Given(notifier).check("notifier")?;
        Given(notices).check("notices")?;
        Err(Failure::unsupported())
    });
    -1
}
