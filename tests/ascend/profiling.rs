//! Profiling channels.

use std::assert_matches;
use std::io::Read;
use std::thread;
use std::time::{Duration, Instant};

use wharfage::Wait;
use wharfage::ascend::*;

use crate::stand_in::*;
use crate::support::*;

fn start(channel: u32) -> (Profile, ProfileReader) {
    Profile::start(&device(), channel, &ProfileOptions::default()).unwrap()
}

fn rest_of(mut reader: ProfileReader) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).map(|_| bytes).unwrap()
}

#[test]
fn channels_are_listed_and_started_with_their_settings() {
    on_stand_in(|_| {
        let channels = device().channels().unwrap();
        assert_eq!((channels.len(), channels[2].id, &*channels[2].name), (4, 43, "aicore"));
        let options = ProfileOptions::default().period(7).config(b"events");
        let (profile, reader) = Profile::start(&device(), 43, &options).unwrap();
        let refusal = |id| Profile::start(&device(), id, &options).unwrap_err().to_string();
        assert!(refusal(43).contains("running already"));
        assert!(refusal(2).contains("does this NPU have that channel"));
        assert!(refusal(160).contains("from 0 to 159"));
        let long = options.config(&[0; 129]);
        assert_matches!(Profile::start(&device(), 1, &long), Err(Error::Limit { .. }));
        profile.stop().unwrap();
        assert_eq!(rest_of(reader), b"events\x07\0\0\0");
    });
}

#[test]
fn dropping_stops_and_the_reader_gets_the_tail_and_none_of_the_next_run() {
    on_stand_in(|machine| {
        for no_flush in [0, 1] {
            machine.set("no_flush", no_flush);
            let (profile, reader) = start(1);
            let all = pattern(1, 3 << 20);
            let stages = [Stage::Now, Stage::AfterFlush, Stage::DuringStop];
            all.chunks(1 << 20)
                .zip(stages)
                .for_each(|(part, stage)| machine.sample(1, stage, part));
            drop(profile);
            machine.assert_clean();
            let _next = start(1);
            machine.sample(1, Stage::Now, b"next");
            assert!(rest_of(reader) == all);
        }
    });
}

#[test]
fn flushing_releases_what_the_device_holds() {
    on_stand_in(|machine| {
        let ((profile, mut reader), mut buffer) = (start(1), [0; 3]);
        machine.sample(1, Stage::AfterFlush, b"abcde");
        assert_matches!(reader.read_timeout(&mut buffer, Wait::No), Err(Error::Empty));
        assert_eq!(profile.flush().unwrap(), 5);
        assert_eq!((reader.read(&mut buffer).unwrap(), &buffer), (3, b"abc"));
        assert_eq!(profile.flush().unwrap(), 2);
        assert_eq!(reader.read(&mut []).unwrap(), 0);
    });
}

#[test]
fn short_waits_never_reach_the_poll_that_counts_seconds() {
    on_stand_in(|machine| {
        let (_profile, reader) = start(1);
        assert_matches!(ProfileReader::wait_any([&reader], Wait::No), Err(Error::Empty));
        for time in [Duration::ZERO, MOMENT] {
            let start = Instant::now();
            assert_matches!(ProfileReader::wait_any([&reader], time), Err(Error::TimedOut));
            assert!(start.elapsed() >= time);
        }
        assert_eq!(machine.count("prof_channel_poll"), 0);
        assert_matches!(ProfileReader::wait_any([], Wait::Forever), Err(Error::Invalid(_)));
    });
}

#[test]
fn waiting_on_many_names_those_with_bytes_or_an_end_until_they_are_read() {
    on_stand_in(|machine| {
        let (mut profiles, mut readers): (Vec<_>, Vec<_>) =
            [1, 7, 43].map(start).into_iter().unzip();
        let once_it_sleeps = || {
            eventually("the driver is polled", || machine.count("prof_channel_poll") > 0);
            machine.sample(7, Stage::Now, b"ab");
        };
        let ready = woken_by(once_it_sleeps, || ProfileReader::wait_any(&readers, PATIENCE));
        assert_eq!(ready.unwrap(), [1]);
        readers[1].read_exact(&mut [0]).unwrap();
        profiles.pop();
        assert_eq!(ProfileReader::wait_any(&readers, Wait::No).unwrap(), [1, 2]);
    });
}

#[test]
fn beside_another_library_the_poll_is_left_to_it() {
    on_stand_in(|machine| {
        let adopted = Device::adopt(0).unwrap();
        let (_profile, mut reader) = Profile::start(&adopted, 1, &Default::default()).unwrap();
        woken_by(|| machine.sample(1, Stage::Now, b"a"), || reader.read_exact(&mut [0])).unwrap();
        assert_eq!(machine.count("prof_channel_poll"), 0);
    });
}

#[test]
fn starting_reading_and_stopping_on_different_threads_loses_nothing() {
    on_stand_in(|machine| {
        let run = |channel: u32| {
            for round in 0..5 {
                let (profile, reader) = thread::spawn(move || start(channel)).join().unwrap();
                let reading = thread::spawn(|| rest_of(reader));
                let all = pattern(u64::from(channel) + round, 100_000);
                for part in all[..90_000].chunks(3000) {
                    machine.sample(channel, Stage::Now, part);
                    thread::yield_now();
                }
                machine.sample(channel, Stage::DuringStop, &all[90_000..]);
                profile.stop().unwrap();
                assert!(reading.join().unwrap() == all);
            }
        };
        thread::scope(|scope| [1, 7, 43].iter().for_each(|&id| _ = scope.spawn(move || run(id))));
    });
}

#[test]
fn a_stop_that_may_have_lost_samples_is_no_clean_end() {
    on_stand_in(|machine| {
        let (profile, mut reader) = start(1);
        machine.sample(1, Stage::Now, b"kept");
        machine.fail("halProfDataFlush", 0, -1);
        drop(profile);
        let mut bytes = Vec::new();
        let message = reader.read_to_end(&mut bytes).unwrap_err().to_string();
        assert_eq!(
            (&*bytes, &*message),
            (&b"kept"[..], "halProfDataFlush failed with PROF_ERROR (-1)")
        );
    });
}

#[test]
fn a_reader_that_races_a_failing_stop_gets_the_error_before_the_end() {
    on_stand_in(|machine| {
        for _ in 0..20 {
            let (profile, mut reader) = Profile::start(&device(), 1, &Default::default()).unwrap();
            machine.fail("halProfDataFlush", 0, 7);
            let read = || loop {
                match reader.read_timeout(&mut [0], wharfage::Wait::No) {
                    Err(Error::Empty) => std::thread::yield_now(),
                    other => return other,
                }
            };
            assert!(woken_by(|| drop(profile), read).is_err());
        }
    });
}
