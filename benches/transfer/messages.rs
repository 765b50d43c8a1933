//! Numbered messages: a fixed pattern, with the number at both ends.

use crate::{Job, Result};

pub fn pattern(size: usize) -> Vec<u8> {
    (0..size).map(|index| (index % 251) as u8).collect()
}

#[inline]
pub fn stamp(message: &mut [u8], number: u64) {
    let (bytes, len) = (number.to_le_bytes(), message.len());
    match message.first_chunk_mut() {
        Some(first) => *first = bytes,
        None => message.copy_from_slice(&bytes[..len]),
    }
    if len >= 16 {
        message[len - 8..].copy_from_slice(&bytes);
    }
}

/// Makes messages 0, 1, 2 and so on.
pub struct Source {
    /// Small messages are stamped several turns ahead. Copying bytes that were only just stored
    /// stalls the core, which would be measured instead of the library.
    ring: Vec<u8>,
    size: usize,
    last_slot: usize,
    next: u64,
}

impl Source {
    pub fn new(size: usize) -> Self {
        let slots = if size <= 1024 { 16 } else { 1 };
        let mut ring = pattern(size).repeat(slots);
        (0..slots).for_each(|slot| stamp(&mut ring[slot * size..][..size], slot as u64));
        Self { ring, size, last_slot: slots - 1, next: 0 }
    }

    #[inline]
    pub fn next(&mut self) -> &[u8] {
        let Self { size, last_slot, next, .. } = *self;
        let start_of = |number: u64| (number as usize & last_slot) * size;
        let ahead = next + last_slot as u64;
        self.next += 1;
        stamp(&mut self.ring[start_of(ahead)..][..size], ahead);
        &self.ring[start_of(next)..][..size]
    }
}

/// Expects messages 0, 1, 2 and so on.
pub struct Checker {
    expected: Vec<u8>,
    read_all: bool,
    next: u64,
}

impl Checker {
    pub fn new(job: Job) -> Self {
        Self { expected: pattern(job.size), read_all: job.read_all, next: 0 }
    }

    /// Compares the length and the stamps, and every byte of the `last` message of a round.
    #[inline]
    pub fn check(&mut self, message: &[u8], last: bool) -> Result {
        let (number, len) = (self.next, self.expected.len());
        self.next += 1;
        let bytes = number.to_le_bytes();
        let right = message.len() == len
            && match message.first_chunk() {
                Some(first) => *first == bytes && (len < 16 || message[len - 8..] == bytes),
                None => *message == bytes[..len],
            };
        let middle = 8.min(len)..if len < 16 { len } else { len - 8 };
        if right && (!(last || self.read_all) || message[middle.clone()] == self.expected[middle]) {
            return Ok(());
        }
        Err(format!("message {number} is not what was sent").into())
    }
}
