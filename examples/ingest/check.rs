//! What is asked of the frames that arrive.

use wharfage::packet::{Counters, Frame, Match, RssFields};

use crate::item;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("check failed: a frame arrived damaged, after {0} good ones")]
    Damaged(u64),
    #[error("check failed: frame {0} arrived but does not match the rule")]
    Unwanted(u64),
    #[error("check failed: frame {number} arrived after frame {after}")]
    Disordered { number: u64, after: u64 },
    #[error(
        "check failed: {} frames of {} bytes matched, but {} of {} were delivered",
        matched.frames, matched.bytes, delivered.frames, delivered.bytes
    )]
    Miscounted { matched: Counters, delivered: Counters },
}

pub struct Check {
    rule: Match,
    /// The number of the last frame of each stream. RSS puts a flow in one stream, so order within
    /// streams implies order within flows, and needs no table of flows.
    last: Vec<u64>,
    pub delivered: Counters,
}

impl Check {
    /// With one stream, all frames must be in the source's order.
    pub fn new(rule: Match, streams: usize) -> Self {
        Self { rule, last: vec![0; streams], delivered: Counters::default() }
    }

    #[inline]
    pub fn accept<'a>(&mut self, item: &'a [u8]) -> Result<Frame<'a>, Fault> {
        let frame = item::decode(item).ok_or(Fault::Damaged(self.delivered.frames))?;
        let (key, number) = (frame.key(), frame.number);
        if !self.rule.matches_key(&key) {
            return Err(Fault::Unwanted(number));
        }
        let stream = match self.last.len() as u32 {
            1 => 0,
            streams => key.rss_hash(RssFields::default()) % streams,
        };
        let after = std::mem::replace(&mut self.last[stream as usize], number);
        if number <= after {
            return Err(Fault::Disordered { number, after });
        }
        self.delivered.frames += 1;
        self.delivered.bytes += frame.data.len() as u64;
        Ok(frame)
    }
}

/// Finds loss, which no single frame shows.
pub fn compare(matched: Counters, delivered: Counters) -> Result<(), Fault> {
    if matched == delivered { Ok(()) } else { Err(Fault::Miscounted { matched, delivered }) }
}

#[cfg(test)]
mod tests {
    use etherparse::PacketBuilder;
    use wharfage::packet::LinkType;

    use super::*;

    /// The UDP frame `number` of the flow to `port`.
    fn item(number: u64, port: u16) -> Vec<u8> {
        cut_item(number, port, 328)
    }

    fn cut_item(number: u64, port: u16, len: usize) -> Vec<u8> {
        let mut data = Vec::new();
        let udp = PacketBuilder::ipv4([10, 0, 0, 1], [10, 0, 0, 2], 64).udp(1, port);
        udp.write(&mut data, &[0; 300]).unwrap();
        data.truncate(len);
        let link_type = LinkType::RawIp;
        let frame = Frame { data: &data, original_len: 999, timestamp_ns: 7, link_type, number };
        let mut item = vec![0; item::len(&frame)];
        item::encode(&frame, &mut item);
        item
    }

    fn run(streams: usize, frames: &[(u64, u16)]) -> Result<Counters, Fault> {
        let mut check = Check::new(Match::udp4(), streams);
        for &(number, port) in frames {
            check.accept(&item(number, port))?;
        }
        Ok(check.delivered)
    }

    #[test]
    fn any_flipped_bit_or_wrong_length_is_damage() {
        (0..=130).for_each(|len| assert_detects_damage(cut_item(1, 53, len)));
    }

    fn assert_detects_damage(good: Vec<u8>) {
        let mut check = Check::new(Match::any(), 1);
        for bit in 0..good.len() * 8 {
            let mut bad = good.clone();
            bad[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(check.accept(&bad), Err(Fault::Damaged(0)), "bit {bit}");
        }
        let longer = [&good[..], &[0]].concat();
        for len in (0..=longer.len()).filter(|&len| len != good.len()) {
            assert_eq!(check.accept(&longer[..len]), Err(Fault::Damaged(0)), "length {len}");
        }
        assert!(check.accept(&good).is_ok());
    }

    #[test]
    fn a_frame_outside_the_rule_fails() {
        let mut check = Check::new(Match::udp4().dst_port(53), 1);
        assert_eq!(check.accept(&item(4, 54)), Err(Fault::Unwanted(4)));
    }

    #[test]
    fn a_flow_out_of_order_or_repeated_fails() {
        for streams in [1, 4] {
            let late = |number| Err(Fault::Disordered { number, after: 3 });
            assert_eq!(run(streams, &[(1, 53), (3, 53), (2, 53)]), late(2));
            assert_eq!(run(streams, &[(3, 53), (3, 53)]), late(3));
        }
    }

    #[test]
    fn flows_overtake_each_other_only_with_several_streams() {
        let overtakes = |streams| (1..20).any(|port| run(streams, &[(2, 0), (1, port)]).is_ok());
        assert!(overtakes(4) && !overtakes(1));
    }

    #[test]
    fn a_lost_frame_or_byte_fails() {
        let delivered = run(1, &[(1, 53), (3, 53)]).unwrap();
        let against = |frames, bytes| compare(Counters { frames, bytes }, delivered);
        assert_eq!(against(2, 656), Ok(()));
        assert!(against(3, 656).is_err() && against(2, 657).is_err());
    }
}
