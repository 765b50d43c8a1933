//! The messages on a link's control socket.

use super::lane::Geometry;
use super::{Error, Result};
use crate::urma::{JettyDescriptor, SegmentDescriptor};

/// Changes with the layout of lanes, and of any message but `Hello`'s start and `Refuse`.
const VERSION: u64 = 3;
/// The longest greeting, reason or list.
pub(super) const MAX_REST: usize = 200;
/// How many messages a task handles before it lets the agent's other tasks run.
pub(super) const TURN: usize = 64;
pub(super) const UNEXPECTED: Error = Error::Protocol("a control message out of turn");

/// What a link is for. Both ends must agree.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Protocol {
    Queue,
    Ring,
    Tagged,
}

impl Protocol {
    /// Whether the receiver takes large messages in order, so that its agent can fetch them.
    pub(super) fn fetches_ahead(self) -> bool {
        self == Self::Queue
    }
}

/// Where one end of a lane can be written.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Port {
    pub jetty: JettyDescriptor,
    pub segment: SegmentDescriptor,
}

/// On the wire: a byte for the kind, a little-endian 64-bit number, and the rest.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Control {
    /// The caller's first word: what it wants, under which name.
    Hello(Protocol, String),
    /// Names the lane in which this end receives.
    Lane(Port, Geometry),
    /// Names the words to which the peer reports on what this end sends.
    Source(Port),
    /// Ends this end's part of the handshake, with its greeting.
    Open(Vec<u8>),
    Refuse(String),
    /// Nobody listens under that name on this port.
    Unknown,
    /// The caller has reached its lane. From here on, its silence is a loss.
    Ready,
    /// Gives the milliseconds of silence after which this end gives up.
    Heartbeat(u64),
    ToInlet(FromOutlet),
    ToOutlet(FromInlet),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum FromOutlet {
    /// Asks for `Room` once the receiver has reached this position.
    NeedRoom(u64),
    /// Asks for `Receipts` once there are more than this many.
    NeedReceipts(u64),
    /// Asks the receiver to fetch the large message with this serial, whose frame has landed there.
    Fetch { serial: u64, position: u64 },
    /// The sender has replaced its send queue, and asks for `Resume`. One that builds its frames in
    /// place has lost none and has not stopped, so its lane must not be searched.
    Restarted { has_lost_frames: bool },
    /// All of a lane without frames has landed.
    Finished,
    /// Answers `NeedHelp`.
    Helped,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum FromInlet {
    /// Asks to be woken once the sender has passed this position.
    Sleeping(u64),
    /// The receiver's position.
    Room(u64),
    /// The slots of offers that the receiver is done with, from the receipt with this number on.
    Receipts(u64, Vec<u16>),
    /// The receiver waits for the sender's share of a large message: the job with this number.
    NeedHelp(u64),
    /// Where the published frames end.
    Resume(u64),
    /// The receiver closes, at this position.
    Bye(u64),
}

impl Control {
    /// Returns the length.
    pub fn encode(&self, bytes: &mut [u8]) -> usize {
        let port = |it: &Port| [&it.jetty.to_bytes()[..], &it.segment.to_bytes()].concat();
        let (kind, number, rest): (u8, u64, Vec<u8>) = match self {
            Self::Hello(protocol, name) => {
                (1, VERSION, [&[*protocol as u8], name.as_bytes()].concat())
            }
            Self::Refuse(reason) => {
                (2, 0, reason.as_bytes()[..reason.floor_char_boundary(MAX_REST)].into())
            }
            Self::Lane(lane, geometry) => {
                (3 + u8::from(geometry.is_framed()), geometry.capacity() as u64, port(lane))
            }
            Self::Source(source) => (5, 0, port(source)),
            Self::Open(greeting) => (6, 0, greeting.clone()),
            Self::Unknown => (7, 0, Vec::new()),
            Self::Ready => (8, 0, Vec::new()),
            Self::Heartbeat(patience) => (9, *patience, Vec::new()),
            Self::ToInlet(message) => match *message {
                FromOutlet::NeedRoom(position) => (10, position, Vec::new()),
                FromOutlet::NeedReceipts(seen) => (11, seen, Vec::new()),
                FromOutlet::Fetch { serial, position } => {
                    (12, serial, position.to_le_bytes().into())
                }
                FromOutlet::Restarted { has_lost_frames } => {
                    (13, has_lost_frames.into(), Vec::new())
                }
                FromOutlet::Finished => (14, 0, Vec::new()),
                FromOutlet::Helped => (21, 0, Vec::new()),
            },
            Self::ToOutlet(message) => match message {
                FromInlet::Sleeping(position) => (15, *position, Vec::new()),
                FromInlet::Room(position) => (16, *position, Vec::new()),
                FromInlet::Receipts(first, slots) => {
                    (17, *first, slots.iter().flat_map(|slot| slot.to_le_bytes()).collect())
                }
                FromInlet::NeedHelp(job) => (18, *job, Vec::new()),
                FromInlet::Resume(position) => (19, *position, Vec::new()),
                FromInlet::Bye(position) => (20, *position, Vec::new()),
            },
        };
        bytes[0] = kind;
        bytes[1..9].copy_from_slice(&number.to_le_bytes());
        bytes[9..][..rest.len()].copy_from_slice(&rest);
        9 + rest.len()
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        const MALFORMED: Error = Error::Protocol("a malformed control message");
        let ([kind, number @ ..], rest) = bytes.split_first_chunk::<9>().ok_or(MALFORMED)?;
        let number = u64::from_le_bytes(*number);
        let text = |bytes: &[u8]| String::from_utf8(bytes.into()).map_err(|_| MALFORMED);
        let port = || -> Result<Port> {
            let (jetty, segment) = rest.split_at_checked(JettyDescriptor::LEN).ok_or(MALFORMED)?;
            Ok(Port {
                jetty: JettyDescriptor::from_bytes(jetty).map_err(|_| MALFORMED)?,
                segment: SegmentDescriptor::from_bytes(segment).map_err(|_| MALFORMED)?,
            })
        };
        let lane = |geometry: Result<Geometry>| {
            let port = port()?;
            let fits = |it: &Geometry| {
                it.capacity() as u64 == number && it.segment_size() == port.segment.size()
            };
            let geometry = geometry.ok().filter(fits);
            Ok(Self::Lane(port, geometry.ok_or(Error::Protocol("a lane of an impossible size"))?))
        };
        Ok(match kind {
            _ if rest.len() > MAX_REST => return Err(MALFORMED),
            1 if number == VERSION => {
                let (&protocol, name) = rest.split_first().ok_or(MALFORMED)?;
                let known = [Protocol::Queue, Protocol::Ring, Protocol::Tagged];
                Self::Hello(*known.get(usize::from(protocol)).ok_or(MALFORMED)?, text(name)?)
            }
            1 => return Err(Error::Protocol("another version of wharfage's link protocol")),
            2 => Self::Refuse(text(rest)?),
            3 => return lane(Geometry::raw(number as usize)),
            4 => return lane(Geometry::framed(number as usize)),
            5 => Self::Source(port()?),
            6 => Self::Open(rest.into()),
            7 => Self::Unknown,
            8 => Self::Ready,
            9 => Self::Heartbeat(number),
            10 => Self::ToInlet(FromOutlet::NeedRoom(number)),
            11 => Self::ToInlet(FromOutlet::NeedReceipts(number)),
            12 => {
                let position = u64::from_le_bytes(rest.try_into().map_err(|_| MALFORMED)?);
                Self::ToInlet(FromOutlet::Fetch { serial: number, position })
            }
            13 => Self::ToInlet(FromOutlet::Restarted { has_lost_frames: number != 0 }),
            14 => Self::ToInlet(FromOutlet::Finished),
            15 => Self::ToOutlet(FromInlet::Sleeping(number)),
            16 => Self::ToOutlet(FromInlet::Room(number)),
            17 => {
                let (slots, []) = rest.as_chunks() else { return Err(MALFORMED) };
                let slots = slots.iter().copied().map(u16::from_le_bytes).collect();
                Self::ToOutlet(FromInlet::Receipts(number, slots))
            }
            18 => Self::ToOutlet(FromInlet::NeedHelp(number)),
            19 => Self::ToOutlet(FromInlet::Resume(number)),
            20 => Self::ToOutlet(FromInlet::Bye(number)),
            21 => Self::ToInlet(FromOutlet::Helped),
            _ => return Err(MALFORMED),
        })
    }
}

impl From<FromOutlet> for Control {
    fn from(message: FromOutlet) -> Self {
        Self::ToInlet(message)
    }
}

impl From<FromInlet> for Control {
    fn from(message: FromInlet) -> Self {
        Self::ToOutlet(message)
    }
}
