//! What a live port asks of the kernel's interface.

use super::Interface;
use crate::packet::Result;

pub(in crate::packet) struct Host;

impl Host {
    pub fn new(_: Result<Interface>, _: bool) -> Result<Self> {
        Ok(Self)
    }
}
