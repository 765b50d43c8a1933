//! Feeds arbitrary bytes to everything in this device that reads what a peer sent.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, LazyLock, Mutex, Weak};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType, recv, send, socketpair};

use super::exports::Export;
use super::node::Node;
use super::object;
use super::request::{Limits, Request};
use super::ring::{self, Consumer, Producer, Record};
use super::shortcut::Span;
use super::stream::{End, Incoming, Outgoing, PeerState};
use super::wire::{Message, Sender};
use crate::memory::{self, Mapping, Words, copy};
use crate::sync::{SOCKET_FLAGS, Wait, lock};
use crate::sys::urma::*;
use crate::urma::{
    Access, BufferPool, Context, Device, Jetty, RemoteJetty, RemoteSegment, Segment,
};

const PART: usize = 4096;
/// The arena's parts: the first, third and last belong to nothing.
const WRITABLE: usize = PART;
const READ_ONLY: usize = 3 * PART;
const ARENA: usize = 5 * PART;
const UNTOUCHED: u8 = 0x5a;
/// In the input, these stand for the upper six bytes of the arena's address, and for the id and
/// token of a jetty, which no fuzzer could guess.
const ADDRESS: &[u8; 6] = b"@arena";
const QUEUE: &[u8; 8] = b"@a-jetty";
const WRITABLE_ID: u32 = 100;
const READ_ONLY_ID: u32 = 101;

struct Fixture {
    context: Context,
    jetty: Jetty,
    _pool: BufferPool,
    target: RemoteJetty,
    remote: RemoteSegment,
    arena: Mapping,
    _exports: [Arc<Export>; 2],
    ring: OwnedFd,
}

static FIXTURE: LazyLock<Mutex<Fixture>> = LazyLock::new(|| {
    let context = Device::software().open_on(None).unwrap();
    let (mut jetty, pool) =
        (Jetty::new(&context).unwrap(), BufferPool::new(&context, 4, 64).unwrap());
    std::iter::from_fn(|| pool.take()).for_each(|buffer| jetty.post_recv(0, buffer).unwrap());
    let descriptor = Segment::new(&context, 8, Access::ReadWrite).unwrap().descriptor();
    let arena = memory::create(ARENA).unwrap().1;
    let export = |id, offset, access| {
        let span =
            Span { start: (arena.base().expose_provenance() + offset) as u64, len: PART as u64 };
        node(&context).exports.add(id, Some(0), span, access).unwrap()
    };
    let all = URMA_ACCESS_READ | URMA_ACCESS_WRITE | URMA_ACCESS_ATOMIC;
    let _exports =
        [export(WRITABLE_ID, WRITABLE, all), export(READ_ONLY_ID, READ_ONLY, URMA_ACCESS_READ)];
    Mutex::new(Fixture {
        target: context.import_jetty(&jetty.descriptor()).unwrap(),
        remote: context.import_segment(&descriptor).unwrap(),
        ring: memory::create(ring::LEN).unwrap().0,
        context,
        jetty,
        _pool: pool,
        arena,
        _exports,
    })
});

fn node(context: &Context) -> &Arc<Node> {
    // SAFETY: it is a live context of this device.
    unsafe { object::state(context.as_raw()) }
}

/// The first byte chooses the reader, and the second how many bytes arrive at a time. Panics if
/// memory was written that the peer had no right to. Returns whether any other was.
pub fn fuzz(input: &[u8]) -> bool {
    let [reader, step, bytes @ ..] = input else { return false };
    let mut fixture = lock(&FIXTURE);
    let base = fixture.arena.base();
    let mut arena = [UNTOUCHED; ARENA];
    // SAFETY: both have this length.
    unsafe { copy(arena.as_ptr(), base, ARENA) };
    let step = if *step == 0 { 1 << 16 } else { usize::from(*step) };
    match reader % 4 {
        0 => fixture.requests(bytes, step),
        1 => fixture.replies(bytes, step),
        2 => fixture.ring(bytes),
        _ => _ = Message::parse(bytes),
    }
    // SAFETY: as above.
    unsafe { copy(base, arena.as_mut_ptr(), ARENA) };
    let is_untouched = |bytes: &[u8]| *bytes == [UNTOUCHED; ARENA][..bytes.len()];
    assert!(is_untouched(&arena[..WRITABLE]) && is_untouched(&arena[WRITABLE + PART..]));
    !is_untouched(&arena)
}

fn feed(peer: &OwnedFd, end: &dyn End, bytes: &[u8], step: usize) {
    for part in bytes.chunks(step) {
        if send(peer, part, SendFlags::NOSIGNAL).is_err() || !end.serve(PeerState::Open) {
            return;
        }
        while recv(peer, &mut [0; 8192], RecvFlags::empty()).is_ok_and(|(len, _)| len > 0) {}
    }
}

fn sockets() -> (OwnedFd, OwnedFd) {
    socketpair(AddressFamily::UNIX, SocketType::STREAM, SOCKET_FLAGS, None).unwrap()
}

impl Fixture {
    fn requests(&mut self, bytes: &[u8], step: usize) {
        let (mut bytes, descriptor) = (bytes.to_vec(), self.jetty.descriptor());
        for word in bytes.as_chunks_mut::<8>().0 {
            if word.ends_with(ADDRESS) {
                let offset = i16::from_le_bytes([word[0], word[1]]);
                *word = self.arena.base().addr().wrapping_add_signed(offset.into()).to_le_bytes();
            } else if word == QUEUE {
                *word = (u64::from(descriptor.id().id) << 32 | u64::from(descriptor.token().0))
                    .to_le_bytes();
            }
        }
        // The sender's introduction is not a multiple of 8 bytes long.
        let bytes = bytes.get(size_of::<Sender>() % 8..).unwrap_or_default();
        let ((ours, peer), hub) = (sockets(), &node(&self.context).hub);
        feed(&peer, &*Incoming::start(hub.line(ours), hub), bytes, step);
        while let Ok(received) = self.jetty.wait_recv(Wait::No) {
            self.jetty.post_recv(0, received.buffers).unwrap();
        }
    }

    /// Answers READs into the writable part, between WRITEs from it.
    fn replies(&self, bytes: &[u8], step: usize) {
        let (ours, peer) = sockets();
        let stream = Outgoing::new(Sender::default(), 6, &node(&self.context).hub, Weak::new());
        let piece = |offset, len| urma_sge_t {
            addr: (self.arena.base().expose_provenance() + WRITABLE + offset) as u64,
            len,
            tseg: self.remote.as_raw(),
            ..Default::default()
        };
        let mut pieces = [piece(0, 16), piece(99, 0), piece(PART - 9, 9)];
        let local = urma_sg_t { sge: pieces.as_mut_ptr(), num_sge: 3 };
        let remote = urma_sg_t { num_sge: 1, ..local };
        for opcode in [urma_opcode::URMA_OPC_READ, urma_opcode::URMA_OPC_WRITE].repeat(3) {
            let is_read = opcode == urma_opcode::URMA_OPC_READ;
            let (src, dst) = if is_read { (remote, local) } else { (local, remote) };
            let mut wr = urma_jfs_wr_t { opcode, ..Default::default() };
            wr.__bindgen_anon_1.rw = urma_rw_wr_t { src, dst, ..Default::default() };
            // SAFETY: the handles and the arena outlive the stream.
            unsafe {
                let request =
                    Request::new(&wr, self.target.as_raw(), Limits { sges: 3, inline: 0 });
                stream.batch().push(&request.unwrap());
            }
        }
        stream.attach(Ok(ours));
        feed(&peer, &*stream, bytes, step);
        stream.close(Wait::No);
        assert!((1..=6).all(|number| stream.settle(number).is_some()));
    }

    /// Each ten bytes overwrite one word of a ring, of which both ends then take a step.
    fn ring(&self, bytes: &[u8]) {
        let map = || Mapping::new(self.ring.as_fd(), ring::LEN, true).unwrap();
        let (mut producer, mut consumer) = (Producer::new(map()), Consumer::new(map()));
        let store = |words: &Mapping, at, value| {
            words.store(at, value, std::sync::atomic::Ordering::Relaxed)
        };
        (0..1024).for_each(|word| store(&consumer.words, word * 8, 0));
        let mut ends = std::collections::VecDeque::new();
        for [low, high, value @ ..] in bytes.as_chunks::<10>().0 {
            let record = Record {
                opcode: urma_cr_opcode::URMA_CR_OPC_SEND,
                len: (*high).into(),
                immediate: 0,
            };
            if producer.has_room_for(&record) {
                ends.push_back(producer.push(&record, |_, _| ()).0);
            }
            store(&consumer.words, usize::from(*low) * 8, u64::from_le_bytes(*value));
            if let Some((record, at)) = consumer.peek() {
                assert!(at + record.payload_len() as usize <= ring::LEN);
                consumer.take(&record, super::status::OK);
                consumer.end_round(false);
            }
            ends.pop_front_if(|end| producer.settle(*end, || None).is_some());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A stream of requests that are mostly valid.
    fn requests(random: &mut fastrand::Rng) -> Vec<u8> {
        let mut bytes = vec![0; size_of::<Sender>().next_multiple_of(8)];
        for _ in 0..random.usize(1..6) {
            let opcode = random.choice([0_u16, 0, 1, 16, 32, 34, 64, 65, u16::MAX]).unwrap();
            let len = if matches!(opcode, 32 | 34) { 8 } else { random.u32(0..20) * 8 };
            let (id, part) =
                random.choice([(WRITABLE_ID, WRITABLE), (READ_ONLY_ID, READ_ONLY)]).unwrap();
            let edge = part + random.choice([0, PART - len as usize]).unwrap();
            let offset = edge as i16 + random.choice([0, 0, 0, -8, -1, 1, 8]).unwrap();
            let fields =
                [u32::from(opcode) | random.u32(0..2) << 16, len, id, random.u32(0..9) / 8];
            bytes.extend(fields.into_iter().flat_map(u32::to_le_bytes));
            bytes.extend(offset.to_le_bytes().iter().chain(ADDRESS));
            if !matches!(opcode, 0 | 16 | u16::MAX) {
                bytes.extend([1; 8].iter().chain(QUEUE));
            }
            bytes.extend((0..len).filter(|_| matches!(opcode, 0 | 1 | 64 | 65)).map(|_| 1));
        }
        bytes
    }

    fn replies(random: &mut fastrand::Rng) -> Vec<u8> {
        let mut bytes = Vec::new();
        for number in 1..=6_u64 {
            let len =
                if number % 2 == 1 { random.choice([25, 25, 25, 26, 9]).unwrap() } else { 0_u32 };
            let status = random.choice([0_u32, 0, 0, 8, 99]).unwrap();
            bytes.extend(
                [&number.to_le_bytes()[..], &status.to_le_bytes(), &len.to_le_bytes()].concat(),
            );
            bytes.extend((0..len).map(|_| 1));
        }
        bytes
    }

    /// How many inputs wrote where they may. With WHARFAGE_FUZZ_SEEDS, it saves some for the fuzzer.
    fn run(reader: u8, make: impl Fn(&mut fastrand::Rng) -> Vec<u8>) -> usize {
        let mut random = fastrand::Rng::with_seed(reader.into());
        let seeds = std::env::var_os("WHARFAGE_FUZZ_SEEDS").map(std::path::PathBuf::from);
        let wrote = |case: &usize| {
            let mut input = [vec![reader, random.u8(0..40)], make(&mut random)].concat();
            for _ in 0..random.usize(0..3) {
                let at = random.usize(1..input.len());
                input[at] = random.u8(..);
            }
            if let Some(folder) = seeds.as_ref().filter(|_| *case < 50) {
                std::fs::write(folder.join(format!("{reader}-{case}")), &input).unwrap();
            }
            fuzz(&input)
        };
        (0..2000).filter(wrote).count()
    }

    #[test]
    fn requests_write_only_where_they_may() {
        assert!(run(0, requests) > 200);
    }

    #[test]
    fn replies_write_only_where_they_were_asked_to() {
        assert!(run(1, replies) > 200);
    }

    #[test]
    fn garbage_in_a_ring_or_a_message_writes_nothing() {
        let words = |random: &mut fastrand::Rng| {
            let word = |_| {
                let value = random.u64(..) >> random.u32(0..64);
                [&[random.u8(..), random.u8(..)][..], &value.to_le_bytes()].concat()
            };
            (0..40).flat_map(word).collect()
        };
        assert_eq!(run(2, words), 0);
        assert_eq!(
            run(3, |random| (0..size_of::<Message>()).map(|_| random.u8(0..2)).collect()),
            0
        );
    }
}
