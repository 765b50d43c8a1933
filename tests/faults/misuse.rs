//! The checks can fail: each deliberately wrong use of the C table is caught.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use wharfage::sys::urma::*;
use wharfage::urma::*;

use crate::support::*;

/// The ledger passes no breach on, so a wrong call through it harms nothing.
#[track_caller]
fn assert_caught(ledger: &Ledger, status: i32, breach: &str) {
    assert_ne!(status, 0);
    let breaches = ledger.take_breaches();
    assert!(matches!(&breaches[..], [only] if only.contains(breach)), "{breaches:?}");
}

#[test]
fn deleting_a_parent_first_or_what_a_request_names() {
    let awkward = Awkward::new(0);
    let ledger = Ledger::over(&awkward.device);
    let Pair { mut near, far: _far, target, remote } = Pair::new(&ledger.device);
    let (api, local) = (ledger.device.api(), near.segment.clone());
    awkward.pause(true);
    near.jetty.post(Request::write(&target, local.range(0..8), &remote, 0)).unwrap();
    let (child, in_flight) = ("a child from", "a request in flight names it");
    // SAFETY: see `assert_caught`.
    unsafe {
        assert_caught(&ledger, (api.urma_delete_context)(near.context.as_raw()), child);
        assert_caught(&ledger, (api.urma_delete_jfc)(near.jetty.send_jfc().as_raw()), child);
        assert_caught(&ledger, (api.urma_delete_jfr)(near.jetty.jfr().as_raw()), child);
        assert_caught(&ledger, (api.urma_unregister_seg)(local.as_raw()), in_flight);
        assert_caught(&ledger, (api.urma_unimport_seg)(remote.as_raw()), in_flight);
        assert_caught(&ledger, (api.urma_unimport_jetty)(target.as_raw()), in_flight);
    }
}

#[test]
fn using_a_deleted_handle() {
    // Another test's ledger could be given the address.
    alone(|| {
        let ledger = Ledger::over(&Device::software());
        let jfce = Jfce::new(&ledger.open()).unwrap();
        let (api, dead) = (ledger.device.api(), Jfc::new(&jfce, 1).unwrap().as_raw());
        // SAFETY: see `assert_caught`.
        unsafe {
            assert_caught(&ledger, (api.urma_rearm_jfc)(dead, false), "use after delete");
            assert_caught(&ledger, (api.urma_delete_jfc)(dead), "use after delete");
        }
    });
}

#[test]
fn a_small_jfc_and_an_unacknowledged_event() {
    let ledger = Ledger::over(&Device::software());
    let (api, jfce) = (ledger.device.api(), Jfce::new(&ledger.open()).unwrap());
    let jfc = Jfc::new(&jfce, 4).unwrap();
    let (mut raw, trans_mode) = (jfc.as_raw(), urma_transport_mode::URMA_TM_RM);
    let mut config = urma_jfs_cfg_t { depth: 4, trans_mode, jfc: raw, ..Default::default() };
    let (mask, state) = (urma_jfs_attr_mask::JFS_STATE.0, urma_jetty_state::URMA_JETTY_STATE_ERROR);
    // SAFETY: the handles are live; and see `assert_caught`.
    unsafe {
        let jfs = (api.urma_create_jfs)(jfce.context().as_raw(), &mut config);
        assert_caught(&ledger, 1, "the Jfc is too small");
        (api.urma_rearm_jfc)(raw, false);
        (api.urma_modify_jfs)(jfs, &mut urma_jfs_attr_t { mask, state });
        (api.urma_delete_jfs)(jfs);
        assert_eq!((api.urma_wait_jfc)(jfce.as_raw(), 1, 0, &mut null_mut()), 1);
        assert_caught(&ledger, (api.urma_delete_jfc)(raw), "unacknowledged");
        (api.urma_ack_jfc)(&mut raw, &mut 1, 1);
    }
    drop((jfc, jfce));
    ledger.assert_clean();
}

#[test]
fn two_threads_on_a_lock_free_queue() {
    let ledger = Ledger::over(&Device::software());
    let mut jetty = Jetty::new(&ledger.open()).unwrap();
    let (api, jfc) = (ledger.device.api(), jetty.send_jfc().as_raw().expose_provenance());
    let is_over = AtomicBool::new(false);
    let breaches = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                // SAFETY: the handle is live, and the ledger makes the calls take turns.
                unsafe { (api.urma_rearm_jfc)(std::ptr::with_exposed_provenance_mut(jfc), false) };
            }
        });
        let deadline = std::time::Instant::now() + PATIENCE;
        let mut breaches = Vec::new();
        while breaches.is_empty() && std::time::Instant::now() < deadline {
            jetty.poll_send().unwrap();
            breaches = ledger.take_breaches();
        }
        is_over.store(true, Relaxed);
        breaches
    });
    assert!(breaches[0].contains("overlapping use"), "{breaches:?}");
}

#[test]
fn a_live_handle_and_what_it_holds_of_the_kernel() {
    alone(|| {
        let (before, ledger) = (Resources::now(), Ledger::over(&Device::software()));
        let context = ledger.open();
        assert_eq!(ledger.leaked(), ["urma_create_context"]);
        let left = Resources::now().since(&before);
        assert!(!left.descriptors.is_empty() && !left.mappings.is_empty() && left.threads > 0);
        drop(context);
        ledger.assert_clean();
        before.assert_restored();
    });
}
