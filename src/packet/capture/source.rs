//! Opens a path or standard input so that no wait on it is endless.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::fs::{Mode, OFlags};

use crate::packet::backend::Interrupt;

/// Returns a reader and, unless it is a regular file, the way to interrupt it.
pub(super) fn open(path: &Path) -> io::Result<(Box<dyn Read + Send>, Option<Interrupt>)> {
    let file = File::from(if path == Path::new("-") {
        io::stdin().as_fd().try_clone_to_owned()?
    } else {
        // Without NONBLOCK, opening a named pipe waits for its writer.
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        rustix::fs::open(path, flags, Mode::empty())?
    });
    let kind = file.metadata()?.file_type();
    if kind.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    if kind.is_file() {
        return Ok((Box::new(file), None));
    }
    let stop = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
    let stream = Stream { file, stop: Arc::clone(&stop) };
    // The write fails only if the counter is full, and then it is readable already.
    let interrupt = move || _ = rustix::io::write(&stop, &1_u64.to_ne_bytes());
    Ok((Box::new(stream), Some(Box::new(interrupt))))
}

/// A pipe, socket or terminal that reads as ended once `stop` is signalled.
struct Stream {
    file: File,
    stop: Arc<OwnedFd>,
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let mut fds =
                [PollFd::new(&self.stop, PollFlags::IN), PollFd::new(&self.file, PollFlags::IN)];
            poll(&mut fds, None)?;
            if !fds[0].revents().is_empty() {
                return Ok(0);
            }
            match self.file.read(buffer) {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                result => return result,
            }
        }
    }
}
