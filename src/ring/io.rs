//! The standard traits.

use std::fmt;
use std::io::{self, BufRead, IoSlice, Read, Write};

use super::{Reader, Writer};

impl Write for Writer {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(self.write_bytes(bytes)?)
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        Ok(self.write_slices(slices.iter().map(|slice| &**slice))?)
    }

    /// The text is one record, however many pieces it is formatted in.
    fn write_fmt(&mut self, text: fmt::Arguments<'_>) -> io::Result<()> {
        self.with_scratch(|writer, scratch| {
            scratch.write_fmt(text)?;
            writer.write_all(scratch)
        })
    }

    /// Waits until all that was written is in the reader's memory.
    fn flush(&mut self) -> io::Result<()> {
        Ok(self.flush_ring()?)
    }
}

impl Read for Reader {
    #[inline]
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if into.is_empty() {
            return Ok(0);
        }
        let bytes = self.fill_buf()?;
        let len = bytes.len().min(into.len());
        into[..len].copy_from_slice(&bytes[..len]);
        Reader::consume(self, len);
        Ok(len)
    }
}

impl BufRead for Reader {
    #[inline]
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        Ok(self.fill(self.wait())?)
    }

    #[inline]
    fn consume(&mut self, len: usize) {
        Reader::consume(self, len);
    }
}
