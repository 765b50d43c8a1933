//! A window on a stream of bytes, in which records are parsed in place.
//!
//! Files are read, not mapped: another process could truncate a mapped file, and that is SIGBUS.

use std::io::{self, Read};
use std::mem;
use std::sync::Arc;

use super::gzip::Gunzip;
use crate::packet::burst::Window;

/// Large enough to hide the cost of a read and a wake-up, small enough to stay in the L2 cache.
const WINDOW: usize = 256 * 1024;
/// Enough for what a queue holds and has lent.
const SPARE_WINDOWS: usize = 6;

fn new_window() -> Window {
    Arc::new(vec![0; WINDOW])
}

pub(super) struct Input {
    reader: Box<dyn Read + Send>,
    buffer: Window,
    /// To read into while batches hold `buffer`. Batches may hold these too.
    spares: Vec<Window>,
    start: usize,
    end: usize,
    offset: u64,
}

impl Input {
    pub fn new(reader: Box<dyn Read + Send>) -> Self {
        Self { reader, buffer: new_window(), spares: Vec::new(), start: 0, end: 0, offset: 0 }
    }

    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    pub fn window(&self) -> &Window {
        &self.buffer
    }

    /// Whether batches may hold the window, since the next read has another.
    pub fn can_lend(&mut self) -> bool {
        self.spares.resize_with(SPARE_WINDOWS, new_window);
        self.buffer.len() == WINDOW && self.free_spare().is_some()
    }

    fn free_spare(&mut self) -> Option<usize> {
        self.spares.iter_mut().position(|spare| Arc::get_mut(spare).is_some())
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
        let unread = mem::take(&mut self.start)..self.end;
        self.end = unread.len();
        match Arc::get_mut(&mut self.buffer) {
            Some(_) if unread.start == 0 => {}
            Some(buffer) => buffer.copy_within(unread, 0),
            None => {
                let at = self.free_spare().expect("it was lent only with a spare free");
                let spare = &mut self.spares[at];
                Arc::make_mut(spare)[..self.end].copy_from_slice(&self.buffer[unread]);
                mem::swap(spare, &mut self.buffer);
            }
        }
        let buffer = Arc::make_mut(&mut self.buffer);
        if self.end == buffer.len() {
            buffer.resize(2 * self.end, 0);
        }
        let len = self.reader.read(&mut buffer[self.end..])?;
        self.end += len;
        Ok(len)
    }

    /// Treats the unread bytes, and all that follow, as gzip.
    pub fn decompress(&mut self) {
        let compressed = mem::replace(self, Self::new(Box::new(io::empty())));
        self.reader = Box::new(Gunzip::new(compressed));
    }
}
