//! Linux network interfaces, and the back ends that receive from any of them.

mod host;
mod interface;

pub(super) use host::Host;
pub(super) use interface::Interface;

use super::backend::Parts;
use super::{Backend, Error, PortBuilder, Result};

pub(super) fn open(backend: Backend, _: &PortBuilder, _: &Interface) -> Result<Parts> {
    Err(Error::Unsupported(format!("the {backend} back end is not written yet")))
}
