//! The byte ring's test. The reader takes each write's bytes in place, or copies them if they wrap.

use std::io::{Read, Write};

use wharfage::Wait;
use wharfage::ring::{MAX_CAPACITY, Reader, RingOptions, Writer};

use crate::messages::{Checker, Source};
use crate::session::{PATIENCE, Session};
use crate::{Job, Result, Round};

/// The ring holds four writes at least.
pub const MAX_SIZE: usize = MAX_CAPACITY / 4;

pub fn prepare(job: Job, session: &mut Session) -> Result<Round> {
    if job.size == 0 {
        return Err("a stream has no empty writes".into());
    }
    if session.leads {
        let address = String::from_utf8(session.hear()?)?;
        let mut writer = Writer::attach(&session.context, &address, PATIENCE)?;
        let mut source = Source::new(job.size);
        return Ok(Box::new(move |count| write(&mut writer, &mut source, count)));
    }
    let mut options = RingOptions::default();
    if job.size > 64 << 10 {
        options = options.capacity(4 * job.size);
    }
    let address = session.fresh_address();
    let mut reader = Reader::listen_with(&session.context, &address, &options)?;
    session.tell(reader.address().as_bytes())?;
    let (mut checker, mut copy) = (Checker::new(job), vec![0; job.size]);
    Ok(Box::new(move |count| read(&mut reader, &mut checker, &mut copy, count)))
}

#[inline(never)]
fn write(writer: &mut Writer, source: &mut Source, count: u64) -> Result {
    Ok((0..count).try_for_each(|_| writer.write_all(source.next()))?)
}

#[inline(never)]
fn read(reader: &mut Reader, checker: &mut Checker, copy: &mut [u8], count: u64) -> Result {
    for left in (0..count).rev() {
        if let Some(bytes) = reader.fill(Wait::Forever)?.get(..copy.len()) {
            checker.check(bytes, left == 0)?;
            reader.consume(copy.len());
        } else {
            reader.read_exact(copy)?;
            checker.check(copy, left == 0)?;
        }
    }
    Ok(())
}
