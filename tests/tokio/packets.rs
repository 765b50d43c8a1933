//! Frames, from captures and interfaces, by `epoll` and by tokio.

use std::io::{self, Write};
use std::time::Duration;

use rustix::event::epoll::EventFlags;
use tokio::time::timeout;
use wharfage::packet::{Action, Backend, FlowPipe, Port, RxQueue};

use crate::epoll::{LEVEL, Watched};
use crate::lab::{Lab, NEAR};
use crate::packet_support::{catch_all, pcap_of, port_of, queues, udp4};
use crate::support::{MOMENT, PATIENCE};
use crate::{run, run_on, two_threads};

/// `Some(0)` at the end.
fn try_count(queue: &mut RxQueue) -> Option<usize> {
    queue.try_recv().unwrap().map_or(Some(0), |burst| Some(burst.len()).filter(|&len| len > 0))
}

/// Each frame must wake it, by either means, and so must the end.
fn wakes_for_each(port: Port, mut send: impl FnMut(), trigger: EventFlags) {
    let mut queue = Watched::new(catch_all(&port), trigger);
    for _ in 0..3 {
        queue.fall_asleep(try_count);
        send();
        assert!(queue.wakes_within(PATIENCE));
        assert_eq!(queue.until(try_count), 1);
    }
    run(async {
        let mut queue = wharfage::tokio::RxQueue::new(queue.handle).unwrap();
        for _ in 0..3 {
            assert!(timeout(MOMENT / 6, queue.recv()).await.is_err());
            send();
            assert_eq!(queue.recv().await.unwrap().unwrap().len(), 1);
        }
        let stop = async {
            tokio::time::sleep(MOMENT / 6).await;
            port.stop();
        };
        assert!(tokio::join!(queue.recv(), stop).0.unwrap().is_none());
    });
}

#[test]
fn a_piped_capture_wakes_for_each_frame() {
    for trigger in [LEVEL, EventFlags::ET] {
        let ((reader, mut writer), capture) = (io::pipe().unwrap(), pcap_of([udp4(1, 9)]));
        let (header, record) = capture.split_at(24);
        writer.write_all(header).unwrap();
        wakes_for_each(Port::from_reader(reader), || writer.write_all(record).unwrap(), trigger);
    }
}

#[test]
#[ignore = "needs root, for a network namespace"]
fn an_interface_wakes_for_each_frame() {
    for (backend, trigger) in [(Backend::Socket, LEVEL), (Backend::Xdp, EventFlags::ET)] {
        let lab = Lab::new();
        let (port, wire) = (Port::builder(NEAR).backend(backend).open().unwrap(), lab.wire());
        wakes_for_each(port, || wire.send(&udp4(1, 9)), trigger);
    }
}

#[test]
fn tasks_with_time_outs_get_every_frame_of_a_capture() {
    const FRAMES: u64 = 100_000;
    let flows: Vec<_> = (0..64).map(|port| udp4(port, 9)).collect();
    let port = port_of(pcap_of(flows.iter().cycle().take(FRAMES as usize)));
    let queues = queues(&port, 3);
    FlowPipe::root(&port).set_miss(Action::rss(&queues)).unwrap();
    run_on(&two_threads(), async {
        let receive = |queue| {
            tokio::spawn(async move {
                let (mut queue, mut all) =
                    (wharfage::tokio::RxQueue::new(queue).unwrap(), Vec::new());
                loop {
                    match timeout(Duration::ZERO, queue.recv()).await.map(Result::unwrap) {
                        Ok(Some(burst)) => all.extend(burst.iter().map(|frame| frame.number)),
                        Ok(None) => break all,
                        Err(_) => {}
                    }
                }
            })
        };
        let tasks: Vec<_> = queues.into_iter().map(receive).collect();
        let mut all = futures_util::future::try_join_all(tasks).await.unwrap().concat();
        all.sort();
        assert!(all.into_iter().eq(1..=FRAMES));
    });
}
