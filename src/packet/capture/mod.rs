//! The capture back end: pcap and pcapng, plain or gzipped, from a file, a pipe or any reader.
//!
//! Records are framed here and not by pcap-file. On 64-byte frames its raw-record call, which does
//! not inline, took 15% of the port's thread for pcap and 10% for pcapng; and its decoders refuse
//! comments that are not UTF-8 and original lengths below the captured one.

mod gzip;
mod input;
mod pcap;
mod pcapng;
mod source;
mod writer;

use std::borrow::Cow;
use std::io::{self, Read};
use std::path::Path;

pub use writer::PcapngWriter;

use self::input::Input;
use self::pcap::{Dialect, Pcap};
use self::pcapng::Pcapng;
use super::backend::{Interrupt, Source};
use super::steering::Steering;
use super::{Error, Result};

const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// Why a reader of records gave back control.
#[derive(PartialEq)]
enum Pause {
    /// The bytes at hand hold no whole record.
    NeedsInput,
    /// There may be more records at hand.
    RoundOver,
}

/// What is wrong with the record at the front of the input.
enum Fault {
    TooLong { length: usize, limit: usize },
    Corrupt(Cow<'static, str>),
    LinkType(u16),
}

impl Fault {
    #[inline]
    fn check_length(length: usize, limit: usize) -> Result<(), Self> {
        if length > limit { Err(Self::TooLong { length, limit }) } else { Ok(()) }
    }

    fn at(self, offset: u64) -> Error {
        match self {
            Self::TooLong { length, limit } => Error::AbsurdLength { offset, length, limit },
            Self::Corrupt(reason) => Error::Corrupt { offset, reason: reason.into() },
            Self::LinkType(code) => Error::UnsupportedLinkType(code),
        }
    }
}

enum Format {
    Pcap(Pcap),
    Pcapng(Pcapng),
}

pub(super) struct Capture {
    input: Input,
    /// `None` until the header is read.
    format: Option<Format>,
    pause: Pause,
    frames: u64,
    is_regular_file: bool,
}

impl Capture {
    pub fn new(reader: Box<dyn Read + Send>) -> Self {
        Self {
            input: Input::new(reader),
            format: None,
            pause: Pause::RoundOver,
            frames: 0,
            is_regular_file: false,
        }
    }

    pub fn open(path: &Path) -> Result<(Self, Option<Interrupt>)> {
        let (reader, interrupt) = source::open(path)
            .map_err(|cause| Error::Open { path: path.into(), error: cause.into() })?;
        let mut capture = Self::new(reader);
        capture.is_regular_file = interrupt.is_none();
        if capture.is_regular_file {
            // Reading the header here makes a wrong file fail at once.
            capture.wait()?;
        }
        Ok((capture, interrupt))
    }

    fn read_header(&mut self) -> Result<Format> {
        let mut magic = self.magic()?;
        if magic.starts_with(&gzip::MAGIC) {
            self.input.decompress();
            magic = self.magic()?;
        }
        if u32::from_be_bytes(magic) == pcapng::SECTION_HEADER {
            return Ok(Format::Pcapng(Pcapng::default()));
        }
        let dialect = Dialect::of(magic).ok_or_else(|| not_a_capture(&magic))?;
        if !self.fill_to(pcap::HEADER_LEN)? {
            return Err(self.truncated());
        }
        let pcap = Pcap::new(dialect, self.input.unread()).map_err(|fault| fault.at(0))?;
        self.input.consume(pcap::HEADER_LEN);
        Ok(Format::Pcap(pcap))
    }

    fn magic(&mut self) -> Result<[u8; 4]> {
        self.fill_to(4)?;
        let start = self.input.unread();
        start.first_chunk().copied().ok_or_else(|| not_a_capture(start))
    }

    /// Reads until `len` bytes are at hand. Returns `false` if the input ends first.
    fn fill_to(&mut self, len: usize) -> Result<bool> {
        while self.input.unread().len() < len {
            match self.input.read_more() {
                Ok(0) => return Ok(false),
                Ok(_) => {}
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => {
                    return Err(self.truncated());
                }
                Err(cause) => {
                    let offset = self.input.offset() + self.input.unread().len() as u64;
                    return Err(Error::Read { offset, error: cause.into() });
                }
            }
        }
        Ok(true)
    }

    fn truncated(&self) -> Error {
        Error::Truncated { offset: self.input.offset(), frames: self.frames }
    }
}

impl Source for Capture {
    fn wait(&mut self) -> Result<bool> {
        if self.format.is_none() {
            self.format = Some(self.read_header()?);
        }
        let at_hand = self.input.unread().len();
        if self.pause == Pause::RoundOver || self.fill_to(at_hand + 1)? {
            return Ok(true);
        }
        if at_hand == 0 { Ok(false) } else { Err(self.truncated()) }
    }

    fn can_idle(&self) -> bool {
        !self.is_regular_file
    }

    fn feed(&mut self, steering: &mut Steering) -> Result<()> {
        let (window, mut rest) = (self.input.window(), self.input.unread());
        let fed = match &mut self.format {
            Some(Format::Pcap(pcap)) => pcap.feed(window, &mut rest, steering),
            Some(Format::Pcapng(pcapng)) => pcapng.feed(window, &mut rest, steering),
            None => Ok(Pause::RoundOver),
        };
        self.input.consume(self.input.unread().len() - rest.len());
        let may_hold = self.input.can_lend();
        steering.settle(self.input.window(), may_hold);
        self.frames = steering.stats.frames;
        self.pause = fed.map_err(|fault| fault.at(self.input.offset()))?;
        Ok(())
    }
}

fn not_a_capture(start: &[u8]) -> Error {
    let compressed = |tool| format!("it is compressed with {tool}; pipe it through `{tool} -dc`");
    Error::NotACapture(match start {
        [] => "it is empty".into(),
        [0x28, 0xb5, 0x2f, 0xfd] => compressed("zstd"),
        [0xfd, b'7', b'z', b'X'] => compressed("xz"),
        [0x04, 0x22, 0x4d, 0x18] => compressed("lz4"),
        [b'B', b'Z', b'h', _] => compressed("bzip2"),
        _ => format!("it starts with \"{}\"", start.escape_ascii()),
    })
}
