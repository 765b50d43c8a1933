//! Failing each call of the HAL in turn.

use std::collections::BTreeSet;
use std::io::Read;

use wharfage::Wait;
use wharfage::ascend::*;

use crate::stand_in::*;
use crate::support::*;

/// Only the first of these are failed, since timing decides how many there are.
const REPEATED: [&str; 2] = ["prof_channel_read", "prof_channel_poll"];

fn memory(_: Machine) -> Result<()> {
    list().and(host_id())?;
    let device = Device::open(0)?;
    let (mut memory, mut host) = (DeviceMemory::new(&device, 8)?, HostMemory::new(&device, 8)?);
    memory.write(0, &host)?;
    memory.read(0, &mut host)?;
    memory.attributes().map(drop)
}

fn mbufs(_: Machine) -> Result<()> {
    let group = Group::open()?;
    let mut head = Mbuf::build(Block::new(&group, 8)?)?.share().into_unique()?;
    head.append(Mbuf::aligned(&group, 8, 64)?)?;
    head.share().try_clone()?.chain()?;
    Mbuf::from_slice(&group, b"data")?.unbuild()?;
    Ok(())
}

fn queue_on_device(_: Machine) -> Result<()> {
    let device = Device::open(0)?;
    let mut queue = DeviceQueue::create(&device, &holding(4))?;
    queue.grant(std::process::id(), Access::Both)?;
    DeviceQueue::attach(&device, queue.id(), Wait::No)?.enqueue(b"item", Wait::No)?;
    queue.enqueue_by_address(DeviceMemory::new(&device, 8)?, Wait::No)?;
    queue.share().enqueue_by_address(DeviceMemory::new(&device, 8)?, Wait::No)?;
    queue.dequeue(Wait::No)?;
    queue.clear()?;
    queue.reclaim().and(queue.dropped()).map(drop)
}

fn queue_on_host(_: Machine) -> Result<()> {
    let group = Group::open()?;
    let mut queue = LocalQueue::create(&Device::open(0)?, &group, &holding(4))?;
    for _ in 0..2 {
        queue.enqueue(Mbuf::from_slice(&group, b"item")?, Wait::No)?;
    }
    queue.peek(Wait::No).and(queue.dequeue(Wait::No)).map(drop)
}

fn queue_between(_: Machine) -> Result<()> {
    let group = Group::open()?;
    let mut receiver = ExportedQueue::create(&Device::open(0)?, &group, 1, &holding(4))?;
    let mut sender = ImportedQueue::import(&Device::open(1)?, &group, 0, "test", Wait::No)?;
    match receiver.dequeue(Wait::No) {
        Err(Error::Empty) => {}
        other => _ = other?,
    }
    for _ in 0..2 {
        sender.enqueue(Mbuf::from_slice(&group, b"item")?, Wait::No)?;
    }
    receiver.dequeue(Wait::No).map(drop)
}

fn profile(machine: Machine) -> Result<()> {
    let device = Device::open(0)?;
    device.channels()?;
    let (profile, mut reader) = Profile::start(&device, 1, &ProfileOptions::default())?;
    machine.sample(1, Stage::DuringStop, b"tail");
    let once_it_sleeps = || {
        let sleeps = || machine.count("prof_channel_poll") + machine.count("injected") > 0;
        eventually("the driver is polled", sleeps);
        machine.sample(1, Stage::Now, b"a");
    };
    woken_by(once_it_sleeps, || reader.read_timeout(&mut [0], PATIENCE))?;
    profile.stop()?;
    let mut tail = Vec::new();
    reader.read_to_end(&mut tail).unwrap();
    assert_eq!(tail, b"tail");
    Ok(())
}

type Scenario = fn(Machine) -> Result<()>;
const SCENARIOS: [Scenario; 6] =
    [memory, mbufs, queue_on_device, queue_on_host, queue_between, profile];

/// Runs a scenario in a fresh process. Returns its error, if any, and then its log.
fn run(machine: Machine, scenario: usize, failing: Option<(&str, u64)>) -> (String, String) {
    let mut peer = Peer::spawn(|line| {
        let log = tempfile::NamedTempFile::new().unwrap();
        tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).init();
        let result = SCENARIOS[usize::from(line.recv()[0])](machine);
        line.send(result.err().map(|error| error.to_string()).unwrap_or_default().as_bytes());
        line.send(&std::fs::read(log).unwrap());
    });
    machine.reset();
    if let Some((call, skip)) = failing {
        machine.fail(call, skip, if call.starts_with("prof_channel") { -1 } else { 7 });
    }
    peer.line.send(&[scenario as u8]);
    let outcome = (peer.line.receive_text(), peer.line.receive_text());
    peer.finish();
    outcome
}

/// The most that can be left when the driver refuses to release something.
fn may_leave(call: &str) -> &'static [&'static str] {
    match call {
        "halDeviceClose" => &["device"],
        "halMemFree" => &["memory"],
        "halBuffFree" => &["block"],
        "halMbufFree" => &["block", "mbuf"],
        "halQueueDestroy" => &["queue", "block", "mbuf", "memory", "device"],
        "halQueueUnimport" => &["queue"],
        "prof_stop" => &["channel"],
        _ => &[],
    }
}

#[test]
fn failing_each_call_leaks_nothing_and_frees_nothing_twice() {
    on_stand_in(|machine| {
        let mut failed = BTreeSet::new();
        for scenario in 0..SCENARIOS.len() {
            assert_eq!(run(machine, scenario, None), Default::default());
            machine.assert_clean();
            for (call, count) in machine.report().counts.into_iter().filter(|it| it.0 != "wait") {
                for skip in 0..if REPEATED.contains(&&*call) { count.min(4) } else { count } {
                    let (error, log) = run(machine, scenario, Some((&call, skip)));
                    let Report { live, misuses, counts } = machine.report();
                    let case = format!("{call} {skip} of {scenario}: {error:?}, {log:?}, {live:?}");
                    assert!(misuses.is_empty(), "{case}: {misuses:?}");
                    assert!(live.iter().all(|kind| may_leave(&call).contains(&&**kind)), "{case}");
                    if counts.contains_key("injected") {
                        // These two only hint, in some places: at arrivals, and at reusable memory.
                        let is_hint = matches!(&*call, "prof_channel_poll" | "halQueueQueryInfo");
                        let is_told = (error + &log).contains(&format!("{call} failed with"));
                        assert!(is_told || is_hint, "{case}");
                        failed.insert(call.clone());
                    }
                }
            }
        }
        assert_eq!(failed.len(), size_of_val(&machine.api()) / size_of::<fn()>(), "{failed:?}");
        machine.reset();
    });
}
