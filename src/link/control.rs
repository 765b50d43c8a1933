//! The messages on a link's control socket.

use super::offers::Offer;
use super::{Error, Result};
use crate::sync::Socket;
use crate::urma::{JettyDescriptor, SegmentDescriptor};

/// Changes with the layout of lanes, and of any message but `Hello`'s start and `Refuse`.
const VERSION: u64 = 1;
const MAX_NAME: usize = 64;
const MAX_REASON: usize = 200;

/// The socket of the link named `name`.
pub(super) fn socket_name(name: &str) -> Result<String> {
    if name.is_empty() || name.len() > MAX_NAME || name.contains('/') {
        return Err(Error::BadName(name.into()));
    }
    Ok(format!("link/{name}"))
}

/// Where one end of a link can be written.
pub(super) struct Address {
    pub jetty: JettyDescriptor,
    pub segment: SegmentDescriptor,
}

/// On the wire: a byte for the kind, a little-endian 64-bit number, and the rest.
pub(super) enum Control {
    // From the sender.
    /// Opens the link, and names the word for the receiver's position.
    Hello(Address),
    /// The sender has reached its lane. From here on, its silence is a loss.
    Ready,
    /// Asks for `Room` once the receiver has reached this position.
    NeedRoom(u64),
    /// Asks the receiver to fetch a large message now, and to answer with `Fetched`.
    Fetch(Offer),
    /// The sender has replaced its send queue, and asks for `Resume`.
    Restarted,

    // From the receiver.
    /// Names the lane, and gives its capacity.
    Welcome(Address, usize),
    Refuse(String),
    /// Asks to be woken once there is a frame at this position.
    Sleeping(u64),
    /// The receiver's position.
    Room(u64),
    /// How many large messages the receiver holds or has consumed.
    Fetched(u64),
    /// Where the published frames end.
    Resume(u64),
    /// The receiver closes, at this position.
    Bye(u64),
}

impl Control {
    pub fn send(&self, socket: &Socket) {
        let address = |it: &Address| [&it.jetty.to_bytes()[..], &it.segment.to_bytes()].concat();
        let (kind, number, rest): (u8, u64, Vec<u8>) = match self {
            Self::Hello(sender) => (1, VERSION, address(sender)),
            Self::Refuse(reason) => (2, 0, reason.bytes().take(MAX_REASON).collect()),
            Self::Welcome(lane, capacity) => (3, *capacity as u64, address(lane)),
            Self::Ready => (4, 0, Vec::new()),
            Self::NeedRoom(position) => (5, *position, Vec::new()),
            Self::Fetch(offer) => (6, 0, offer.to_bytes().into()),
            Self::Restarted => (7, 0, Vec::new()),
            Self::Sleeping(position) => (8, *position, Vec::new()),
            Self::Room(position) => (9, *position, Vec::new()),
            Self::Fetched(count) => (10, *count, Vec::new()),
            Self::Resume(position) => (11, *position, Vec::new()),
            Self::Bye(position) => (12, *position, Vec::new()),
        };
        let mut bytes = [0; 9 + MAX_REASON];
        bytes[0] = kind;
        bytes[1..9].copy_from_slice(&number.to_le_bytes());
        bytes[9..][..rest.len()].copy_from_slice(&rest);
        socket.send(&bytes[..9 + rest.len()], &[]);
    }

    pub fn parse(bytes: &[u8]) -> Result<Self> {
        const MALFORMED: Error = Error::Protocol("a malformed control message");
        let ([kind, number @ ..], rest) = bytes.split_first_chunk::<9>().ok_or(MALFORMED)?;
        let number = u64::from_le_bytes(*number);
        let address = || -> Result<Address> {
            let (jetty, segment) = rest.split_at_checked(JettyDescriptor::LEN).ok_or(MALFORMED)?;
            Ok(Address {
                jetty: JettyDescriptor::from_bytes(jetty).map_err(|_| MALFORMED)?,
                segment: SegmentDescriptor::from_bytes(segment).map_err(|_| MALFORMED)?,
            })
        };
        Ok(match kind {
            1 if number == VERSION => Self::Hello(address()?),
            1 => return Err(Error::Protocol("another version of wharfage's link protocol")),
            2 => Self::Refuse(String::from_utf8_lossy(rest).into()),
            3 => Self::Welcome(address()?, number as usize),
            4 => Self::Ready,
            5 => Self::NeedRoom(number),
            6 => Self::Fetch(Offer::parse(rest)?),
            7 => Self::Restarted,
            8 => Self::Sleeping(number),
            9 => Self::Room(number),
            10 => Self::Fetched(number),
            11 => Self::Resume(number),
            12 => Self::Bye(number),
            _ => return Err(MALFORMED),
        })
    }

    /// The next message, if one is waiting.
    pub fn receive(socket: &Socket) -> Result<Option<Self>> {
        let received = socket.receive().map_err(|_| Error::PeerLost)?;
        received.map(|message| Self::parse(message.bytes())).transpose()
    }
}

pub(super) const UNEXPECTED: Error = Error::Protocol("a control message out of turn");
/// How many messages a task handles before it lets the agent's other tasks run.
pub(super) const TURN: usize = 64;
