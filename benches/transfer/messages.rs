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

/// Small messages are made beforehand, so that making them is not what is measured. Their numbers
/// repeat, with an odd period so that no lap of a ring looks like the last.
pub struct Numbers {
    next: u64,
    period: u64,
}

const MAX_PREMADE: usize = 1024;

impl Numbers {
    pub fn new(size: usize) -> Self {
        let period = if size > MAX_PREMADE { u64::MAX } else { (8192 / size.max(64) as u64) | 1 };
        Self { next: 0, period }
    }

    #[inline]
    pub fn next(&mut self) -> u64 {
        let number = self.next;
        self.next = if number + 1 == self.period { 0 } else { number + 1 };
        number
    }
}

/// Makes the messages in turn.
pub struct Source {
    messages: Vec<u8>,
    size: usize,
    pub numbers: Numbers,
}

impl Source {
    pub fn new(size: usize) -> Self {
        let numbers = Numbers::new(size);
        let count = if size > MAX_PREMADE { 1 } else { numbers.period as usize };
        let mut messages = pattern(size).repeat(count);
        (0..count).for_each(|index| stamp(&mut messages[index * size..][..size], index as u64));
        Self { messages, size, numbers }
    }

    #[inline]
    pub fn next(&mut self) -> &[u8] {
        let number = self.numbers.next();
        if self.size <= MAX_PREMADE {
            return &self.messages[number as usize * self.size..][..self.size];
        }
        stamp(&mut self.messages, number);
        &self.messages
    }
}

/// Expects the messages in turn.
pub struct Checker {
    expected: Vec<u8>,
    read_all: bool,
    numbers: Numbers,
}

impl Checker {
    pub fn new(job: Job) -> Self {
        Self {
            expected: pattern(job.size),
            read_all: job.read_all,
            numbers: Numbers::new(job.size),
        }
    }

    /// Compares the length and the stamps, and every byte of the `last` message of a round.
    #[inline]
    pub fn check(&mut self, message: &[u8], last: bool) -> Result {
        let (number, len) = (self.numbers.next(), self.expected.len());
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
