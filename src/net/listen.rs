//! The text that says where to listen.

use std::net::{IpAddr, ToSocketAddrs};
use std::ops::RangeInclusive;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Listen {
    pub ip: IpAddr,
    /// 0 is any.
    pub ports: RangeInclusive<u16>,
}

impl Listen {
    pub fn resolve(text: &str) -> Result<Self, String> {
        let (host, ports) = match text.rsplit_once(':') {
            Some((host, ports)) if host.ends_with(']') || !host.contains(':') => (host, ports),
            _ => (text, "0"),
        };
        let (first, last) = ports.split_once('-').unwrap_or((ports, ports));
        let ports = match (first.parse(), last.parse()) {
            (Ok(first), Ok(last)) if first <= last => first..=last,
            _ => return Err(format!("{ports:?} is not a port, nor a range such as 7000-7099")),
        };
        let mut addresses = addresses_of(host.trim_matches(['[', ']']))?;
        addresses.retain(is_reachable);
        addresses.sort_by_key(IpAddr::is_ipv6);
        match addresses.first() {
            Some(ip) => Ok(Self { ip: ip.to_canonical(), ports }),
            None => Err("peers are told this address, so it cannot be a wildcard, multicast or \
                         IPv6 link-local one: give one of this host's, or an interface such as eth0"
                .into()),
        }
    }
}

fn addresses_of(host: &str) -> Result<Vec<IpAddr>, String> {
    if host.is_empty() {
        return Ok(Vec::new());
    }
    if let Ok(ip) = host.parse() {
        return Ok(vec![ip]);
    }
    let interfaces = if_addrs::get_if_addrs().map_err(|error| error.to_string())?;
    let own: Vec<_> = interfaces.iter().filter(|it| it.name == host).map(|it| it.ip()).collect();
    if !own.is_empty() {
        return Ok(own);
    }
    let found = (host, 0).to_socket_addrs().map_err(|error| {
        format!("it is not an IP address, an interface that has one, or a host name ({error})")
    })?;
    Ok(found.map(|address| address.ip()).collect())
}

fn is_reachable(ip: &IpAddr) -> bool {
    let link_local = matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
    !(ip.to_canonical().is_unspecified() || ip.is_multicast() || link_local)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_is_read() {
        for (text, ip, ports) in [
            ("10.0.0.5", "10.0.0.5", 0..=0),
            ("10.0.0.5:7000", "10.0.0.5", 7000..=7000),
            ("10.0.0.5:7000-7099", "10.0.0.5", 7000..=7099),
            ("fd00::1", "fd00::1", 0..=0),
            ("[fd00::1]", "fd00::1", 0..=0),
            ("[fd00::1]:80", "fd00::1", 80..=80),
            ("::ffff:10.0.0.5", "10.0.0.5", 0..=0),
            ("lo:9", "127.0.0.1", 9..=9),
            ("localhost", "127.0.0.1", 0..=0),
        ] {
            assert_eq!(Listen::resolve(text), Ok(Listen { ip: ip.parse().unwrap(), ports }));
        }
    }

    #[test]
    fn what_no_peer_could_use_is_refused() {
        for text in ["0.0.0.0", "0.0.0.0:80", ":80", "::", "[::]:80", "224.0.0.1", "fe80::1"] {
            assert!(Listen::resolve(text).unwrap_err().contains("wildcard"), "{text}");
        }
        for text in ["10.0.0.5:", "10.0.0.5:70000", "10.0.0.5:9-8", "10.0.0.5:http"] {
            assert!(Listen::resolve(text).unwrap_err().contains("not a port"), "{text}");
        }
    }
}
