//! Receiving: threads, back-pressure, silent pipes, stopping and dropping.
//!
//! A broken deadline or a deadlock shows as a test that never ends.

use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use wharfage::packet::{Action, Error, FlowPipe, Match, Port, RxQueue};

use crate::packet_support::*;

/// Many times what a queue holds.
const MANY: u64 = 200_000;
const MOMENT: Duration = Duration::from_millis(5);

/// `MANY` frames of 64 flows, sent by RSS to some of four queues.
fn busy_port(targets: &[usize]) -> (Port, Vec<RxQueue>) {
    let flows: Vec<_> = (0..64).map(|port| udp4(port, 9)).collect();
    let port = port_of(pcap_of(flows.iter().cycle().take(MANY as usize)));
    let queues = queues(&port, 4);
    FlowPipe::root(&port).set_miss(Action::rss(targets.iter().map(|&at| &queues[at]))).unwrap();
    (port, queues)
}

fn assert_complete_and_ordered(by_queue: Vec<Vec<u64>>) {
    assert!(by_queue.iter().all(|numbers| numbers.is_sorted()));
    let mut all = by_queue.concat();
    all.sort();
    assert!(all.into_iter().eq(1..=MANY));
}

/// Ports on a pipe, opened by path and as a reader, with the pipe's other end.
fn piped_ports() -> [(Port, PipeWriter); 2] {
    let [(by_path, first), (as_reader, second)] = [(); 2].map(|()| io::pipe().unwrap());
    let path = format!("/proc/self/fd/{}", by_path.as_raw_fd());
    [(Port::open_capture(path).unwrap(), first), (Port::from_reader(as_reader), second)]
}

fn next_numbers(queue: &mut RxQueue) -> Vec<u64> {
    queue.recv().unwrap().unwrap().iter().map(|frame| frame.number).collect()
}

/// Waits, with `idle` empty, until another queue is full.
fn wait_for_stall(idle: &mut RxQueue) {
    assert!(next_numbers(idle).is_empty());
}

#[test]
fn each_queue_can_have_its_own_thread() {
    let (_, queues) = busy_port(&[0, 1, 2]);
    let spawn = |queue| thread::spawn(|| numbers_by_queue(&mut [queue]).remove(0));
    let threads: Vec<_> = queues.into_iter().map(spawn).collect();
    assert_complete_and_ordered(threads.into_iter().map(|thread| thread.join().unwrap()).collect());
}

#[test]
fn one_thread_can_serve_all_queues_however_traffic_falls() {
    for targets in [&[0, 1, 2, 3][..], &[2], &[0, 3]] {
        assert_complete_and_ordered(numbers_by_queue(&mut busy_port(targets).1));

        let (_, mut queues) = busy_port(targets);
        let (mut by_queue, mut open) = (vec![Vec::new(); 4], true);
        while std::mem::take(&mut open) {
            for (queue, numbers) in queues.iter_mut().zip(&mut by_queue) {
                if let Some(burst) = queue.recv().unwrap() {
                    numbers.extend(burst.iter().map(|frame| frame.number));
                    open = true;
                }
            }
        }
        assert_complete_and_ordered(by_queue);
    }
}

#[test]
fn a_long_file_delivers_its_rare_matches() {
    let (rare, common) = (udp4(1, 1), udp4(2, 2));
    let sent = (1..=MANY).map(|number| if number % 50_000 == 0 { &rare } else { &common });
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(&pcap_of(sent)).unwrap();
    let port = Port::open_capture(file.path()).unwrap();
    let mut queues = queues(&port, 1);
    FlowPipe::root(&port).add(0, Match::udp4().dst_port(1), Action::rss(&queues)).unwrap();
    assert_eq!(numbers_by_queue(&mut queues), [[50_000, 100_000, 150_000, MANY]]);
}

/// A consumer reads a file itself, unless it is slow, polls, or has only some of the queues.
#[test]
fn a_file_gives_the_same_frames_and_fault_whoever_reads_it() {
    // Stretches in which all frames are wanted alternate with those in which few are.
    let is_wanted = |number: usize| (number / 3000).is_multiple_of(2) || number.is_multiple_of(20);
    let data = |number: usize| {
        let padding = number.to_le_bytes().repeat(number % 100);
        [udp4(number as u16, is_wanted(number).into()), padding].concat()
    };
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(&pcap_of((1..=20_000).map(data))).unwrap();
    file.write_all(&[0xff; 20]).unwrap();

    for manner in ["quick", "slow", "polls at times", "another queue at times"] {
        let port = Port::open_capture(file.path()).unwrap();
        let (mut queue, mut _other) = (RxQueue::new(&port).unwrap(), None);
        FlowPipe::root(&port).add(0, Match::udp4().dst_port(1), Action::queue(&queue)).unwrap();
        let mut wanted = (1..=20_000).filter(|&number| is_wanted(number));
        for turn in 0.. {
            let is_time = turn % 5 > 2;
            let received = match manner {
                "polls at times" if is_time => queue.try_recv(),
                "another queue at times" => {
                    _other = is_time.then(|| RxQueue::new(&port).unwrap());
                    queue.recv()
                }
                _ => queue.recv(),
            };
            let Ok(Some(burst)) = received else { break };
            if manner == "slow" {
                thread::sleep(MOMENT);
            }
            for (frame, number) in burst.iter().zip(wanted.by_ref()) {
                assert!(frame.number == number as u64 && frame.data == data(number), "{manner}");
            }
        }
        assert_eq!(wanted.next(), None, "{manner}");
        assert!(matches!(queue.recv(), Err(Error::AbsurdLength { .. })), "{manner}");
    }
}

#[test]
fn a_slow_consumer_makes_the_source_wait() {
    let (port, mut queues) = busy_port(&[1]);
    wait_for_stall(&mut queues[0]);
    let stalled = port.stats().unwrap();
    assert!(stalled.frames < MANY / 4 && stalled.waiting == stalled.frames);
    assert!(queues[0].recv_timeout(MOMENT).unwrap().unwrap().is_empty());
    assert_eq!(port.stats().unwrap(), stalled);

    assert_complete_and_ordered(numbers_by_queue(&mut queues));
    assert_eq!((port.stats().unwrap().delivered, port.stats().unwrap().dropped.total()), (MANY, 0));
}

#[test]
fn dropping_a_full_queue_frees_the_others_and_counts_its_frames() {
    let (port, mut queues) = busy_port(&[3]);
    let to_first = Action::queue(&queues[0]);
    FlowPipe::root(&port).add(0, Match::any().src_port(0), to_first).unwrap();
    wait_for_stall(&mut queues[1]);
    queues.pop();
    assert_eq!(numbers_by_queue(&mut queues)[0].len() as u64, MANY / 64);
    let stats = port.stats().unwrap();
    assert_eq!((stats.delivered, stats.dropped.queue_closed), (MANY / 64, MANY - MANY / 64));
}

#[test]
fn a_file_is_read_to_its_end_after_the_queue_that_was_reading_it_is_dropped() {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(&pcap_of(std::iter::repeat_n(udp4(1, 1), MANY as usize))).unwrap();
    let port = Port::open_capture(file.path()).unwrap();
    let mut queue = catch_all(&port);
    let delivered = next_numbers(&mut queue).len() as u64;
    drop(queue);
    while port.stats().unwrap().frames < MANY {
        thread::sleep(MOMENT);
    }
    assert_eq!(port.stats().unwrap().dropped.queue_closed, MANY - delivered);
}

#[test]
fn stopping_delivers_exactly_what_was_steered() {
    let (port, mut queues) = busy_port(&[1]);
    wait_for_stall(&mut queues[0]);
    port.stop();
    let steered = port.stats().unwrap().frames;
    assert!(steered < MANY);
    assert!(numbers_by_queue(&mut queues)[1].iter().copied().eq(1..=steered));
}

#[test]
fn nothing_is_steered_before_the_first_receive() {
    let (port, mut queues) = busy_port(&[0]);
    thread::sleep(MOMENT);
    assert_eq!(port.stats().unwrap().frames, 0);
    port.stop();
    assert!(queues[0].recv().unwrap().is_none());
}

#[test]
fn a_silent_pipe_holds_back_no_frame_and_no_deadline() {
    for (port, mut pipe) in piped_ports() {
        let mut queue = catch_all(&port);
        assert!(queue.try_recv().unwrap().unwrap().is_empty());
        let capture = pcap_of([udp4(1, 1), udp4(2, 2)]);
        let (most, last_byte) = capture.split_at(capture.len() - 1);
        pipe.write_all(most).unwrap();
        assert_eq!(next_numbers(&mut queue), [1]);
        assert!(queue.recv_timeout(MOMENT).unwrap().unwrap().is_empty());
        pipe.write_all(last_byte).unwrap();
        assert_eq!(queue.recv_timeout(Duration::MAX).unwrap().unwrap().bytes(), 64);

        let sleeper = thread::spawn(move || queue.recv().unwrap().is_none());
        port.stop();
        assert!(sleeper.join().unwrap());
    }
}

#[test]
fn flushed_gzip_data_arrives_before_its_stream_ends() {
    for (port, pipe) in piped_ports() {
        let mut queue = catch_all(&port);
        let mut encoder = flate2::write::GzEncoder::new(pipe, flate2::Compression::default());
        // Longer than the port decompresses at once.
        encoder.write_all(&pcap_of(vec![[0; 1000]; 300])).unwrap();
        encoder.flush().unwrap();
        while next_numbers(&mut queue).last() != Some(&300) {}
        encoder.finish().unwrap();
        assert!(queue.recv().unwrap().is_none());
    }
}

#[test]
fn dropping_a_port_on_a_silent_pipe_lets_go_of_the_pipe() {
    for (port, mut pipe) in piped_ports() {
        let mut queue = catch_all(&port);
        pipe.write_all(&pcap_of([udp4(1, 1)])).unwrap();
        assert_eq!(next_numbers(&mut queue), [1]);
        drop((port, queue));
        let refused = io::copy(&mut io::repeat(0), &mut pipe).unwrap_err();
        assert_eq!(refused.kind(), io::ErrorKind::BrokenPipe);
    }
}

#[test]
fn a_named_pipe_opens_before_its_writer() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("fifo");
    rustix::fs::mkfifoat(rustix::fs::CWD, &path, rustix::fs::Mode::RWXU).unwrap();
    let mut queue = catch_all(&Port::open_capture(&path).unwrap());
    assert!(queue.recv_timeout(MOMENT).unwrap().unwrap().is_empty());
    std::fs::write(&path, pcapng_of([udp4(1, 1)])).unwrap();
    assert_eq!(numbers_by_queue(&mut [queue]), [[1]]);
}

#[test]
fn a_dash_is_standard_input() {
    let Some(mut child) = crate::this_test_alone() else {
        let queue = catch_all(&Port::open_capture("-").unwrap());
        return println!("got {:?}", numbers_by_queue(&mut [queue]));
    };
    let mut child = child.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(&gzip(&pcap_of([udp4(1, 1), udp4(2, 2)]))).unwrap();
    let output = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    assert!(output.contains("got [[1, 2]]"), "{output}");
}

#[test]
fn rules_and_queues_can_change_while_frames_flow() {
    let [(port, mut pipe), _] = piped_ports();
    let (mut first, mut root) = (catch_all(&port), FlowPipe::root(&port));
    let capture = pcap_of([udp4(1, 1)]);
    pipe.write_all(&capture).unwrap();
    assert_eq!(next_numbers(&mut first), [1]);

    let mut second = RxQueue::new(&port).unwrap();
    let rule = root.add(0, Match::udp4(), Action::queue(&second)).unwrap();
    pipe.write_all(&capture[24..]).unwrap();
    assert_eq!(next_numbers(&mut second), [2]);

    assert_eq!(root.remove(rule).unwrap().frames, 1);
    pipe.write_all(&capture[24..]).unwrap();
    assert_eq!(next_numbers(&mut first), [3]);
}

#[test]
fn handles_drop_in_any_order_on_any_thread() {
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let (reader, mut pipe) = io::pipe().unwrap();
        let port = Port::from_reader(reader);
        let (root, mut queue) = (FlowPipe::root(&port), catch_all(&port));
        let feeder = thread::spawn(move || {
            pipe.write_all(&pcap_of([udp4(1, 1)]))?;
            // Zeroes are an endless run of empty frames.
            io::copy(&mut io::repeat(0), &mut pipe)
        });
        assert_eq!(next_numbers(&mut queue)[0], 1);
        let mut handles: [Box<dyn Send>; 3] = [Box::new(port), Box::new(root), Box::new(queue)];
        for at in order {
            let handle = std::mem::replace(&mut handles[at], Box::new(()));
            thread::spawn(|| drop(handle)).join().unwrap();
        }
        assert_eq!(feeder.join().unwrap().unwrap_err().kind(), io::ErrorKind::BrokenPipe);
    }
}

#[test]
fn every_queue_hears_of_a_reader_that_fails_or_panics() {
    struct Broken(fn() -> io::Error);
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(self.0())
        }
    }
    for (reader, cause) in [
        (Broken(|| io::Error::other("bad disk")), "at byte 104: bad disk"),
        (Broken(|| panic!("as this test intends")), "panicked"),
    ] {
        let port = Port::from_reader(io::Cursor::new(pcap_of([udp4(1, 1)])).chain(reader));
        let (mut busy, mut idle) = (catch_all(&port), RxQueue::new(&port).unwrap());
        assert!(idle.recv().unwrap_err().to_string().contains(cause));
        assert_eq!(next_numbers(&mut busy), [1]);
        assert!(busy.recv().unwrap_err().to_string().contains(cause));
    }
}

#[test]
fn a_receive_takes_queues_of_one_port() {
    assert!(matches!(RxQueue::recv_any(&mut []), Err(Error::NoQueues)));
    let mut mixed = [(); 2].map(|()| catch_all(&port_of(vec![])));
    assert!(matches!(RxQueue::recv_any(&mut mixed), Err(Error::UnknownQueue)));
}
