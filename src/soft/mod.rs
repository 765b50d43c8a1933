//! A software URMA device, over shared memory and TCP, behind the same C functions as `liburma.so`.
//!
//! [`urma`](crate::urma) lists it as `soft0`; only code that wraps the C table needs this module.
//! Each function asks of its caller what URMA's does: live handles of this device, and one thread
//! at a time on a `lock_free` queue and its Jfc.

mod address;
mod channel;
mod completion;
mod device;
mod events;
mod exports;
mod fifo;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod ids;
mod neighbour;
mod node;
mod object;
mod peer;
mod pins;
mod queues;
mod receive;
mod request;
mod ring;
mod segment;
mod send;
mod shortcut;
mod status;
mod stream;
mod target;
mod visitor;
mod watchdog;
mod window;
mod wire;

#[doc(hidden)]
pub use completion::rearm_from_any_thread;
pub(crate) use device::on_network;
#[doc(hidden)]
pub use queues::{jetty_attr, jfr_attr, jfs_attr};
pub(crate) use segment::mapping_of;

use crate::sys::urma::Api;

/// The device's name.
pub const NAME: &str = "soft0";

/// The device's functions.
pub static API: Api = Api {
    urma_init: device::init,
    urma_register_log_func: device::register_log_func,
    urma_get_device_list: device::get_device_list,
    urma_free_device_list: device::free_device_list,
    urma_get_eid_list: device::get_eid_list,
    urma_free_eid_list: device::free_eid_list,
    urma_query_device: device::query_device,
    urma_create_context: device::create_context,
    urma_delete_context: device::delete_context,
    urma_get_async_event: events::get_async_event,
    urma_ack_async_event: events::ack_async_event,
    urma_create_jfce: completion::create_jfce,
    urma_delete_jfce: completion::delete_jfce,
    urma_create_jfc: completion::create_jfc,
    urma_delete_jfc: completion::delete_jfc,
    urma_poll_jfc: completion::poll_jfc,
    urma_rearm_jfc: completion::rearm_jfc,
    urma_wait_jfc: completion::wait_jfc,
    urma_ack_jfc: completion::ack_jfc,
    urma_create_jfs: queues::create_jfs,
    urma_modify_jfs: queues::modify_jfs,
    urma_flush_jfs: queues::flush,
    urma_delete_jfs: queues::delete_sender,
    urma_post_jfs_wr: queues::post_send,
    urma_create_jfr: queues::create_jfr,
    urma_modify_jfr: queues::modify_jfr,
    urma_delete_jfr: queues::delete_jfr,
    urma_post_jfr_wr: queues::post_recv,
    urma_create_jetty: queues::create_jetty,
    urma_modify_jetty: queues::modify_jetty,
    urma_flush_jetty: queues::flush,
    urma_delete_jetty: queues::delete_jetty,
    urma_post_jetty_send_wr: queues::post_send,
    urma_import_jetty: target::import_jetty,
    urma_unimport_jetty: target::unimport_target,
    urma_import_jfr: target::import_jfr,
    urma_unimport_jfr: target::unimport_target,
    urma_bind_jetty: queues::bind_jetty,
    urma_unbind_jetty: queues::unbind_jetty,
    urma_get_tp_list: target::get_tp_list,
    urma_import_jetty_ex: target::import_jetty_ex,
    urma_import_jfr_ex: target::import_jfr_ex,
    urma_bind_jetty_ex: queues::bind_jetty_ex,
    urma_alloc_token_id: segment::alloc_token_id,
    urma_free_token_id: segment::free_token_id,
    urma_register_seg: segment::register_seg,
    urma_unregister_seg: segment::release_seg,
    urma_import_seg: segment::import_seg,
    urma_unimport_seg: segment::release_seg,
};
