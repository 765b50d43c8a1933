//! Byte rings into one collector, which reads in place.

use std::io::{IoSlice, Write};

use foldhash::HashMap;
use wharfage::Wait;
use wharfage::ring::{Collector, RingId, Writer};
use wharfage::urma::Context;

use super::plan::{Borrowed, Plan};
use super::{Inlet, Outlet};
use crate::session::PATIENCE;
use crate::{Job, Result};

pub fn listen(context: &Context, address: &str) -> Result<Box<dyn Inlet>> {
    let collector = Collector::listen(context, address)?;
    Ok(Box::new(Collecting { collector, cursors: HashMap::default() }))
}

pub fn connect(job: Job, context: &Context, address: &str) -> Result<Box<dyn Outlet>> {
    let writer = Writer::attach(context, address, PATIENCE)?;
    Ok(Box::new(Writing { writer, source: Borrowed::new(job) }))
}

/// Where a stream is among its messages.
#[derive(Default)]
struct Cursor {
    number: u64,
    at: usize,
    mark: u8,
}

struct Collecting {
    collector: Collector,
    cursors: HashMap<RingId, Cursor>,
}

impl Inlet for Collecting {
    fn address(&self) -> String {
        self.collector.address().into()
    }

    fn recv(&mut self, plan: &mut Plan, mut left: u64) -> Result {
        while left > 0 {
            for ring in self.collector.ready(Wait::Forever)? {
                let cursor = self.cursors.entry(ring.id()).or_default();
                let mut bytes = ring.fill(Wait::No)?;
                let lent =
                    Some(bytes.len()).filter(|&len| len > 0).ok_or("a stream ended early")?;
                while let Some(&first) = bytes.first() {
                    let (len, piece);
                    len = plan.len(cursor.number);
                    (piece, bytes) = bytes.split_at(bytes.len().min(len - cursor.at));
                    cursor.mark = if cursor.at == 0 { first } else { cursor.mark };
                    plan.check_piece(piece, cursor.at, cursor.mark)?;
                    cursor.at += piece.len();
                    if cursor.at == len {
                        plan.tally(cursor.mark, len);
                        (cursor.number, cursor.at) = (cursor.number + 1, 0);
                        left = left.checked_sub(1).ok_or("more arrived than was sent")?;
                    }
                }
                ring.consume(lent);
            }
        }
        Ok(())
    }
}

struct Writing {
    writer: Writer,
    source: Borrowed,
}

impl Outlet for Writing {
    fn send(&mut self, plan: &Plan, number: u64) -> Result {
        self.source.lend(plan, number, |slices| {
            if let [bytes] = slices {
                return Ok(self.writer.write_all(bytes)?);
            }
            let mut slices = Vec::from_iter(slices.iter().map(|slice| IoSlice::new(slice)));
            let mut rest = &mut slices[..];
            while !rest.is_empty() {
                let written = self.writer.write_vectored(rest)?;
                IoSlice::advance_slices(&mut rest, written);
            }
            Ok(())
        })
    }

    fn finish(&mut self, _: &Plan) -> Result {
        Ok(self.writer.flush()?)
    }
}
