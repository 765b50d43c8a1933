//! Linux network interfaces, and the back ends that receive from any of them.

mod host;
mod interface;
mod netlink;
mod offloads;
mod records;
#[allow(unsafe_code)]
mod socket;
#[allow(unsafe_code)]
mod sys;
mod watch;
mod xdp;

use std::io;

pub(super) use host::{Host, Membership};
pub(super) use interface::Interface;
pub(super) use socket::open as open_socket;
pub(super) use xdp::open as open_xdp;

use super::{Error, Result};

/// Says what was being tried when a system call failed.
trait Trying<T>: Sized {
    fn trying_to(self, what: &str) -> Result<T>;

    /// As `trying_to`, for a call that needs `capabilities`.
    fn privileged_to(self, what: &'static str, capabilities: &'static str) -> Result<T> {
        self.trying_to(what).map_err(|error| match error {
            Error::System { error, .. } if error.raw_os_error() == Some(libc::EPERM) => {
                Error::NotPermitted { what, capabilities }
            }
            other => other,
        })
    }
}

impl<T, E: Into<io::Error>> Trying<T> for Result<T, E> {
    fn trying_to(self, what: &str) -> Result<T> {
        self.map_err(Into::into).map_err(Error::system(what))
    }
}
