//! The file of `--write`, which is left alone until the source has proved to be a capture.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::{Access, access};
use wharfage::Wait;
use wharfage::packet::{Frame, PcapngWriter};

use crate::options::{Options, is_standard_stream};
use crate::{Error, Result};

/// The longest that a frame stays in the writer's buffer, for those who follow the file.
const FLUSH_AFTER: Duration = Duration::from_millis(50);

pub struct Output<'a> {
    path: &'a Path,
    existing: Option<File>,
    writer: Option<PcapngWriter<File>>,
    unflushed_since: Option<Instant>,
}

impl<'a> Output<'a> {
    /// Finds out whether `path` can be written, and changes nothing.
    pub fn prepare(path: &'a Path) -> Result<Self> {
        let existing = open_existing(path).map_err(failed(path))?;
        Ok(Self { path, existing, writer: None, unflushed_since: None })
    }

    /// Creates or empties the file, the first time.
    pub fn start(&mut self) -> Result<()> {
        self.writer().map(drop).map_err(failed(self.path))
    }

    #[inline]
    fn writer(&mut self) -> io::Result<&mut PcapngWriter<File>> {
        match self.writer {
            Some(ref mut writer) => Ok(writer),
            None => {
                let file = self.existing.take().map_or_else(|| File::create(self.path), Ok)?;
                if !is_standard_stream(self.path) && file.metadata()?.is_file() {
                    file.set_len(0)?;
                }
                Ok(self.writer.insert(PcapngWriter::new(file)?))
            }
        }
    }

    #[inline]
    pub fn write(&mut self, frame: &Frame<'_>) -> Result<()> {
        self.unflushed_since.get_or_insert_with(Instant::now);
        self.writer().and_then(|writer| writer.write(frame)).map_err(failed(self.path))
    }

    /// Returns how long the next call can wait.
    pub fn flush_if_due(&mut self) -> Result<Wait> {
        if self.unflushed_since.take_if(|since| since.elapsed() >= FLUSH_AFTER).is_some() {
            self.writer().and_then(PcapngWriter::flush).map_err(failed(self.path))?;
        }
        Ok(self.unflushed_since.map_or(Wait::Forever, |since| (since + FLUSH_AFTER).into()))
    }

    pub fn finish(self) -> Result<()> {
        self.writer.map(PcapngWriter::finish).transpose().map(drop).map_err(failed(self.path))
    }
}

fn open_existing(path: &Path) -> io::Result<Option<File>> {
    if is_standard_stream(path) {
        return duplicate(io::stdout()).map(Some);
    }
    match File::options().write(true).open(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
            let folder = Path::new(".").join(path.parent().ok_or(cause)?);
            access(&folder, Access::WRITE_OK | Access::EXEC_OK)?;
            Ok(None)
        }
        opened => opened.map(Some),
    }
}

fn failed(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| format!("cannot write {}: {cause}", path.display()).into()
}

fn duplicate(stream: impl AsFd) -> io::Result<File> {
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}

/// The file behind `path`, or behind `stream` if that is `-`.
fn look_up(path: &Path, stream: impl AsFd) -> Option<Metadata> {
    if is_standard_stream(path) {
        duplicate(stream).and_then(|file| file.metadata()).ok()
    } else {
        fs::metadata(path).ok()
    }
}

/// The output's metadata, if it is the same file as `other` under whatever name.
fn output_if_same(options: &Options, other: Option<Metadata>) -> Option<Metadata> {
    let (output, other) = (look_up(options.write.as_deref()?, io::stdout())?, other?);
    ((output.dev(), output.ino()) == (other.dev(), other.ino())).then_some(output)
}

pub fn would_overwrite_input(options: &Options) -> bool {
    let input = options.pcap.as_deref().and_then(|path| look_up(path, io::stdin()));
    // A socket's two directions are separate.
    output_if_same(options, input).is_some_and(|file| !file.file_type().is_socket())
}

/// Whether text on standard output would land in the capture.
pub fn takes_stdout(options: &Options) -> bool {
    // Devices such as /dev/null keep nothing to spoil.
    output_if_same(options, look_up(Path::new("-"), io::stdout()))
        .is_some_and(|file| !file.file_type().is_char_device())
}
