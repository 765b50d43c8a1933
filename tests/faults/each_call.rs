//! Failing each URMA call in turn leaves nothing behind.

use std::assert_matches;

use wharfage::urma::*;

use crate::support::*;

/// Makes one of everything, uses it, and ends with work in flight.
fn life(device: &Device, closes: bool) -> Result<()> {
    let context = device.open()?;
    let (jfce, config) = (Jfce::new(&context)?, QueueOptions::new(&context));
    let mut jetty = Jetty::with_options(&jfce, &config)?;
    let mut jfs = Jfs::new(Jfc::new(&jfce, config.send_depth + 1)?, &config)?;
    let mut jfr = Jfr::new(Jfc::new(&jfce, config.receive_depth)?, &config)?;
    let token_id = TokenId::new(&context)?;
    let terms = SegmentOptions::from(Access::Atomic).token_id(&token_id);
    let segment = Segment::new(&context, 8192, terms)?;
    drop(token_id);
    let remote = context.import_segment(&segment.descriptor())?;
    let to_jetty = context.import_jetty(&jetty.descriptor())?;
    let to_jfr = context.import_jetty(&jfr.descriptor())?;
    // A pool each, so that a leak of the wrong one shows.
    let buffer = || BufferPool::new(&context, 1, 64).map(|pool| pool.take().unwrap());

    jfr.post(0, buffer()?)?;
    jfr.arm()?;
    jfr.warn_below(1)?;
    jetty.post(Request::write(&to_jfr, buffer()?, &remote, 0).immediate(1))?;
    // Its event is left for the teardown to acknowledge.
    assert_eq!(jfce.wait(PATIENCE)?, jfr.jfc().id());
    assert_eq!(jetty.wait(PATIENCE)?.status, Status::SUCCESS);
    assert_matches!(context.wait_event(PATIENCE)?, Event::ReceivesLow(_));

    let path = context.paths(&jfr.descriptor(), PathKind::Rtp, 1)?[0];
    context.import_jetty_via(&jfr.descriptor(), &path)?.close()?;
    let mut connection = config.clone();
    connection.mode = Mode::Connection;
    let mut one = Jetty::with_options(&jfce, &connection)?;
    let mut other = Jetty::with_options(&jfce, &connection)?;
    let (to_one, to_other) = (
        context.import_jetty(&one.descriptor())?,
        context.import_jetty_via(&other.descriptor(), &path)?,
    );
    one.bind(&to_other)?;
    other.bind(&to_one)?;
    one.post(Request::fetch_add(&to_other, &remote, 0, 1_u64))?;

    jetty.post_recv(0, buffer()?)?;
    jetty.post(Request::send(&to_jfr, buffer()?))?;
    jfs.post(Request::read(&to_jetty, buffer()?, &remote, 0))?;
    jfs.post(Request::send(&to_jfr, segment.range(0..8)))?;
    if !closes {
        return Ok(());
    }
    let queues = [
        one.close(),
        other.close(),
        to_one.close(),
        to_other.close(),
        jetty.close(),
        jfs.close(),
        jfr.close(),
    ];
    let others = [to_jetty.close(), to_jfr.close(), remote.close(), segment.close(), jfce.close()];
    queues.into_iter().chain(others).chain([context.close()]).collect()
}

fn sweep(device: &Device, closes: bool) {
    let judge = |call: &str, result: Result<()>| {
        let in_teardown = ["modify", "draining", "flush", "delete", "_un", "free"];
        let in_teardown = in_teardown.iter().any(|part| call.contains(part));
        match result {
            Err(Error::Call { call: named, .. }) => assert!(call.starts_with(named), "{named}"),
            // What goes with its last user has no `close`, so its context is the first to notice.
            Err(Error::InUse) => {
                assert_matches!(
                    (closes, call),
                    (true, "urma_unregister_seg" | "urma_free_token_id")
                );
            }
            other => assert_matches!(other, Ok(()) if in_teardown && !closes),
        }
    };
    let failed = fail_each_call(device, |device| life(device, closes), judge);
    // All of the table but init, logging, the two frees and the two acks; polls count twice.
    let in_table = size_of::<wharfage::sys::urma::Api>() / size_of::<usize>();
    assert_eq!(failed.len(), in_table - 6 + 1, "{failed:?}");
}

#[test]
fn dropping_after_any_failure_leaves_nothing() {
    alone(|| sweep(&Device::software(), false));
}

#[test]
fn closing_reports_any_failure_and_leaves_nothing() {
    alone(|| sweep(&Device::software(), true));
}

#[test]
fn an_awkward_device_is_stopped_before_its_memory_goes_whatever_fails() {
    alone(|| sweep(&Awkward::new(0).device, false));
}

#[test]
fn running_out_of_descriptors_at_any_point_is_an_error_that_leaves_nothing() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    alone(|| {
        let (before, original) = (Resources::now(), getrlimit(Resource::Nofile));
        let set_up = |device: &Device| -> Result<_> {
            let context = device.open()?;
            let (jetty, segment) =
                (Jetty::new(&context)?, Segment::new(&context, 8, Access::Read)?);
            let target = context.import_jetty(&jetty.descriptor())?;
            Ok((context.import_segment(&segment.descriptor())?, target, jetty, segment))
        };
        let refusals = (0..100).take_while(|&limit| {
            let ledger = Ledger::over(&Device::software());
            setrlimit(Resource::Nofile, Rlimit { current: Some(limit), ..original }).unwrap();
            let result = set_up(&ledger.device).map(drop);
            setrlimit(Resource::Nofile, original).unwrap();
            ledger.assert_clean();
            before.assert_restored();
            result.is_err_and(|error| {
                assert!(error.to_string().contains("Too many open files"), "{error}");
                true
            })
        });
        assert_matches!(refusals.count(), 8..100);
    });
}
