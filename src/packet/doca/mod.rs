//! The DOCA back end.

use super::backend::Parts;
use super::{Error, PortBuilder, Result};

/// Opens the NIC that `settings` names. Also returns the name of its kernel interface.
pub(super) fn open(_settings: &PortBuilder) -> Result<(Parts, String)> {
    Err(Error::Unsupported("the DOCA back end is not written yet".into()))
}
