//! What a capture's rate cannot pass: a filter written for that one file, and bare decompression.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::{ptr, slice};

use flate2::read::MultiGzDecoder;
use rustix::mm::{self, MapFlags, ProtFlags};

use crate::support::UDP;
use crate::{Outcome, Tally, WANTED_PORT};

/// Knows that the file is little-endian pcap of untagged Ethernet, and IPv4 has no options.
pub fn filter_mapped(path: &Path, mut tally: Tally) -> Outcome<Tally> {
    let file = File::open(path)?;
    let len = file.metadata()?.len() as usize;
    let flags = MapFlags::PRIVATE | MapFlags::POPULATE;
    // SAFETY: the file is the benchmark's own, which nothing changes, and the slice ends before the
    // mapping does.
    unsafe {
        let start = mm::mmap(ptr::null_mut(), len, ProtFlags::READ, flags, &file, 0)?;
        let mut rest = &slice::from_raw_parts(start.cast::<u8>(), len)[24..];
        while let Some((&[.., a, b, c, d, _, _, _, _], after)) = rest.split_first_chunk::<16>() {
            let frame;
            (frame, rest) = after.split_at(u32::from_le_bytes([a, b, c, d]) as usize);
            if frame[36..38] == WANTED_PORT.to_be_bytes()
                && frame[12..14] == [8, 0]
                && frame[23] == UDP
            {
                tally.add(frame);
            }
        }
        mm::munmap(start, len)?;
    }
    Ok(tally)
}

pub fn inflate(path: &Path) -> Outcome<()> {
    let (mut decoder, mut buffer) = (MultiGzDecoder::new(File::open(path)?), vec![0; 1 << 18]);
    while decoder.read(&mut buffer)? > 0 {}
    Ok(())
}
