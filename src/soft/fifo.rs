//! The queue of the per-message paths.

use std::io;
use std::mem::MaybeUninit;

/// Unlike a `VecDeque`'s, its `push` is always inlined. An item that is put together on the stack
/// and copied waits for every earlier store, and so for the cache line of the last message. It also
/// starts again at the front whenever it is empty, which leaves most of its pages untouched.
pub(super) struct Fifo<T: Copy> {
    /// Its length is a power of two.
    slots: Vec<MaybeUninit<T>>,
    /// The items are at these indices, modulo that length.
    head: usize,
    tail: usize,
}

impl<T: Copy> Fifo<T> {
    /// An empty queue that holds `len` without growing.
    pub fn with_room(len: usize) -> io::Result<Self> {
        let (mut slots, len) = (Vec::new(), len.next_power_of_two());
        slots.try_reserve_exact(len).map_err(|_| io::Error::from_raw_os_error(libc::ENOMEM))?;
        // SAFETY: there is room, and a slot needs no value.
        unsafe { slots.set_len(len) };
        Ok(Self { slots, head: 0, tail: 0 })
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.tail - self.head
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.head == self.tail
    }

    #[inline(always)]
    fn slot(&self, index: usize) -> usize {
        index & (self.slots.len() - 1)
    }

    #[inline(always)]
    pub fn push(&mut self, item: T) {
        if self.len() == self.slots.len() {
            self.grow();
        }
        let slot = self.slot(self.tail);
        self.tail += 1;
        self.slots[slot].write(item);
    }

    /// Each item is then at its index modulo either length.
    #[cold]
    fn grow(&mut self) {
        self.slots.extend_from_within(..);
    }

    #[inline(always)]
    pub fn front(&self) -> Option<&T> {
        // SAFETY: the slots from the head to the tail hold items.
        (!self.is_empty()).then(|| unsafe { self.slots[self.slot(self.head)].assume_init_ref() })
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<T> {
        let item = *self.front()?;
        self.head += 1;
        if self.is_empty() {
            (self.head, self.tail) = (0, 0);
        }
        Some(item)
    }

    /// Oldest first.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        let (head, len) = (self.slot(self.head), self.len());
        let (wrapped, first) = self.slots.split_at_mut(head);
        // SAFETY: as in `front`.
        first.iter_mut().chain(wrapped).take(len).map(|slot| unsafe { slot.assume_init_mut() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_the_order_through_laps_and_growth() {
        let mut random = fastrand::Rng::with_seed(1);
        for room in 0..20 {
            let (mut fifo, mut model) = (Fifo::with_room(room).unwrap(), Vec::new());
            for item in 0..300 {
                if random.u8(0..9) < 5 {
                    fifo.push(item);
                    model.push(item);
                } else {
                    assert_eq!(fifo.pop(), (!model.is_empty()).then(|| model.remove(0)));
                }
                assert!(fifo.iter_mut().eq(&mut model) && fifo.len() == model.len());
            }
        }
    }
}
