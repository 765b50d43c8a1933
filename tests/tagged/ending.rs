//! Peers that close, die, stop or come back, and endpoints that are dropped in mid-transfer.

use std::assert_matches;

use wharfage::Wait;
use wharfage::tagged::{Peer, *};
use wharfage::urma::Device;

use crate::rig::*;
use crate::support::{Peer as Process, *};

/// Tells the test its address, sends the messages that it is told to, and then does nothing more.
fn send_and_stay(line: &mut Line) {
    let address = line.receive_text();
    let mut endpoint = if address.is_empty() { endpoint() } else { endpoint_at(&address) };
    line.send(endpoint.address().to_string().as_bytes());
    let peer = endpoint.peer(&line.receive_text()).unwrap();
    let sizes: Vec<usize> =
        line.receive_text().split_whitespace().map(|size| size.parse().unwrap()).collect();
    for &size in &sizes {
        endpoint.send(peer.tag(1), &pattern(1, size), PATIENCE).unwrap();
    }
    // What is only on its way dies with this process. A flush would wait for a large one's receive.
    if sizes.iter().all(|&size| size < LARGE) {
        endpoint.flush(PATIENCE).unwrap();
    }
    line.nudge();
    line.recv();
}

fn start(process: &mut Process, at: &str, endpoint: &mut Endpoint, sizes: &[usize]) -> Peer {
    process.line.send(at.as_bytes());
    let peer = endpoint.peer(&process.line.receive_text()).unwrap();
    process.line.send(endpoint.address().to_string().as_bytes());
    process.line.send(sizes.iter().map(|size| format!("{size} ")).collect::<String>().as_bytes());
    process.line.recv();
    peer
}

#[test]
fn a_dead_peer_fails_what_names_it_and_nothing_else() {
    on_each_transport(|_| {
        let mut process = Process::spawn(send_and_stay);
        let Two { a, b, to_b, from_a } = &mut Two::new();
        let victim = start(&mut process, "", b, &[LARGE, 10, LARGE, 20, 30]);
        let from_victim = Filter::tag(1).from(victim);
        let claims = [(); 2].map(|()| b.claim(from_victim, PATIENCE).unwrap());
        std::thread::sleep(10 * MOMENT);
        b.connect(victim, PATIENCE).unwrap();
        let named = [
            b.post_recv(Filter::tag(2).from(victim), vec![7], 0).unwrap(),
            b.post_send(victim, vec![7; LARGE], Report::on_failure(0)).unwrap(),
        ];
        let others = [Filter::tag(2), Filter::tag(2).from(*from_a)];
        let others = others.map(|filter| b.post_recv(filter, vec![0; LARGE], 0).unwrap());
        process.kill();

        for ticket in named {
            let completion = promptly(|| b.wait_for(ticket, PATIENCE)).unwrap();
            assert_matches!(completion.result, Err(Error::PeerLost));
            assert_eq!(completion.buffers[0][0], 7);
        }
        assert_matches!(b.send(victim, b"", PATIENCE), Err(Error::PeerLost));
        let [large, little] = claims.map(|claim| b.recv_claimed(claim, &mut [0; LARGE]));
        assert_matches!((large, little), (Err(Error::PeerLost), Ok(Envelope { len: 10, .. })));
        // A receive that names it stops at the message that was lost. Others take what is whole.
        assert_matches!(b.recv(from_victim, &mut [0; 99], PATIENCE), Err(Error::PeerLost));
        assert_eq!([(); 2].map(|()| receive(b, 1)), [pattern(1, 20), pattern(1, 30)]);

        assert!(b.poll().is_none());
        for ticket in others {
            a.send(to_b.tag(2), &pattern(2, LARGE), PATIENCE).unwrap();
            assert_eq!(b.wait_for(ticket, PATIENCE).unwrap().bytes(), pattern(2, LARGE));
        }
    });
}

#[test]
fn a_wildcard_receive_outlives_a_sender_that_dies_in_mid_message() {
    let mut process = Process::spawn(send_and_stay);
    let Two { a, b, to_b, .. } = &mut Two::new();
    const HUGE: usize = 16 << 20;
    let victim = start(&mut process, "", b, &[HUGE]);
    b.peek(1, PATIENCE).unwrap();
    let tickets = [1, 2].map(|id| b.post_recv(1, vec![0; HUGE], id).unwrap());
    assert!(b.poll().is_none() && !b.cancel(tickets[0]));
    process.kill();
    std::thread::sleep(10 * MOMENT);
    assert_matches!(b.peek(Filter::tag(2).from(victim), PATIENCE), Err(Error::PeerLost));
    assert_matches!(b.wait(MOMENT), Err(Error::TimedOut));
    for id in [1, 2] {
        a.send(to_b.tag(1), b"whole", PATIENCE).unwrap();
        let completion = b.wait(PATIENCE).unwrap();
        assert_eq!((completion.id, completion.bytes()), (id, &b"whole"[..]));
    }
}

#[test]
fn a_peer_that_dies_without_having_sent_is_noticed() {
    on_each_transport(|_| {
        let mut process = Process::spawn(send_and_stay);
        let mut endpoint = endpoint();
        let victim = start(&mut process, "", &mut endpoint, &[]);
        endpoint.send(victim, &pattern(1, LARGE), PATIENCE).unwrap();
        let filter = Filter::any_tag().from(victim);
        let result = woken_by(|| process.kill(), || endpoint.recv(filter, &mut [], PATIENCE));
        assert_matches!(result, Err(Error::PeerLost));
        // The copy was never received, and that is told both ways.
        assert_matches!(endpoint.poll(), Some(Completion { result: Err(Error::PeerLost), .. }));
        assert_matches!(endpoint.flush(PATIENCE), Err(Error::PeerLost | Error::Unconfirmed(_)));
        endpoint.close_timeout(PATIENCE).unwrap();
    });
}

#[test]
fn a_restarted_peer_is_back_when_it_calls_or_is_called() {
    let mut lives = [(); 4].map(|()| Process::spawn(send_and_stay)).into_iter();
    let (mut endpoint, name) = (endpoint(), fresh_name());
    let mut process = lives.next().unwrap();
    let peer = start(&mut process, &name, &mut endpoint, &[1]);
    let filter = Filter::tag(1).from(peer);

    // Both the death and the return happen while this endpoint is elsewhere.
    let stale = endpoint.post_recv(Filter::tag(2).from(peer), Parts::None, 0).unwrap();
    process.kill();
    let mut process = lives.next().unwrap();
    assert_eq!(start(&mut process, &name, &mut endpoint, &[2, LARGE]), peer);
    assert_eq!([(); 3].map(|()| receive(&mut endpoint, filter).len()), [1, 2, LARGE]);
    assert_matches!(endpoint.wait_for(stale, Wait::No).unwrap().result, Err(Error::PeerLost));

    process.kill();
    assert_matches!(endpoint.peek(filter, PATIENCE), Err(Error::PeerLost));
    let mut process = lives.next().unwrap();
    start(&mut process, &name, &mut endpoint, &[3]);
    assert_eq!(receive(&mut endpoint, filter).len(), 3);
    endpoint.connect(peer, PATIENCE).unwrap();

    process.kill();
    assert_matches!(endpoint.peek(filter, PATIENCE), Err(Error::PeerLost));
    let mut process = lives.next().unwrap();
    start(&mut process, &name, &mut endpoint, &[]);
    assert_matches!(endpoint.peek(filter, PATIENCE), Err(Error::PeerLost));
    endpoint.connect(peer, PATIENCE).unwrap();
    endpoint.send(peer, b"again", PATIENCE).unwrap();
    assert_matches!(endpoint.peek(filter, MOMENT), Err(Error::TimedOut));
}

#[test]
fn all_that_a_peer_sent_before_its_restart_is_received() {
    const COUNT: u64 = 800;
    let (mut b, name) = (endpoint(), fresh_name());
    let mut a = endpoint_at(&name);
    let to_b = introduce(&mut a, &b);
    a.connect(to_b, PATIENCE).unwrap();
    // Every other message is expected, which makes for the most turns.
    (0..COUNT / 2).for_each(|_| _ = b.post_recv(0, Parts::None, 0).unwrap());
    (0..COUNT).for_each(|number| a.send(to_b.tag(number % 2), b"", PATIENCE).unwrap());
    drop(a);
    let mut a = endpoint_at(&name);
    let to_b = introduce(&mut a, &b);
    a.connect(to_b, PATIENCE).unwrap();
    serve(&mut b);
    assert_eq!(b.count(Direction::Receive).succeeded, COUNT / 2);
    (0..COUNT / 2).for_each(|_| _ = b.recv(1, &mut [], Wait::No).unwrap());
}

#[test]
fn deadlines_hold_against_a_stopped_peer() {
    let mut process = Process::spawn(send_and_stay);
    let mut endpoint = endpoint();
    let peer = start(&mut process, "", &mut endpoint, &[]);
    endpoint.connect(peer, PATIENCE).unwrap();
    process.stop();
    promptly(|| {
        endpoint.send(peer, &pattern(1, LARGE), MOMENT).unwrap();
        while endpoint.send(peer, &[0; 1000], MOMENT).is_ok() {}
        assert_matches!(endpoint.flush(MOMENT), Err(Error::TimedOut));
        assert_matches!(endpoint.close_timeout(MOMENT), Err(Error::TimedOut));
    });
}

#[test]
fn closing_delivers_what_was_sent_and_then_says_so() {
    everywhere(|device| {
        let (mut b, mut a) = (endpoint_with(device, &small()), endpoint_with(device, &small()));
        let (to_b, from_a) = (introduce(&mut a, &b), introduce(&mut b, &a));
        b.connect(from_a, PATIENCE).unwrap();
        let never = b.post_recv(Filter::tag(9).from(from_a), Parts::None, 0).unwrap();
        // Not even connected yet.
        for size in SIZES {
            a.post_send(to_b.tag(1), pattern(1, size), 0).unwrap();
        }
        std::thread::scope(|scope| {
            scope.spawn(|| promptly(|| a.close_timeout(PATIENCE)).unwrap());
            assert_matches!(b.wait_for(never, PATIENCE).unwrap().result, Err(Error::Closed));
            for size in SIZES {
                assert_eq!(receive(&mut b, Filter::tag(1).from(from_a)), pattern(1, size));
            }
        });
        assert_matches!(b.peek(Filter::tag(1).from(from_a), PATIENCE), Err(Error::Closed));
        eventually("a send fails", || matches!(b.send(from_a, b"", PATIENCE), Err(Error::Closed)));
    });
}

#[test]
fn what_is_sent_after_the_receiver_has_closed_is_not_flushed() {
    for _ in 0..50 {
        let Two { mut a, b, to_b, .. } = Two::new();
        drop(b);
        assert_matches!(
            a.send(to_b, b"late", PATIENCE).and_then(|()| a.flush(PATIENCE)),
            Err(Error::Closed)
        );
    }
}

#[test]
fn peers_that_close_on_each_others_messages_do_not_wait() {
    let Two { mut a, mut b, to_b, from_a } = Two::new();
    a.send(to_b, &pattern(1, LARGE), PATIENCE).unwrap();
    b.send(from_a, &pattern(1, LARGE), PATIENCE).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| assert_matches!(promptly(|| a.close_timeout(PATIENCE)), Err(Error::Closed)));
        assert_matches!(promptly(|| b.close_timeout(PATIENCE)), Err(Error::Closed));
    });
}

#[test]
fn either_end_can_be_dropped_with_transfers_in_flight() {
    for drops_receiver in [true, false] {
        let awkward = Awkward::new(1);
        let ledger = Ledger::over(&awkward.device);
        let Two { mut a, mut b, to_b, from_a } = Two::with(&ledger.device, &small());
        for tag in 0..3 {
            a.post_send(to_b.tag(tag), shared(&a, &pattern(tag, 5 * LARGE)), tag).unwrap();
        }
        let claim = b.claim(2, PATIENCE).unwrap();
        awkward.pause(true);
        b.post_recv(Filter::tag(0).from(from_a), vec![0; 5 * LARGE], 0).unwrap();
        assert!(b.poll().is_none());
        if drops_receiver {
            drop(b);
            for _ in 0..3 {
                let completion = promptly(|| a.wait(PATIENCE)).unwrap();
                assert_matches!(completion.result, Err(Error::Closed));
                assert_eq!(*completion.buffers[0], pattern(completion.id, 5 * LARGE));
            }
            awkward.pause(false);
            drop((claim, a));
        } else {
            assert_matches!(a.close_timeout(Wait::No), Err(Error::TimedOut));
            awkward.pause(false);
            assert_matches!(b.wait(PATIENCE).unwrap().result, Err(Error::PeerLost | Error::Closed));
            drop((b, claim));
        }
        ledger.assert_clean();
    }
}

#[test]
fn a_forked_child_leaves_the_parents_links_alone() {
    alone(|| {
        let Two { mut a, mut b, to_b, .. } = Two::with(&Device::preferred().unwrap(), &small());
        a.post_send(to_b.tag(1), pattern(1, LARGE), 0).unwrap();
        let claim = b.claim(1, PATIENCE).unwrap();
        let (claim, mut b, mut a) = drop_in_a_fork((claim, b, a), || true);
        assert_matches!(a.wait(MOMENT), Err(Error::TimedOut));
        let mut buffer = vec![0; LARGE];
        b.recv_claimed(claim, &mut buffer).unwrap();
        assert_eq!(buffer, pattern(1, LARGE));
        a.wait(PATIENCE).unwrap().into_result().unwrap();
    });
}
