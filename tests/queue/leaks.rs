//! A queue leaves nothing behind, whichever call of the device fails.

use std::assert_matches;

use wharfage::QueChan;
use wharfage::queue::{Error, QueueOptions};
use wharfage::urma::Device;

use crate::support::*;
use crate::traffic::*;

/// Wraps the lane, sleeps, passes large items, and leaves one behind for the teardown.
fn life(device: &Device) -> Result<(), Error> {
    let options = QueueOptions::default().capacity(CAPACITY);
    let mut owner = QueChan::listen_with(&device.open()?, &unique_name(), &options)?;
    let mut producer = QueChan::attach(&device.open()?, owner.address(), PATIENCE)?;
    for (seed, len) in (0..).zip([900, 900, LARGE, 900, 900, 900]) {
        if seed == 1 {
            match owner.dequeue_timeout(MOMENT / 10) {
                Err(Error::TimedOut) => {}
                other => drop(other?),
            }
        }
        producer.push_timeout(&pattern(seed, len), PATIENCE)?;
        assert!(take(&mut owner)?.unwrap() == pattern(seed, len));
    }
    producer.push_timeout(&pattern(0, LARGE * 2), PATIENCE)?;
    producer.close()?;
    owner.close()
}

fn sweep(device: &Device) {
    let judge = |_: &str, result: Result<(), Error>| {
        assert_matches!(
            result,
            Ok(())
                | Err(Error::Device(_)
                    | Error::Refused(_)
                    | Error::PeerLost
                    | Error::ProducerLost
                    | Error::Closed
                    | Error::Unconfirmed(_))
        );
    };
    let failed = fail_each_call(device, |device| promptly(|| life(device)), judge);
    for call in ["urma_create_jetty", "urma_post_jetty_send_wr", "urma_delete_context"] {
        assert!(failed.contains(&call), "{failed:?}");
    }
}

#[test]
fn each_call_fails_in_turn() {
    alone(|| sweep(&Device::software()));
}

#[test]
fn each_call_fails_in_turn_on_an_awkward_device() {
    alone(|| sweep(&Awkward::new(1).device));
}

#[test]
fn either_end_can_go_first_with_items_in_flight() {
    alone(|| {
        let before = Resources::now();
        on_each_device(|device| {
            for round in 0..20 {
                let (mut owner, mut producer) = queue(device);
                for len in [900, LARGE, 9, LARGE * 20] {
                    put(&mut producer, &pattern(0, len));
                }
                (0..round % 5).for_each(|_| drop(owner.try_dequeue()));
                promptly(|| if round % 2 == 0 { drop(owner) } else { drop(producer) });
            }
        });
        before.assert_restored();
    });
}

#[test]
fn an_owner_that_stays_keeps_nothing_of_producers_that_have_gone() {
    alone(|| {
        let spawn = || {
            producer_process(|mut producer, line| {
                put(&mut producer, &pattern(0, LARGE));
                line.recv();
            })
        };
        let peers = [(); 6].map(|()| spawn());
        let mut owner = listen(&device().open().unwrap(), usize::MAX);
        let before = Resources::now();
        for (index, mut peer) in peers.into_iter().enumerate() {
            peer.line.send(owner.address().as_bytes());
            expect(&mut owner, 0, LARGE);
            if index % 2 == 0 {
                peer.kill();
                assert_matches!(take(&mut owner), Err(Error::ProducerLost));
            } else {
                peer.line.nudge();
                peer.finish();
                assert_matches!(owner.try_dequeue(), Err(Error::Empty));
            }
        }
        before.assert_restored();
    });
}
