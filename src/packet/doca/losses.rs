//! Frames that the NIC sent to a queue and that never came out of it.
//!
//! DOCA has no counter for them, so they are the difference between what the pipes counted and
//! what the queues gave. The pipes' counters lag and the rings hold frames, so a frame counts as
//! lost only once it cannot still turn up.

/// An open queue in GPU memory.
#[derive(Clone, Copy)]
pub struct RingState {
    pub id: u16,
    pub slots: u64,
    /// How often its kernel has found it empty.
    pub drains: u64,
}

#[derive(Default)]
pub struct Losses {
    pub ring_full: u64,
    pub queue_closed: u64,
    /// Frames that are lost, or else still in a ring on a GPU.
    pub unsettled: u64,
    /// An earlier reading, which settles once every ring has been emptied since.
    earlier: Option<(u64, Vec<RingState>)>,
}

impl Losses {
    /// `steered` must have been read before `received` and `rings`. Up to `forsaken` of all losses
    /// are put down to closed queues.
    pub fn update(&mut self, steered: u64, forsaken: u64, received: u64, rings: Vec<RingState>) {
        // The first drain after a reading may have looked at the ring before it.
        let is_emptied = |then: &RingState| {
            rings.iter().all(|now| now.id != then.id || now.drains >= then.drains + 2)
        };
        let settled = self.earlier.take_if(|(_, rings)| rings.iter().all(is_emptied));
        // A ring can fill again while its kernel is still on the last batch, which it has not counted.
        let room: u64 = rings.iter().map(|ring| 2 * ring.slots).sum();
        let out_of_rings = steered.saturating_sub(room).max(settled.map_or(0, |(then, _)| then));

        let known = self.ring_full + self.queue_closed;
        let new = out_of_rings.saturating_sub(received + known);
        let closed = new.min(forsaken.saturating_sub(self.queue_closed));
        self.queue_closed += closed;
        self.ring_full += new - closed;
        self.unsettled = steered.saturating_sub(received + known + new);
        if self.unsettled > 0 {
            self.earlier.get_or_insert((steered, rings));
        }
    }
}
