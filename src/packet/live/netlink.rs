//! Questions to the kernel by netlink.

use std::io;
use std::os::fd::OwnedFd;

use rustix::io::retry_on_intr;
use rustix::net::{self, AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Netlink sends no longer datagram for a link.
const REPLY_LEN: usize = 32 * 1024;

/// `nlmsghdr`.
#[derive(Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct Header {
    len: u32,
    kind: u16,
    flags: u16,
    sequence_and_port: [u32; 2],
}

/// It asks about the namespace that it was opened in, from any thread.
pub struct Netlink(OwnedFd);

impl Netlink {
    /// For links and routes.
    pub fn open() -> io::Result<Self> {
        Self::of(None)
    }

    fn of(protocol: Option<Protocol>) -> io::Result<Self> {
        let (family, flags) = (AddressFamily::NETLINK, SocketFlags::CLOEXEC);
        Ok(Self(net::socket_with(family, SocketType::RAW, flags, protocol)?))
    }

    /// Parses the one reply, or each of a dump's.
    pub fn ask<T>(
        &mut self,
        kind: u16,
        is_dump: bool,
        question: &[u8],
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        let header = Header {
            len: (size_of::<Header>() + question.len()) as u32,
            kind,
            flags: (libc::NLM_F_REQUEST | if is_dump { libc::NLM_F_DUMP } else { 0 }) as u16,
            ..Header::default()
        };
        net::send(&self.0, &[header.as_bytes(), question].concat(), SendFlags::empty())?;

        let (mut answers, mut reply) = (Vec::new(), vec![0; REPLY_LEN]);
        loop {
            let (len, _) =
                retry_on_intr(|| net::recv(&self.0, &mut reply[..], RecvFlags::empty()))?;
            let mut rest = &reply[..len];
            while let Ok((header, _)) = Header::read_from_prefix(rest) {
                let end = header.len as usize;
                let body = rest.get(size_of::<Header>()..end).ok_or_else(malformed)?;
                rest = rest.get(end.next_multiple_of(4)..).unwrap_or_default();
                if let libc::NLMSG_DONE | libc::NLMSG_ERROR = header.kind.into() {
                    return match i32::read_from_prefix(body) {
                        Ok((code @ ..0, _)) => Err(io::Error::from_raw_os_error(-code)),
                        _ => Ok(answers),
                    };
                }
                answers.push(parse(body).ok_or_else(malformed)?);
            }
            if !is_dump {
                return Ok(answers);
            }
        }
    }

    /// Gives a generic family's command one attribute, and reads the `wanted` one of the reply.
    fn get<T: FromBytes>(
        &mut self,
        (family, command): (u16, u8),
        (given, value): (u16, &[u8]),
        wanted: u16,
    ) -> io::Result<T> {
        let (header, attribute) = ([command, 1, 0, 0], [4 + value.len() as u16, given]);
        let mut question = [&header, attribute.as_bytes(), value].concat();
        question.resize(question.len().next_multiple_of(4), 0);
        let parse = |reply: &[u8]| {
            let (_, value) = attributes(reply.get(header.len()..)?).find(|it| it.0 == wanted)?;
            T::read_from_bytes(value).ok()
        };
        self.ask(family, false, &question, parse)?.pop().ok_or_else(malformed)
    }
}

/// What an interface's driver tells XDP programs of a frame, as `NETDEV_XDP_RX_METADATA_` flags.
pub fn xdp_metadata(interface: u32) -> io::Result<u64> {
    const GET_DEVICE: u8 = 1;
    const DEVICE_INDEX: u16 = 1;
    const DEVICE_METADATA: u16 = 5;
    let mut netlink = Netlink::of(Some(net::netlink::GENERIC))?;
    let family = netlink.get(
        (libc::GENL_ID_CTRL as u16, libc::CTRL_CMD_GETFAMILY as u8),
        (libc::CTRL_ATTR_FAMILY_NAME as u16, b"netdev\0"),
        libc::CTRL_ATTR_FAMILY_ID as u16,
    )?;
    netlink.get((family, GET_DEVICE), (DEVICE_INDEX, interface.as_bytes()), DEVICE_METADATA)
}

fn malformed() -> io::Error {
    io::Error::other("the kernel's reply is malformed")
}

pub fn attributes(mut bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let ([len, kind], _) = <[u16; 2]>::read_from_prefix(bytes).ok()?;
        let value = bytes.get(4..len.into())?;
        bytes = bytes.get(usize::from(len).next_multiple_of(4)..).unwrap_or_default();
        Some((kind & libc::NLA_TYPE_MASK as u16, value))
    })
}
