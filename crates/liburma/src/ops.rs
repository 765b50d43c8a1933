//! `urma_ops_t`, the provider's table. Programs look in it to learn what a device can do.

use wharfage::sys::urma::urma_ops;

use crate::data_path::*;
use crate::device::*;
use crate::{address::*, queues::*, segments::*, targets::*, unsupported::*};

/// A name, and then a pointer to each function.
struct Table([*const (); 100]);

// SAFETY: it points only to code and to a constant.
unsafe impl Sync for Table {}

macro_rules! slots {
    (@one _) => { std::ptr::null() };
    (@one $function:ident) => { $function as *const () };
    ($($slot:tt,)*) => { Table([c"wharfage".as_ptr().cast(), $(slots!(@one $slot)),*]) };
}

// The two gaps are slots that have no public function of their signature.
static TABLE: Table = slots! {
    urma_create_jfc, urma_modify_jfc, urma_delete_jfc, urma_delete_jfc_batch, urma_alloc_jfc,
    urma_set_jfc_opt, urma_active_jfc, urma_get_jfc_opt, urma_deactive_jfc, urma_free_jfc,
    urma_create_jfs, urma_modify_jfs, urma_query_jfs, urma_flush_jfs, urma_delete_jfs,
    urma_delete_jfs_batch, urma_alloc_jfs, urma_set_jfs_opt, urma_active_jfs, urma_get_jfs_opt,
    urma_deactive_jfs, urma_free_jfs, urma_create_jfr, urma_modify_jfr, urma_query_jfr,
    urma_delete_jfr, urma_delete_jfr_batch, urma_import_jfr, urma_unimport_jfr, urma_advise_jfr,
    urma_unadvise_jfr, urma_advise_jfr_async, urma_alloc_jfr, urma_set_jfr_opt, urma_active_jfr,
    urma_get_jfr_opt, urma_deactive_jfr, urma_free_jfr, urma_create_jetty, urma_modify_jetty,
    urma_query_jetty, urma_flush_jetty, urma_delete_jetty, urma_delete_jetty_batch,
    urma_import_jetty, urma_unimport_jetty, urma_advise_jetty, urma_unadvise_jetty, _,
    urma_bind_jetty, urma_unbind_jetty, urma_alloc_jetty, urma_set_jetty_opt, urma_active_jetty,
    urma_get_jetty_opt, urma_deactive_jetty, urma_free_jetty, urma_create_jetty_grp,
    urma_delete_jetty_grp, urma_create_jfce, urma_delete_jfce, urma_get_tpn, urma_modify_tp,
    urma_get_tp_list, urma_set_tp_attr, urma_get_tp_attr, urma_import_jetty_ex, urma_import_jfr_ex,
    urma_bind_jetty_ex, urma_alloc_token_id, urma_alloc_token_id_ex, urma_free_token_id,
    urma_register_seg, urma_unregister_seg, urma_import_seg, urma_unimport_seg,
    urma_get_async_event, urma_ack_async_event, urma_user_ctl, urma_post_jfs_wr, urma_post_jfr_wr,
    urma_post_jetty_send_wr, urma_post_jetty_recv_wr, urma_poll_jfc, urma_rearm_jfc, urma_wait_jfc,
    urma_ack_jfc, urma_import_jetty_async, urma_unimport_jetty_async, urma_bind_jetty_async,
    urma_unbind_jetty_async, urma_create_notifier, urma_delete_notifier, urma_wait_notify, _,
    urma_get_eid_by_ip, urma_get_ip_by_eid, urma_get_smac, urma_get_dmac,
};

pub fn table() -> *mut urma_ops {
    TABLE.0.as_ptr().cast_mut().cast()
}
