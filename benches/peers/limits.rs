//! What the machine does with no library in the way.

use std::hint::black_box;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::Result;

const ROUND_TIME: Duration = Duration::from_millis(30);
const PAGE: usize = 4096;
const RING_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    CacheLine,
    /// Messages are stored in a ring, and loaded from it.
    Ring(usize),
    /// One core copies into a ring, and the other out of it.
    Pipeline(usize),
    Memcpy(usize),
    /// Each core copies half.
    BothCores(usize),
    /// One `send` for each message.
    Socket(usize),
    SocketLatency(usize),
}

#[derive(Default)]
#[repr(align(128))]
struct Line(AtomicU64);

/// The first two cores that this process may use.
pub fn cores() -> Result<[usize; 2]> {
    let allowed = sched_getaffinity(None)?;
    let mut cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
    Ok(cores.next().zip(cores.next()).ok_or("two cores are needed")?.into())
}

/// Runs `work(0)` and `work(1)` on a core each, and returns the longer time.
fn on_both(work: impl Fn(usize) -> io::Result<()> + Sync) -> Result<Duration> {
    let (cores, start_line) = (cores()?, Barrier::new(2));
    let side = |index: usize| -> io::Result<Duration> {
        let mut own = CpuSet::new();
        own.set(cores[index]);
        let pinned = sched_setaffinity(None, &own);
        start_line.wait();
        let start = Instant::now();
        work(index)?;
        Ok(pinned.map(|()| start.elapsed())?)
    };
    let [first, second] = thread::scope(|scope| {
        [0, 1].map(|index| scope.spawn(move || side(index))).map(|thread| thread.join())
    });
    let panicked = |_| "a limit's thread panicked";
    Ok(first.map_err(panicked)??.max(second.map_err(panicked)??))
}

/// The nanoseconds in which a cache line crosses between the cores, which takes 3 ms to find. It
/// depends on where the line is in memory, so this is the best of several.
pub fn cache_line() -> Result<f64> {
    const TRIPS: u64 = 200;
    const LINES: usize = 24;
    /// A little over a page apart.
    const STRIDE: usize = 35;
    let lines = Vec::from_iter(std::iter::repeat_with(Line::default).take(LINES * STRIDE));
    let least = AtomicU64::new(u64::MAX);
    on_both(|side| {
        for line in lines.iter().step_by(STRIDE) {
            let start = Instant::now();
            for turn in (side as u64..2 * TRIPS).step_by(2) {
                #[expect(clippy::missing_spin_loop, reason = "a pause would count in the limit")]
                while line.0.load(Acquire) != turn {}
                line.0.store(turn + 1, Release);
            }
            least.fetch_min(start.elapsed().as_nanos() as u64, Relaxed);
        }
        Ok(())
    })?;
    Ok(least.into_inner() as f64 / (2 * TRIPS) as f64)
}

/// The median seconds for each of the `count` things that `round` does.
fn seconds_each(mut round: impl FnMut(u64) -> Result<Duration>) -> Result<f64> {
    let mut count = 1;
    while round(count)? < ROUND_TIME || round(count)? < ROUND_TIME {
        count *= 2;
    }
    let mut times = [round(count)?, round(count)?, round(count)?];
    times.sort();
    Ok(times[1].as_secs_f64() / count as f64)
}

/// Passes slots from one core to the other, which hears of them an eighth of the ring at a time.
fn ring<T: Sync>(slots: &[T], visit: impl Fn(usize, &T, u64) + Sync) -> Result<f64> {
    let runs = Vec::from_iter(slots.chunks(slots.len().div_ceil(8)));
    let seconds = seconds_each(|count| {
        let positions = [Line::default(), Line::default()];
        on_both(|side| {
            let lead = if side == 0 { runs.len() as u64 } else { 0 };
            for (number, run) in (0..count).zip(runs.iter().cycle()) {
                #[expect(clippy::missing_spin_loop, reason = "a pause would count in the limit")]
                while number == positions[1 - side].0.load(Acquire) + lead {}
                run.iter().for_each(|slot| visit(side, slot, number));
                positions[side].0.store(number + 1, Release);
            }
            Ok(())
        })
    });
    Ok(seconds? / runs[0].len() as f64)
}

fn word_ring<const WORDS: usize>() -> Result<f64> {
    let slot = |_| [const { AtomicU64::new(0) }; WORDS];
    ring(&Vec::from_iter((0..RING_BYTES / 8 / WORDS).map(slot)), |side, slot, number| {
        for word in slot {
            if side == 0 { word.store(number, Relaxed) } else { _ = black_box(word.load(Relaxed)) }
        }
    })
}

fn buffers(count: usize, size: usize) -> Vec<Mutex<Vec<u8>>> {
    (0..count).map(|_| Mutex::new(vec![1; size + PAGE])).collect()
}

/// Copies between the buffers' first page boundaries, where `memcpy` is fastest.
fn copy(from: &Mutex<Vec<u8>>, to: &Mutex<Vec<u8>>) {
    let [mut from, mut to] = [from, to].map(|it| it.lock().expect("no holder panics"));
    let [from, to] = [&mut from, &mut to].map(|bytes| {
        let (start, len) = (bytes.as_ptr().align_offset(PAGE), bytes.len() - PAGE);
        &mut bytes[start..][..len]
    });
    #[cfg(target_arch = "x86_64")]
    if from.len() >= 16 << 20 {
        return stream(from, black_box(to));
    }
    black_box(to).copy_from_slice(from);
}

/// Copies whole pages past the caches, which some processors do faster than in `memcpy`.
#[cfg(target_arch = "x86_64")]
fn stream(from: &[u8], to: &mut [u8]) {
    use std::arch::x86_64::{_mm_loadu_si128, _mm_sfence, _mm_stream_si128};
    assert!(to.as_ptr().addr().is_multiple_of(PAGE) && to.len().is_multiple_of(PAGE));
    // SAFETY: each pointer is to 16 bytes, the targets are aligned, and the fence precedes any
    // other use of them.
    unsafe {
        for (from, to) in from.as_chunks::<16>().0.iter().zip(to.as_chunks_mut::<16>().0) {
            _mm_stream_si128(to.as_mut_ptr().cast(), _mm_loadu_si128(from.as_ptr().cast()));
        }
        _mm_sfence();
    }
}

fn copying(cores: usize, size: usize) -> Result<f64> {
    let (from, to) = (buffers(cores, size / cores), buffers(cores, size / cores));
    seconds_each(|count| {
        on_both(|side| {
            (0..if side < cores { count } else { 0 }).for_each(|_| copy(&from[side], &to[side]));
            Ok(())
        })
    })
}

/// Moves exactly `len` bytes, spinning if the socket does not block.
fn spin_for(len: usize, mut call: impl FnMut(usize) -> io::Result<usize>) -> io::Result<()> {
    let mut done = 0;
    while done < len {
        match call(done) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(moved) => done += moved,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

fn socket(size: usize, answers: bool) -> Result<f64> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let sockets = [TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0];
    for socket in &sockets {
        socket.set_nodelay(true)?;
        socket.set_nonblocking(answers)?;
    }
    let buffers = buffers(2, size.max(64 << 10));
    seconds_each(|count| {
        on_both(|side| {
            let (mut socket, mut bytes) =
                (&sockets[side], buffers[side].lock().expect("no panics"));
            if side == 1 && !answers {
                return spin_for(count as usize * size, |_| socket.read(&mut bytes));
            }
            for leg in 0..count * if answers { 2 } else { 1 } {
                if !answers || leg % 2 == side as u64 {
                    spin_for(size, |done| socket.write(&bytes[done..size]))
                } else {
                    spin_for(size, |done| socket.read(&mut bytes[done..size]))
                }?;
            }
            Ok(())
        })
    })
}

impl Limit {
    pub fn name(self) -> &'static str {
        match self {
            Self::CacheLine => "cache line",
            Self::Ring(_) => "bare ring",
            Self::Pipeline(_) => "two copies",
            Self::Memcpy(_) => "memcpy",
            Self::BothCores(_) => "both cores",
            Self::Socket(_) | Self::SocketLatency(_) => "socket",
        }
    }

    /// The time of one message.
    pub fn seconds(self) -> Result<f64> {
        match self {
            Self::CacheLine => Ok(cache_line()? / 1e9),
            Self::Ring(8) => word_ring::<1>(),
            Self::Ring(64) => word_ring::<8>(),
            Self::Ring(size) => Err(format!("no bare ring has {size}-byte slots").into()),
            Self::Pipeline(size) => {
                let ends = buffers(2, size);
                ring(&buffers((RING_BYTES / size).max(2), size), |side, slot, _| {
                    if side == 0 { copy(&ends[0], slot) } else { copy(slot, &ends[1]) }
                })
            }
            Self::Memcpy(size) => copying(1, size),
            Self::BothCores(size) => copying(2, size),
            Self::Socket(size) => socket(size, false),
            Self::SocketLatency(size) => Ok(socket(size, true)? / 2.0),
        }
    }
}
