//! Decompresses gzip members as their bytes arrive.
//!
//! This drives flate2's `Decompress` itself, because its readers lose the output that precedes
//! corrupt data in the same call, and take zero padding for a bad header.

use std::io::{self, Read};

use flate2::{Decompress, FlushDecompress, Status};

use super::input::Input;

pub(super) const MAGIC: [u8; 2] = [0x1f, 0x8b];
const WINDOW_BITS: u8 = 15;

pub(super) struct Gunzip {
    compressed: Input,
    /// `None` between members.
    member: Option<Decompress>,
    /// Held until the bytes before the fault are given out.
    fault: Option<io::Error>,
}

impl Gunzip {
    pub fn new(compressed: Input) -> Self {
        Self { compressed, member: None, fault: None }
    }

    /// Decompresses what is at hand, and returns how many bytes that took and gave.
    fn inflate(&mut self, output: &mut [u8]) -> (usize, usize) {
        let input = self.compressed.unread();
        // Tapes and block devices pad with zeroes, which gzip itself ignores.
        if self.member.is_none() && input.first().is_none_or(|&byte| byte == 0) {
            return (input.iter().take_while(|&&byte| byte == 0).count(), 0);
        }
        let member = self.member.get_or_insert_with(|| Decompress::new_gzip(WINDOW_BITS));
        let before = (member.total_in(), member.total_out());
        let status = member.decompress(input, output, FlushDecompress::None);
        let (taken, given) = (member.total_in() - before.0, member.total_out() - before.1);
        match status {
            Ok(Status::StreamEnd) => self.member = None,
            Ok(_) => {}
            Err(cause) => {
                self.fault = Some(io::Error::other(format!("corrupt gzip data: {cause}")))
            }
        }
        (taken as usize, given as usize)
    }
}

impl Read for Gunzip {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Some(fault) = self.fault.take() {
                return Err(fault);
            }
            let (taken, given) = self.inflate(output);
            self.compressed.consume(taken);
            if given > 0 || output.is_empty() {
                return Ok(given);
            }
            if taken == 0 && self.fault.is_none() && self.compressed.read_more()? == 0 {
                return match self.member {
                    Some(_) => Err(io::ErrorKind::UnexpectedEof.into()),
                    None => Ok(0),
                };
            }
        }
    }
}
