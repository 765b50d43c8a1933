//! Polling, sleeping, and being woken.

use std::assert_matches;
use std::os::fd::AsFd;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use wharfage::Wait;
use wharfage::urma::*;

use crate::support::*;

#[test]
fn an_idle_wait_runs_out_at_its_deadline() {
    everywhere(|device| {
        let mut end = End::new(device);
        assert_matches!(end.jetty.poll(), Ok(None));
        assert_matches!(end.jetty.wait(Wait::No), Err(Error::TimedOut));
        let start = Instant::now();
        assert_matches!(end.jetty.wait(MOMENT), Err(Error::TimedOut));
        assert_matches!(end.jetty.wait_send(start + MOMENT * 2), Err(Error::TimedOut));
        assert!((MOMENT * 2..PATIENCE).contains(&start.elapsed()));
    });
}

#[test]
fn polling_alone_completes_a_send_whose_receiver_is_busy_elsewhere() {
    everywhere(|device| {
        let Pair { mut near, mut far, target, .. } = Pair::new(device);
        for _ in 0..3 {
            far.post_recv(0);
            near.jetty.post(Request::send(&target, b"ping")).unwrap();
            eventually("it completes", || {
                near.jetty.poll().unwrap().is_some_and(|sent| sent.status == Status::SUCCESS)
            });
            assert_eq!(&far.jetty.poll().unwrap().unwrap().buffers[0][..], b"ping");
        }
    });
}

#[test]
fn a_send_waits_for_its_receive_and_then_wakes_the_sleeping_sender() {
    everywhere(|device| {
        let Pair { mut near, mut far, target, .. } = Pair::new(device);
        for _ in 0..2 {
            near.jetty.post(Request::send(&target, b"early")).unwrap();
            assert_matches!(near.jetty.wait_send(MOMENT), Err(Error::TimedOut));
            assert_eq!(woken_by(|| far.post_recv(0), || near.sent()).status, Status::SUCCESS);
        }
        for _ in 0..2 {
            assert_eq!(&far.received().buffers[0][..], b"early");
        }
    });
}

#[test]
fn a_sleeping_receiver_is_woken_by_a_sender_that_makes_no_further_call() {
    everywhere(|device| {
        let Pair { mut near, mut far, target, remote } = Pair::new(device);
        for request in [Request::write(&target, b"a", &remote, 0), Request::send(&target, b"b")] {
            far.post_recv(0);
            let post = || near.jetty.post(request.immediate(5)).unwrap();
            assert_eq!(woken_by(post, || far.received()).immediate, Some(5));
        }
    });
}

#[test]
fn threads_that_share_a_jfce_each_get_their_own_wake_ups() {
    everywhere(|device| {
        let context = device.open().unwrap();
        let (jfce, config) = (Jfce::new(&context).unwrap(), QueueOptions::new(&context));
        let new = || Jetty::with_options(&jfce, &config).unwrap();
        let play = |mut jetty: Jetty, other: JettyDescriptor, serves: bool| {
            let target = context.import_jetty(&other).unwrap();
            let mut dice = fastrand::Rng::with_seed(other.id().id.into());
            for turn in 0..400 {
                if (turn % 2 == 0) == serves {
                    // Around the time at which the other side goes from polling to sleep.
                    sleep(Duration::from_micros(dice.u64(0..150)));
                    jetty.post(Request::send(&target, b"").immediate(turn)).unwrap();
                    assert_eq!(promptly(|| jetty.wait(PATIENCE)).unwrap().status, Status::SUCCESS);
                } else {
                    jetty.post_recv(0, Buffers::None).unwrap();
                    assert_eq!(promptly(|| jetty.wait(PATIENCE)).unwrap().immediate, Some(turn));
                }
            }
        };
        scope(|scope| {
            for (one, other) in (0..3).map(|_| (new(), new())) {
                let (to_one, to_other) = (one.descriptor(), other.descriptor());
                scope.spawn(move || play(one, to_other, true));
                scope.spawn(move || play(other, to_one, false));
            }
        });
    });
}

#[test]
fn a_jfce_names_each_of_many_jfcs_once_and_its_descriptor_can_be_polled() {
    everywhere(|device| {
        let (mut near, context) = (End::new(device), device.open().unwrap());
        let (jfce, config) = (Jfce::new(&context).unwrap(), QueueOptions::new(&context));
        let is_readable = |time: Duration| {
            let fds = &mut [PollFd::from_borrowed_fd(jfce.as_fd(), PollFlags::IN)];
            poll(fds, Some(&Timespec::try_from(time).unwrap())).unwrap() == 1
        };
        let new = |_| Jfr::new(Jfc::new(&jfce, config.receive_depth).unwrap(), &config).unwrap();
        // More than one call of the device reports.
        let mut jfrs: Vec<_> = (0..40).map(new).collect();
        for jfr in &mut jfrs {
            jfr.post(0, Buffers::None).unwrap();
            jfr.arm().unwrap();
        }
        assert!(!is_readable(Duration::ZERO));

        let mut expected = Vec::new();
        for jfr in &jfrs[3..] {
            let target = near.context.import_jetty(&jfr.descriptor()).unwrap();
            assert_eq!(near.complete(Request::send(&target, b"")).status, Status::SUCCESS);
            expected.push(jfr.jfc().id());
        }
        while !expected.is_empty() {
            assert!(is_readable(PATIENCE), "{} events are missing", expected.len());
            while let Some(id) = jfce.poll().unwrap() {
                expected.remove(expected.iter().position(|other| *other == id).unwrap());
            }
        }
        assert_matches!(jfce.wait(MOMENT), Err(Error::TimedOut));
        assert!(!is_readable(Duration::ZERO));
    });
}
