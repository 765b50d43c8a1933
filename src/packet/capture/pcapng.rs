//! Reads the blocks of a pcapng file.

use std::iter;

use byteorder::{BigEndian, ByteOrder, LittleEndian};

use super::{Fault, NANOS_PER_SECOND, Pause};
use crate::packet::steering::{Arrival, Describe, Steering};
use crate::packet::{LinkType, MAX_FRAME_LEN};

pub(super) const SECTION_HEADER: u32 = 0x0a0d_0d0a;
pub(super) const INTERFACE_DESCRIPTION: u32 = 1;
const OBSOLETE_PACKET: u32 = 2;
const SIMPLE_PACKET: u32 = 3;
pub(super) const ENHANCED_PACKET: u32 = 6;

pub(super) const BYTE_ORDER_MAGIC: u32 = 0x1a2b_3c4d;
const END_OF_OPTIONS: u16 = 0;
pub(super) const IF_TSRESOL: u16 = 9;
const IF_TSOFFSET: u16 = 14;

/// A block's type, and its length twice.
const FRAMING_LEN: usize = 12;

// These two bound the memory that a file can make a port use.
const MAX_BLOCK_LEN: usize = 16 * 1024 * 1024;
const MAX_INTERFACES: usize = 65_536;

#[inline(always)]
fn corrupt(reason: &'static str) -> Fault {
    Fault::Corrupt(reason.into())
}

#[inline]
fn fixed_part<const N: usize>(body: &[u8]) -> Result<(&[u8; N], &[u8]), Fault> {
    body.split_first_chunk().ok_or_else(|| corrupt("the block is too short for its type"))
}

/// An interface's unit and origin of time.
struct Clock {
    ticks_per_second: u128,
    /// Set if a tick is a whole number of nanoseconds, which spares each frame a division.
    nanos_per_tick: Option<u64>,
    offset_ns: i128,
}

impl Clock {
    fn new(resolution: u8, offset_seconds: i64) -> Self {
        let base: u128 = if resolution & 0x80 == 0 { 10 } else { 2 };
        let ticks_per_second = base.saturating_pow((resolution & 0x7f).into());
        let second = u128::from(NANOS_PER_SECOND);
        Self {
            ticks_per_second,
            nanos_per_tick: second
                .is_multiple_of(ticks_per_second)
                .then_some((second / ticks_per_second) as u64),
            offset_ns: i128::from(offset_seconds) * i128::from(NANOS_PER_SECOND),
        }
    }

    /// Rounds down, and saturates outside the years 1970 to 2554.
    #[inline]
    fn nanos(&self, ticks: u64) -> u64 {
        let nanos = match self.nanos_per_tick {
            Some(nanos) => u128::from(ticks) * u128::from(nanos),
            None => u128::from(ticks) * u128::from(NANOS_PER_SECOND) / self.ticks_per_second,
        };
        (nanos as i128 + self.offset_ns).clamp(0, u64::MAX.into()) as u64
    }
}

struct Interface {
    /// An unsupported link type is a fault only once a frame has it.
    link_type: Result<LinkType, u16>,
    snap_len: u32,
    clock: Clock,
}

impl Interface {
    fn parse<B: ByteOrder>(body: &[u8]) -> Result<Self, Fault> {
        let (fixed, mut options) = fixed_part::<8>(body)?;
        let (mut resolution, mut offset_seconds) = (6, 0);
        while let Some((header, rest)) = options.split_first_chunk::<4>() {
            let len = usize::from(B::read_u16(&header[2..]));
            let value = rest.get(..len).ok_or_else(|| corrupt("an option overruns its block"))?;
            match (B::read_u16(header), len) {
                (END_OF_OPTIONS, _) => break,
                (IF_TSRESOL, 1) => resolution = value[0],
                (IF_TSOFFSET, 8) => offset_seconds = B::read_i64(value),
                _ => {}
            }
            options = rest.get(len.next_multiple_of(4)..).unwrap_or_default();
        }
        let code = B::read_u16(fixed);
        Ok(Self {
            link_type: LinkType::from_code(code).ok_or(code),
            snap_len: B::read_u32(&fixed[4..]),
            clock: Clock::new(resolution, offset_seconds),
        })
    }
}

/// A block's type and body, and what follows the block.
type Block<'a> = (u32, &'a [u8], &'a [u8]);

/// The block at the front of `input`, if all of it is there.
#[inline(always)]
fn split_block<B: ByteOrder>(input: &[u8]) -> Result<Option<Block<'_>>, Fault> {
    let Some(start) = input.first_chunk::<FRAMING_LEN>() else { return Ok(None) };
    let (kind, mut len) = (B::read_u32(start), B::read_u32(&start[4..]));
    // A section header is in the byte order of the section that it starts.
    if kind == SECTION_HEADER {
        match B::read_u32(&start[8..]) {
            BYTE_ORDER_MAGIC => {}
            magic if magic.swap_bytes() == BYTE_ORDER_MAGIC => len = len.swap_bytes(),
            _ => return Err(corrupt("the section header has no byte-order magic")),
        }
    }
    let len = len as usize;
    Fault::check_length(len, MAX_BLOCK_LEN)?;
    if len < FRAMING_LEN || !len.is_multiple_of(4) {
        return Err(corrupt("the block's length is below 12 or not a multiple of 4"));
    }
    let Some((block, rest)) = input.split_at_checked(len) else { return Ok(None) };
    if block[len - 4..] != start[4..8] {
        return Err(corrupt("the lengths at the block's two ends differ"));
    }
    Ok(Some((kind, &block[8..len - 4], rest)))
}

/// What a packet block of any kind holds.
struct Packet<'a> {
    interface: &'a Interface,
    /// The frame, then padding and options.
    tail: &'a [u8],
    captured_len: usize,
    original_len: u32,
    ticks: Option<&'a [u8; 8]>,
}

/// The state of the current section.
#[derive(Default)]
pub(super) struct Pcapng {
    is_big_endian: bool,
    interfaces: Vec<Interface>,
}

impl Pcapng {
    /// Steers the blocks at the front of `input`, which lies in `window`, and leaves it at the
    /// first that was not.
    pub fn feed(
        &mut self,
        window: &[u8],
        input: &mut &[u8],
        steering: &mut Steering,
    ) -> Result<Pause, Fault> {
        if self.is_big_endian {
            self.feed_as::<BigEndian>(window, input, steering)
        } else {
            self.feed_as::<LittleEndian>(window, input, steering)
        }
    }

    fn feed_as<B: ByteOrder>(
        &mut self,
        window: &[u8],
        input: &mut &[u8],
        steering: &mut Steering,
    ) -> Result<Pause, Fault> {
        while self.steer_packets::<B>(window, input, steering) {
            let Some((kind, body, rest)) = split_block::<B>(input)? else {
                return Ok(Pause::NeedsInput);
            };
            match kind {
                // Only a faulty one is left.
                ENHANCED_PACKET | OBSOLETE_PACKET | SIMPLE_PACKET => {
                    return self.arrival::<B>(kind, body).map(|_| Pause::RoundOver);
                }
                SECTION_HEADER => {
                    self.start_section(body)?;
                    *input = rest;
                    // `B` may no longer be the byte order.
                    break;
                }
                INTERFACE_DESCRIPTION if self.interfaces.len() == MAX_INTERFACES => {
                    return Err(corrupt("the section has more than 65536 interfaces"));
                }
                INTERFACE_DESCRIPTION => self.interfaces.push(Interface::parse::<B>(body)?),
                _ => {}
            }
            *input = rest;
        }
        Ok(Pause::RoundOver)
    }

    /// Steers a run of good packet blocks. Returns whether the round has room for more.
    #[inline(never)]
    fn steer_packets<B: ByteOrder>(
        &self,
        window: &[u8],
        input: &mut &[u8],
        steering: &mut Steering,
    ) -> bool {
        let mut rest = *input;
        let arrivals = iter::from_fn(|| {
            let (kind, body, after) = split_block::<B>(rest).ok()??;
            let (ENHANCED_PACKET | OBSOLETE_PACKET | SIMPLE_PACKET) = kind else { return None };
            self.arrival::<B>(kind, body).ok().inspect(|_| rest = after)
        });
        let has_room = steering.steer_in(window, arrivals);
        *input = rest;
        has_room
    }

    #[inline(always)]
    fn arrival<'a, B: ByteOrder>(
        &'a self,
        kind: u32,
        body: &'a [u8],
    ) -> Result<Arrival<'a, impl Describe>, Fault> {
        let Packet { interface, tail, captured_len, original_len, ticks } =
            self.packet::<B>(kind, body)?;
        let link_type = interface.link_type.map_err(Fault::LinkType)?;
        Fault::check_length(captured_len, MAX_FRAME_LEN)?;
        let data =
            tail.get(..captured_len).ok_or_else(|| corrupt("the frame overruns its block"))?;
        let nanos = move |ticks: &[u8; 8]| {
            interface
                .clock
                .nanos(u64::from(B::read_u32(ticks)) << 32 | u64::from(B::read_u32(&ticks[4..])))
        };
        let original_len_and_time = move || (original_len, ticks.map_or(0, nanos));
        Ok(Arrival { link_type, data, original_len_and_time })
    }

    fn start_section(&mut self, body: &[u8]) -> Result<(), Fault> {
        let (fixed, _) = fixed_part::<16>(body)?;
        self.is_big_endian = BigEndian::read_u32(fixed) == BYTE_ORDER_MAGIC;
        self.interfaces.clear();
        let read_u16 =
            if self.is_big_endian { BigEndian::read_u16 } else { LittleEndian::read_u16 };
        match read_u16(&fixed[4..]) {
            1 => Ok(()),
            major => Err(Fault::Corrupt(format!("pcapng version {major} is unknown").into())),
        }
    }

    #[inline(always)]
    fn packet<'a, B: ByteOrder>(&'a self, kind: u32, body: &'a [u8]) -> Result<Packet<'a>, Fault> {
        if kind == SIMPLE_PACKET {
            let (fixed, tail) = fixed_part::<4>(body)?;
            let (interface, original_len) = (self.interface(0)?, B::read_u32(fixed));
            let snap_len = if interface.snap_len == 0 { u32::MAX } else { interface.snap_len };
            let captured_len = tail.len().min(original_len.min(snap_len) as usize);
            return Ok(Packet { interface, tail, captured_len, original_len, ticks: None });
        }
        let (fixed, tail) = fixed_part::<20>(body)?;
        let word = |index: usize| B::read_u32(&fixed[4 * index..]);
        let id = if kind == OBSOLETE_PACKET { B::read_u16(fixed).into() } else { word(0) };
        let interface = self.interface(id)?;
        let ticks = fixed[4..].first_chunk();
        Ok(Packet { interface, tail, captured_len: word(3) as usize, original_len: word(4), ticks })
    }

    #[inline]
    fn interface(&self, id: u32) -> Result<&Interface, Fault> {
        self.interfaces.get(id as usize).ok_or_else(|| corrupt("its interface was never described"))
    }
}
