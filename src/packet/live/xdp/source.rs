//! The data path: from the rings of all receive queues to the port's rules.

use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{iter, mem, thread};

use super::ring::Ring;
use crate::packet::backend::Source;
use crate::packet::live::offloads;
use crate::packet::live::watch::Sleeper;
use crate::packet::steering::{Arrival, Describe, Steering, whole};
use crate::packet::{LinkType, Result};

/// The most chunks that a round takes from one ring, so that they soon return to the NIC.
const TURN: u32 = 512;

/// After this many frames in one go, more are sure to come. Napping then, and not being woken for
/// each of the driver's batches, saves a tenth of the work of receiving.
const BUSY: usize = 32;
/// A nap is too short for a 40 Gb/s link to fill a ring.
const NAP_PER_CHUNK: Duration = Duration::from_nanos(12);
const LONGEST_NAP: Duration = Duration::from_micros(200);

pub struct Rings {
    rings: Vec<Ring>,
    /// The ring that the next round starts with.
    next: usize,
    sleeper: Sleeper,
    nap: Duration,
    /// Frames since the rings were last empty.
    streak: usize,
    /// Whether frames can come from a local sender that left their checksums to a NIC.
    finishes_checksums: bool,
}

impl Rings {
    pub fn new(
        rings: Vec<Ring>,
        chunks: usize,
        sleeper: Sleeper,
        finishes_checksums: bool,
    ) -> Self {
        let nap = LONGEST_NAP.min(NAP_PER_CHUNK * chunks as u32);
        Self { rings, next: 0, sleeper, nap, streak: 0, finishes_checksums }
    }

    fn has_frames(&self) -> bool {
        self.rings.iter().any(|ring| ring.waiting() > 0)
    }
}

#[inline(always)]
fn arrival(
    frame: &mut [u8],
    finishes_checksum: bool,
    now: u64,
) -> Arrival<'_, impl Describe + use<>> {
    if finishes_checksum {
        offloads::finish_checksum_if_begun(frame);
    }
    whole(LinkType::Ethernet, frame, now)
}

/// Steers one ring's turn. Returns `false` at the end of the round.
fn steer(ring: &mut Ring, steering: &mut Steering, finishes_checksums: bool, now: u64) -> bool {
    let mut goes_on = true;
    while goes_on && ring.held() < TURN && ring.waiting() > 0 {
        let before = ring.held();
        let frames = ring.whole_frames(TURN - before);
        goes_on = steering.steer(frames.map(|frame| arrival(frame, finishes_checksums, now)));
        if ring.held() == before
            && let Some(frame) = ring.gathered_frame()
        {
            goes_on = steering.steer(iter::once(arrival(frame, finishes_checksums, now)));
        }
    }
    goes_on
}

impl Source for Rings {
    fn wait(&mut self) -> Result<bool> {
        if !self.has_frames() && mem::take(&mut self.streak) >= BUSY {
            thread::sleep(self.nap);
        }
        if !self.has_frames() {
            self.sleeper.sleep()?;
        }
        Ok(true)
    }

    fn feed(&mut self, steering: &mut Steering) -> Result<()> {
        let now =
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        for _ in 0..self.rings.len() {
            let turn = self.next;
            self.next = (turn + 1) % self.rings.len();
            let ring = &mut self.rings[turn];
            let goes_on = steer(ring, steering, self.finishes_checksums, now);
            self.streak += ring.held() as usize;
            ring.give_back()?;
            if !goes_on {
                break;
            }
        }
        Ok(())
    }

    fn wait_for_rest(&mut self) -> Result<bool> {
        Ok(self.has_frames())
    }
}
