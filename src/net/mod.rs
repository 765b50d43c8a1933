//! Reaching other hosts: where to listen, and TCP connections on which both ends have proved a key.

mod handshake;
mod listen;
mod tcp;

use std::net::IpAddr;
use std::{env, fmt};

pub(crate) use handshake::{Key, Service};
use listen::Listen;
pub(crate) use tcp::{Listener, dial};

const LISTEN_VARIABLE: &str = "WHARFAGE_LISTEN";
const KEY_VARIABLE: &str = "WHARFAGE_KEY";
const TRANSPORT_VARIABLE: &str = "WHARFAGE_TRANSPORT";

/// Why a [`Network`] could not be configured.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NetworkError {
    /// The address is not one that peers could connect to.
    #[error("cannot listen on {given:?}: {reason}")]
    Address {
        /// The text as given.
        given: String,
        /// What is wrong with it.
        reason: String,
    },
    /// A short key could be guessed from one recorded handshake.
    #[error(
        "the key has {0} bytes and needs {min}: make one with `openssl rand -hex 16`, and give it \
         to every host in {KEY_VARIABLE}",
        min = Key::MIN_LEN
    )]
    ShortKey(usize),
    /// An environment variable has a value that means nothing.
    #[error("{name} is {value:?}: {expected}")]
    Variable {
        /// The variable.
        name: &'static str,
        /// Its value.
        value: String,
        /// What it should be.
        expected: &'static str,
    },
}

/// How a context reaches other hosts. Without one, nothing listens on the network.
///
/// Peers prove the key before anything else. **Payloads are neither encrypted nor signed.**
#[derive(Clone)]
pub struct Network {
    listen: Listen,
    key: Key,
    always_tcp: bool,
}

impl Network {
    /// Listens on `listen`, for peers that have `key`, a secret of at least 16 bytes.
    ///
    /// `listen` is an IP address, interface or host name by which peers reach this host. Each
    /// context takes a free port, or the one given as `:7000`, or one of `:7000-7099`.
    pub fn new(listen: &str, key: impl AsRef<[u8]>) -> Result<Self, NetworkError> {
        let listen = Listen::resolve(listen.trim())
            .map_err(|reason| NetworkError::Address { given: listen.into(), reason })?;
        Ok(Self { listen, key: Key::new(key.as_ref())?, always_tcp: false })
    }

    /// What `WHARFAGE_LISTEN`, `WHARFAGE_KEY` and `WHARFAGE_TRANSPORT` say; `None` if the first is
    /// unset.
    pub fn from_env() -> Result<Option<Self>, NetworkError> {
        Self::from_variables(|name| env::var_os(name).unwrap_or_default().into_encoded_bytes())
    }

    fn from_variables(get: impl Fn(&str) -> Vec<u8>) -> Result<Option<Self>, NetworkError> {
        let text = |name| String::from_utf8_lossy(get(name).trim_ascii()).into_owned();
        let (listen, value) = (text(LISTEN_VARIABLE), text(TRANSPORT_VARIABLE));
        let always_tcp = value.eq_ignore_ascii_case("tcp");
        let expected = match value.as_str() {
            "" => None,
            _ if !always_tcp => Some("set it to tcp, or unset it"),
            _ => listen.is_empty().then_some("that needs WHARFAGE_LISTEN and WHARFAGE_KEY"),
        };
        if let Some(expected) = expected {
            return Err(NetworkError::Variable { name: TRANSPORT_VARIABLE, value, expected });
        }
        if listen.is_empty() {
            return Ok(None);
        }
        // A secret that was read from a file often ends in a newline.
        Ok(Some(Self::new(&listen, get(KEY_VARIABLE).trim_ascii())?.always_tcp(always_tcp)))
    }

    /// Whether the software device uses TCP even to peers that shared memory could reach, as when
    /// trying on one machine what will run on several.
    #[must_use]
    pub fn always_tcp(self, always_tcp: bool) -> Self {
        Self { always_tcp, ..self }
    }

    /// The address by which peers reach this host.
    pub fn ip(&self) -> IpAddr {
        self.listen.ip
    }

    pub(crate) fn is_always_tcp(&self) -> bool {
        self.always_tcp
    }

    pub(crate) fn key(&self) -> &Key {
        &self.key
    }

    /// Binds the first of its ports that is free.
    pub(crate) fn bind(&self) -> std::io::Result<Listener> {
        let Listen { ip, ports } = &self.listen;
        Listener::bind(
            &*ports.clone().map(|port| (*ip, port).into()).collect::<Vec<std::net::SocketAddr>>(),
        )
    }
}

/// Never shows the key.
impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Network")
            .field("ip", &self.listen.ip)
            .field("ports", &self.listen.ports)
            .field("always_tcp", &self.always_tcp)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "0123456789abcdef";

    fn from(listen: &str, key: &str, transport: &str) -> Result<Option<Network>, String> {
        let get = |name: &str| match name {
            LISTEN_VARIABLE => listen.into(),
            KEY_VARIABLE => key.into(),
            _ => transport.into(),
        };
        Network::from_variables(get).map_err(|error| error.to_string())
    }

    #[test]
    fn only_an_address_with_a_key_turns_it_on() {
        assert!(from("", "", "").unwrap().is_none());
        assert!(from(" ", KEY, "").unwrap().is_none());
        assert!(from("127.0.0.1", "", "").unwrap_err().contains("WHARFAGE_KEY"));
        assert!(
            from("127.0.0.1", &format!("{}\n", &KEY[1..]), "").unwrap_err().contains("15 bytes")
        );
        assert!(!from("127.0.0.1\r\n", KEY, "").unwrap().unwrap().always_tcp);
        assert!(from("127.0.0.1", KEY, "TCP").unwrap().unwrap().always_tcp);
        assert!(from("127.0.0.1", KEY, "udp").unwrap_err().contains("set it to tcp"));
        assert!(from("", KEY, "tcp").unwrap_err().contains("needs WHARFAGE_LISTEN"));
    }

    #[test]
    fn the_key_is_not_shown() {
        assert!(!format!("{:?}", Network::new("127.0.0.1", KEY).unwrap()).contains("0123"));
    }
}
