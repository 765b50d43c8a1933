//! Memory kept for reuse while it is in demand: a fresh buffer costs a fault for every page.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::Result;
use super::buffer::{Memory, SharedBuffer};
use super::slabs::Slabs;
use crate::sync::{TaskHandle, lock};
use crate::urma::{Access, Context};

/// How long memory and imports that go unused are kept.
pub(super) const SHELF_LIFE: Duration = Duration::from_secs(2);

pub(super) struct Spares {
    slabs: Arc<Slabs>,
    /// Oldest first, each with the time when it came back.
    free: Mutex<VecDeque<(Box<Memory>, Instant)>>,
    /// The task that calls [`sweep`](Self::sweep).
    sweeper: TaskHandle,
    /// Whether its timer is set.
    swept: AtomicBool,
}

impl Spares {
    const MOST: usize = 64;
    /// Unless there are only two: one is filled while the peer reads the other.
    const MOST_BYTES: usize = 128 << 20;

    pub fn new(context: &Context, access: Access, sweeper: &TaskHandle) -> Arc<Self> {
        let (slabs, sweeper) = (Slabs::new(context, access), sweeper.clone());
        Arc::new(Self { slabs, free: Mutex::default(), sweeper, swept: false.into() })
    }

    /// A buffer of `len` bytes, which hold what they last held.
    pub fn take(self: &Arc<Self>, len: usize) -> Result<SharedBuffer> {
        let (size, mut free) = (Slabs::size_for(len), lock(&self.free));
        // The one used last is the likeliest to be in the cache.
        let fitting = free.iter().rposition(|spare| spare.0.size() == size);
        let spare = fitting.and_then(|index| free.remove(index));
        drop(free);
        let memory = match spare {
            Some((memory, _)) => memory,
            None => Memory::in_slot(self.slabs.take(size)?, Arc::downgrade(self)),
        };
        Ok(memory.into_buffer(len))
    }

    pub fn give_back(&self, memory: Box<Memory>) {
        let mut free = lock(&self.free);
        free.push_back((memory, Instant::now()));
        while (free.len() > Self::MOST
            || (free.len() > 2
                && free.iter().map(|it| it.0.size()).sum::<usize>() > Self::MOST_BYTES))
            && let Some((oldest, _)) = free.pop_front()
        {
            oldest.free();
        }
        if !self.swept.swap(true, Relaxed) {
            self.sweeper.wake_after(SHELF_LIFE);
        }
    }

    /// Frees what has gone unused. Returns when to call again.
    pub fn sweep(&self) -> Option<Duration> {
        let mut free = lock(&self.free);
        while let Some((unused, _)) = free.pop_front_if(|spare| spare.1.elapsed() >= SHELF_LIFE) {
            unused.free();
        }
        self.swept.store(!free.is_empty(), Relaxed);
        (!free.is_empty()).then_some(SHELF_LIFE)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::link::Part;
    use crate::link::agent::Agent;
    use crate::urma::Device;

    const LEN: usize = 5000;

    fn spares() -> (Arc<Spares>, Arc<Agent>) {
        let context = Device::software().open_on(None).unwrap();
        let agent = Agent::of(&context).unwrap();
        (Spares::new(&context, Access::Read, &agent.spawner().task()), agent)
    }

    fn filled(spares: &Arc<Spares>, count: usize, byte: u8) -> Vec<SharedBuffer> {
        let mut buffers = Vec::from_iter((0..count).map(|_| spares.take(LEN).unwrap()));
        buffers.iter_mut().for_each(|buffer| buffer.fill(byte));
        buffers
    }

    #[test]
    fn bytes_that_a_peer_may_still_read_never_change_though_their_segment_is_in_use() {
        let (spares, _agent) = spares();
        let mut buffers = filled(&spares, 20, 1);
        let as_a_peer_sees = |buffer: &SharedBuffer| {
            let place = buffer.registered_on(&spares.slabs.context, false).unwrap();
            (buffer.view(), place.extent(0, LEN).offset)
        };
        let (mut retired, moved) = (buffers.pop().unwrap(), buffers.pop().unwrap());
        let offered = [&retired, &moved].map(as_a_peer_sees);
        assert!(offered.iter().all(|(_, offset)| *offset > 0), "they share no segment");

        retired.retire();
        let mut moved = Part::from(moved);
        moved.move_out_of_reach();
        assert!(*moved == [1; LEN]);
        moved.fill(2);
        drop((retired, moved));
        (0..3).for_each(|_| drop(filled(&spares, 3 * Spares::MOST, 3)));
        assert!(offered.iter().all(|(view, offset)| view.bytes(*offset, LEN) == [1; LEN]));
    }

    #[test]
    fn buffers_that_outlive_their_neighbours_do_not_keep_a_segment_each() {
        let (spares, _agent) = spares();
        let survivor = |_| filled(&spares, 3 * Spares::MOST, 1).swap_remove(2 * Spares::MOST);
        let kept = Vec::from_iter((0..100).map(survivor));
        let segments = kept.iter().map(|buffer| buffer.view().segment().as_ptr());
        assert!(HashSet::<_>::from_iter(segments).len() <= 16);
    }
}
