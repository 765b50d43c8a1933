//! 64 processes exchange checked data all to all, while some are killed.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use wharfage::urma::*;

use crate::counting::LIVE_BYTES;
use crate::support::*;

const MEMBERS: usize = 64;
/// The victims die during the first rounds, and are dead for the last.
const FIRST_ROUNDS: Range<usize> = 0..4;
const LAST_ROUNDS: Range<usize> = 4..6;
const BODY: usize = 777;
/// All of them may share two busy cores.
const CROWDED: Duration = PATIENCE.saturating_mul(6);

fn is_victim(member: usize) -> bool {
    member % 8 == 3
}

fn body(from: usize, to: usize, round: usize) -> Vec<u8> {
    pattern((from << 16 | to << 8 | round) as u64, BODY)
}

fn slot(member: usize, round: usize) -> usize {
    (round * MEMBERS + member) * BODY
}

struct Member {
    index: usize,
    jetty: Jetty,
    outgoing: Segment,
    incoming: Segment,
    peers: Vec<(RemoteJetty, RemoteSegment)>,
    /// By member, how many messages have come from it.
    heard: [usize; MEMBERS],
}

impl Member {
    fn join(context: &Context, index: usize, line: &mut Line) -> Self {
        let size = slot(0, LAST_ROUNDS.end);
        let outgoing = Segment::new(context, size, Access::Local).unwrap();
        let region = if index.is_multiple_of(3) {
            Region::owning(vec![0_u8; size])
        } else {
            Region::new(size).unwrap()
        };
        let incoming = Segment::register(context, &region, Access::ReadWrite).unwrap();
        let mut jetty = jetty_with(context, |config| config.timeout = CROWDED * 4);
        // Fewer than there are senders.
        let pool = BufferPool::new(context, 32, 2).unwrap();
        std::iter::from_fn(|| pool.take()).for_each(|it| jetty.post_recv(0, it).unwrap());
        line.send(format!("{} {}", jetty.descriptor(), incoming.descriptor()).as_bytes());
        let import = |entry: &str| {
            let (jetty, segment) = entry.split_once(' ').unwrap();
            let target = context.import_jetty(&jetty.parse().unwrap()).unwrap();
            (target, context.import_segment(&segment.parse().unwrap()).unwrap())
        };
        let peers = line.receive_text().lines().map(import).collect();
        Self { index, jetty, outgoing, incoming, peers, heard: [0; MEMBERS] }
    }

    /// WRITEs a body to every member, and SENDs word of it.
    fn send_round(&mut self, round: usize) {
        for (to, (target, remote)) in self.peers.iter().enumerate() {
            let (at, tag) = (slot(to, round), (round << 8 | to) as u64);
            self.outgoing.write(at, &body(self.index, to, round)).unwrap();
            let from = self.outgoing.range(at..at + BODY);
            self.jetty
                .post(Request::write(target, from, remote, slot(self.index, round)).tag(tag))
                .unwrap();
            let word = [self.index as u8, round as u8];
            self.jetty.post(Request::send(target, &word).order(Order::Strong).tag(tag)).unwrap();
        }
        while self.jetty.in_flight() > 0 {
            self.take_completion();
        }
    }

    fn take_completion(&mut self) {
        let done = self.jetty.wait(CROWDED).unwrap();
        if done.operation != Operation::Receive {
            let (round, to) = (done.tag as usize >> 8, done.tag as usize & 0xff);
            let may_be = |status| done.status == status;
            let as_expected = match (is_victim(to), LAST_ROUNDS.contains(&round)) {
                (false, _) => may_be(Status::SUCCESS),
                (true, false) => may_be(Status::SUCCESS) || may_be(Status::NO_ANSWER),
                // A WRITE into a dead process's memory is harmless.
                (true, true) => may_be(Status::NO_ANSWER) || done.operation == Operation::Write,
            };
            return assert!(as_expected, "from {} to {to}: {done:?}", self.index);
        }
        // A message that its sender's death cut short may fail its receive.
        if done.check().is_ok() {
            let [from, round] = [0, 1].map(|at| usize::from(done.buffers[0][at]));
            assert!(
                bytes_of(&self.incoming, slot(from, round), BODY) == body(from, self.index, round)
            );
            assert!(is_victim(from) || round == self.heard[from], "round {round} of {from}");
            self.heard[from] += 1;
        }
        self.jetty.post_recv(0, done.buffers).unwrap();
    }

    fn exchange(&mut self, rounds: Range<usize>) {
        rounds.clone().for_each(|round| self.send_round(round));
        while (0..MEMBERS).any(|from| !is_victim(from) && self.heard[from] < rounds.end) {
            self.take_completion();
        }
    }
}

fn live(line: &mut Line) {
    let barrier = |line: &mut Line| {
        line.nudge();
        line.recv();
    };
    let index = line.recv()[0].into();
    // What a process sets up once.
    drop(End::new(&Device::preferred().unwrap()));
    let (at_start, heap) = (Resources::now(), LIVE_BYTES.load(Relaxed));
    let context = Context::open().unwrap();
    let when_open = Resources::now();
    let mut member = Member::join(&context, index, line);
    barrier(line);
    if is_victim(index) {
        member.send_round(0);
        line.nudge();
        loop {
            FIRST_ROUNDS.for_each(|round| member.send_round(round));
        }
    }
    member.exchange(FIRST_ROUNDS);
    barrier(line);
    member.exchange(LAST_ROUNDS);
    barrier(line);
    drop(member);
    barrier(line);
    when_open.assert_restored();
    drop(when_open);
    context.close().unwrap();
    at_start.assert_restored();
    let grown = LIVE_BYTES.load(Relaxed).saturating_sub(heap);
    assert!(grown < 4096, "the heap has grown by {grown} bytes");
}

fn release(peers: &mut [Peer]) {
    peers.iter_mut().for_each(|peer| drop(peer.line.recv()));
    peers.iter_mut().for_each(|peer| peer.line.nudge());
}

#[test]
fn survivors_lose_nothing_and_give_everything_back() {
    on_each_transport(|_| {
        let mut peers: Vec<_> = (0..MEMBERS).map(|_| Peer::with_patience(CROWDED, live)).collect();
        peers.iter_mut().enumerate().for_each(|(index, peer)| peer.line.send(&[index as u8]));
        let roster: Vec<_> = peers.iter_mut().map(|peer| peer.line.receive_text()).collect();
        peers.iter_mut().for_each(|peer| peer.line.send(roster.join("\n").as_bytes()));
        release(&mut peers);
        let mut indices = 0..;
        let victims: Vec<_> =
            peers.extract_if(.., |_| is_victim(indices.next().unwrap())).collect();
        for mut victim in victims {
            victim.line.recv();
            victim.kill();
        }
        (0..3).for_each(|_| release(&mut peers));
        peers.into_iter().for_each(Peer::finish);
    });
}
