//! A window on a stream of bytes, in which records are parsed in place.
//!
//! Files are read, not mapped: another process could truncate a mapped file, and that is SIGBUS.

use std::io::{self, Read};
use std::mem;

use super::gzip::Gunzip;

/// Large enough to hide the cost of a read and a wake-up, small enough to stay in the L2 cache.
const WINDOW: usize = 256 * 1024;

pub(super) struct Input {
    reader: Box<dyn Read + Send>,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    offset: u64,
}

impl Input {
    pub fn new(reader: Box<dyn Read + Send>) -> Self {
        Self { reader, buffer: vec![0; WINDOW], start: 0, end: 0, offset: 0 }
    }

    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Where in the stream the unread bytes start.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn consume(&mut self, len: usize) {
        self.start += len;
        self.offset += len as u64;
    }

    /// Reads once, so that what a pipe has is not held back for what it has not. The window grows
    /// only for a record that fills it, and the formats limit a record's length.
    pub fn read_more(&mut self) -> io::Result<usize> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            self.end -= mem::take(&mut self.start);
        }
        if self.end == self.buffer.len() {
            self.buffer.resize(2 * self.end, 0);
        }
        let len = self.reader.read(&mut self.buffer[self.end..])?;
        self.end += len;
        Ok(len)
    }

    /// Treats the unread bytes, and all that follow, as gzip.
    pub fn decompress(&mut self) {
        let compressed = mem::replace(self, Self::new(Box::new(io::empty())));
        self.reader = Box::new(Gunzip::new(compressed));
    }
}
