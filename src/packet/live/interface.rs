//! A network interface of the kernel.

use crate::packet::{Error, Result};

pub(in crate::packet) struct Interface {
    pub mtu: usize,
}

impl Interface {
    pub fn find(name: &str) -> Result<Self> {
        Err(Error::Unsupported(format!("cannot look up {name} yet")))
    }
}
