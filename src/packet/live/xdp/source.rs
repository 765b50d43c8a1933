//! The data path: from the rings of all receive queues to the port's rules.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use std::{mem, thread};

use super::ring::Ring;
use crate::packet::backend::Source;
use crate::packet::live::offloads;
use crate::packet::live::watch::Sleeper;
use crate::packet::steering::Steering;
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
            let goes_on = self.rings[turn].receive(TURN, |frame| {
                self.streak += 1;
                if self.finishes_checksums {
                    offloads::finish_checksum_if_begun(frame);
                }
                steering.steer(LinkType::Ethernet, frame, || (frame.len() as u32, now))
            });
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
