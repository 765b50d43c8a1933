//! Opening a port on a network interface.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::engine::Engine;
use super::fanout::Overflow;
use super::live::{self, Host, Interface};
use super::{Error, Port, Result};

const SMALL_SLOT: usize = 2048;
const MIN_SLOT: usize = 64;
const MAX_SLOT: usize = 65536 + 2048;
const MIN_DEPTH: usize = 64;
const MAX_DEPTH: usize = 1 << 20;
const DEFAULT_DEPTH: usize = 16384;
/// DOCA counts a ring's bytes in 32 bits.
const MAX_RING_BYTES: usize = 1 << 31;

/// How a port receives from an interface.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// AF_PACKET, on any interface. The port gets copies: the kernel still sees every frame.
    #[default]
    Socket,
    /// AF_XDP, on any Ethernet interface. Frames that a rule claims bypass the kernel.
    Xdp,
    /// DOCA Flow and Ethernet, on a ConnectX or BlueField NIC. Needs the feature `doca`.
    Doca,
}

impl Backend {
    const fn name(self) -> &'static str {
        match self {
            Self::Socket => "socket",
            Self::Xdp => "xdp",
            Self::Doca => "doca",
        }
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Backend {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known = [Self::Socket, Self::Xdp, Self::Doca].into_iter().find(|it| it.name() == name);
        known.ok_or_else(|| {
            Error::Invalid(format!("no back end is called `{name}`: use socket, xdp or doca"))
        })
    }
}

/// The settings of a port on a network interface, from [`Port::builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct PortBuilder {
    pub(super) device: String,
    backend: Backend,
    slot_size: Option<usize>,
    pub(super) depth: usize,
    promiscuous: bool,
    allows_hidden_tags: bool,
}

impl PortBuilder {
    pub(super) fn new(device: &str) -> Self {
        Self {
            device: device.into(),
            backend: Backend::default(),
            slot_size: None,
            depth: DEFAULT_DEPTH,
            promiscuous: false,
            allows_hidden_tags: false,
        }
    }

    /// Chooses the back end. The default is [`Backend::Socket`].
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// Sets the longest frame to deliver. Longer ones count in
    /// [`Drops::too_long`](super::Drops::too_long). The default is 2,048 bytes, or more if the
    /// interface's MTU needs it.
    pub fn slot_size(self, bytes: usize) -> Self {
        Self { slot_size: Some(bytes), ..self }
    }

    /// Sets how many frames each ring and each queue holds: a power of two, 16,384 by default.
    pub fn depth(self, frames: usize) -> Self {
        Self { depth: frames, ..self }
    }

    /// Also receives frames that are addressed to other hosts, for as long as the port is open.
    pub fn promiscuous(self, promiscuous: bool) -> Self {
        Self { promiscuous, ..self }
    }

    /// Lets [`Backend::Xdp`] open a NIC that strips VLAN tags and hides them, as many do until
    /// `ethtool -K NAME rxvlan off`. Tagged frames then come without their outer tag, and VLAN rules
    /// are refused. It changes nothing where tags can be seen.
    pub fn allow_hidden_vlan_tags(self, allow: bool) -> Self {
        Self { allows_hidden_tags: allow, ..self }
    }

    /// Opens the port. It receives at once, and claims nothing until it has rules.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, the interface is unknown or down, privileges are missing, or
    /// the back end cannot run here. The message names the fix.
    pub fn open(&self) -> Result<Port> {
        self.check()?;
        let (parts, interface) = match self.backend {
            #[cfg(feature = "doca")]
            Backend::Doca => {
                let (parts, name) = super::doca::open(self)?;
                let interface = Interface::find(&name);
                interface.as_ref().map_or(Ok(()), Interface::check_up)?;
                (parts, interface)
            }
            #[cfg(not(feature = "doca"))]
            Backend::Doca => {
                return Err(Error::Unsupported(
                    "this build has no DOCA back end: enable wharfage's feature `doca`".into(),
                ));
            }
            Backend::Socket | Backend::Xdp => {
                let interface = Interface::find(&self.device)?;
                interface.check_up()?;
                let (slot_size, depth) = (self.slot_size_for(Some(&interface))?, self.depth);
                let parts = match self.backend {
                    Backend::Xdp => {
                        live::open_xdp(&interface, slot_size, depth, self.allows_hidden_tags)
                    }
                    _ => live::open_socket(&interface, slot_size, depth),
                };
                (parts?, Ok(interface))
            }
        };
        let slot_size = self.slot_size_for(interface.as_ref().ok())?;
        let host = Host::new(interface, self.promiscuous)?;
        let overflow = Overflow::Drop { frames: self.depth, bytes: self.depth * slot_size };
        let engine = Engine::new(parts, overflow, Some(host));
        engine.rules().steering.longest_frame = slot_size;
        engine.start();
        engine.fanout().end().transpose()?;
        Ok(Port { engine: Arc::new(engine) })
    }

    fn check(&self) -> Result<()> {
        let depth = self.depth;
        if !depth.is_power_of_two() || !(MIN_DEPTH..=MAX_DEPTH).contains(&depth) {
            return Err(Error::Invalid(format!(
                "the depth is {depth}: use a power of two from {MIN_DEPTH} to {MAX_DEPTH}"
            )));
        }
        match self.slot_size {
            Some(size) if !(MIN_SLOT..=MAX_SLOT).contains(&size) => Err(Error::Invalid(format!(
                "the slot size is {size}: use {MIN_SLOT} to {MAX_SLOT} bytes"
            ))),
            _ => Ok(()),
        }
    }

    /// The slot size that was set, or else one that fits the interface's MTU.
    pub(super) fn slot_size_for(&self, interface: Option<&Interface>) -> Result<usize> {
        let longest = interface.map_or(0, Interface::longest_frame);
        let size = self.slot_size.unwrap_or(longest.clamp(SMALL_SLOT, MAX_SLOT));
        if size * self.depth > MAX_RING_BYTES {
            return Err(Error::Invalid(format!(
                "{} slots of {size} bytes exceed 2 GiB: lower the depth or the slot size",
                self.depth
            )));
        }
        Ok(size)
    }
}
