//! Where a listener is.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use super::{Error, Result};

const MAX_NAME: usize = 64;

/// `name`, among one user's processes on one host, or `host:port/name`, among those that share a
/// [`Network`](crate::Network)'s key. It prints as it parses.
///
/// A name has 1 to 64 bytes and no `/`. An IPv6 host goes in brackets. A listener that is given port
/// 0 takes a free one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    host: Option<(String, u16)>,
    name: String,
}

impl Address {
    /// The part after the `/`, or all of it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it has no host.
    pub fn is_local(&self) -> bool {
        self.host.is_none()
    }

    /// The abstract socket of a local address.
    pub(super) fn socket_name(&self) -> String {
        format!("link/{}", self.name)
    }

    /// Empty for a local address.
    pub(crate) fn resolve(&self) -> Result<Vec<SocketAddr>> {
        let Some((host, port)) = &self.host else { return Ok(Vec::new()) };
        let found = (host.trim_matches(['[', ']']), *port).to_socket_addrs();
        Ok(found.map_err(|error| self.unreachable(error))?.collect())
    }

    pub(super) fn with_port(&self, port: u16) -> Self {
        Self { host: self.host.clone().map(|(host, _)| (host, port)), name: self.name.clone() }
    }

    pub(super) fn unreachable(&self, reason: impl fmt::Display) -> Error {
        Error::Unreachable(format!("{self}: {reason}"))
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (host, name) = match text.split_once('/') {
                None => (None, text),
                Some((place, name)) => {
                    let (host, port) = place.rsplit_once(':')?;
                    let bracketed = host.starts_with('[') && host.ends_with(']');
                    let plain = !host.is_empty() && !host.contains([':', '[', ']']);
                    ((bracketed || plain).then_some(Some((host.into(), port.parse().ok()?)))?, name)
                }
            };
            let fits = (1..=MAX_NAME).contains(&name.len()) && !name.contains('/');
            fits.then(|| Self { host, name: name.into() })
        };
        parse().ok_or_else(|| Error::BadName(text.into()))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Some((host, port)) => write!(f, "{host}:{port}/{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_print_as_they_parse() {
        for (text, is_local) in
            [("jobs", true), ("a:1", true), ("host:7000/jobs", false), ("[fd00::1]:0/a:b", false)]
        {
            let address: Address = text.parse().unwrap();
            assert_eq!((&*address.to_string(), address.is_local()), (text, is_local));
        }
        for text in ["", "a/b", ":1/a", "h:/a", "h:70000/a", "h:1/", "h:1/a/b", "fd00::1:5/a"] {
            assert!(matches!(text.parse::<Address>(), Err(Error::BadName(_))), "{text}");
        }
    }
}
