//! The data path: from the rings of all receive queues to the port's rules.

use std::time::{SystemTime, UNIX_EPOCH};

use super::ring::Ring;
use crate::packet::backend::Source;
use crate::packet::live::offloads;
use crate::packet::live::watch::Sleeper;
use crate::packet::steering::Steering;
use crate::packet::{LinkType, Result};

/// The most chunks that a round takes from one ring, so that they soon return to the NIC.
const TURN: u32 = 512;

pub struct Rings {
    pub rings: Vec<Ring>,
    /// The ring that the next round starts with.
    pub next: usize,
    pub sleeper: Sleeper,
    /// Whether frames can come from a local sender that left their checksums to a NIC.
    pub finishes_checksums: bool,
}

impl Rings {
    fn has_frames(&self) -> bool {
        self.rings.iter().any(|ring| ring.waiting() > 0)
    }
}

impl Source for Rings {
    fn wait(&mut self) -> Result<bool> {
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
