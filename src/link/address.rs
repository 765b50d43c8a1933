//! Where a listener is.

use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;
use std::{fmt, io};

use super::{Error, Result};

const MAX_NAME: usize = 64;

/// `name`, among one user's processes on one host, or `host:port/name`, among those that share a
/// [`Network`](crate::Network)'s key. It derefs to its text, so `&address` suits any call that takes
/// one.
///
/// A name has 1 to 64 bytes and no `/`, and by itself must not read as `host:port`. An IPv6 host goes
/// in brackets. A listener that is given port 0 takes a free one.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address(Box<str>);

impl Address {
    /// The part after the `/`, or all of it.
    pub fn name(&self) -> &str {
        self.0.split_once('/').map_or(&self.0, |(_, name)| name)
    }

    /// Whether it has no host.
    pub fn is_local(&self) -> bool {
        !self.0.contains('/')
    }

    fn remote(host: &str, port: u16, name: &str) -> Self {
        Self(format!("{host}:{port}/{name}").into())
    }

    fn place(&self) -> Option<(&str, u16)> {
        host_and_port(self.0.split_once('/')?.0)
    }

    /// The abstract socket of a local address.
    pub(super) fn socket_name(&self) -> String {
        format!("link/{}", self.name())
    }

    /// Empty for a local address.
    pub(crate) fn resolve(&self) -> Result<Vec<SocketAddr>> {
        let Some((host, port)) = self.place() else { return Ok(Vec::new()) };
        let found = (host.trim_matches(['[', ']']), port).to_socket_addrs();
        Ok(found.map_err(|error| self.unreachable(error))?.collect())
    }

    pub(super) fn with_port(&self, port: u16) -> Self {
        self.place().map_or_else(|| self.clone(), |(host, _)| Self::remote(host, port, self.name()))
    }

    pub(crate) fn unreachable(&self, error: io::Error) -> Error {
        Error::Unreachable(Arc::new(io::Error::new(error.kind(), format!("{self}: {error}"))))
    }
}

fn host_and_port(text: &str) -> Option<(&str, u16)> {
    let (host, port) = text.rsplit_once(':')?;
    let bracketed = host.starts_with('[') && host.ends_with(']');
    let plain = !host.is_empty() && !host.contains([':', '[', ']']);
    (bracketed || plain).then_some((host, port.parse().ok()?))
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let address = match text.split_once('/') {
            // As a name, it would listen where no other host could ever find it.
            None if host_and_port(text).is_some() => {
                return Err(Error::Invalid("an address with a port needs a name: HOST:PORT/NAME"));
            }
            None => Some(Self(text.into())),
            Some((place, name)) => {
                host_and_port(place).map(|(host, port)| Self::remote(host, port, name))
            }
        };
        let fits = |name: &str| (1..=MAX_NAME).contains(&name.len()) && !name.contains('/');
        address.filter(|it| fits(it.name())).ok_or_else(|| Error::BadName(text.into()))
    }
}

impl Deref for Address {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for Address {
    fn as_ref(&self) -> &str {
        self
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_print_as_they_parse() {
        for (text, is_local) in
            [("jobs", true), ("a:b", true), ("host:7000/jobs", false), ("[fd00::1]:0/a:b", false)]
        {
            let address: Address = text.parse().unwrap();
            assert_eq!((&*address.to_string(), address.is_local()), (text, is_local));
        }
        for text in ["", "a/b", ":1/a", "h:/a", "h:70000/a", "h:1/", "h:1/a/b", "fd00::1:5/a"] {
            assert!(matches!(text.parse::<Address>(), Err(Error::BadName(_))), "{text}");
        }
    }

    #[test]
    fn a_host_and_port_without_a_name_are_not_taken_for_a_name() {
        for text in ["10.0.0.1:7000", "node1:7000", "[fd00::1]:0"] {
            assert!(text.parse::<Address>().unwrap_err().to_string().contains("needs a name"));
        }
    }
}
