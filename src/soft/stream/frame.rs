//! What travels on a stream. Both architectures are little-endian, and so is this.
//!
//! The sender introduces itself with a [`Sender`](crate::soft::wire::Sender). Each request is then a
//! [`Header`], an [`Extension`] if it is a message or an atomic, and the payload of a WRITE or SEND.
//! Requests count from 1 and are done in order.

use std::io;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::soft::device::{MAX_MESSAGE, MAX_TRANSFER};
use crate::soft::exports::Export;
use crate::soft::wire::garbage;
use crate::sys::urma::urma_opcode;

/// Asks only for a reply, and is not counted.
pub(super) const ASK: u16 = u16::MAX;

#[derive(Clone, Copy, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub(super) struct Header {
    /// A `urma_opcode`, or [`ASK`].
    pub opcode: u16,
    pub wants_reply: u16,
    pub len: u32,
    pub token_id: u32,
    pub token: u32,
    pub address: u64,
}

#[derive(Clone, Copy, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub(super) struct Extension {
    /// The immediate, or the value to add or swap in.
    pub value: u64,
    /// The value to compare with; for a message, the target's id above its token.
    pub other: u64,
}

impl Header {
    pub fn opcode(&self) -> urma_opcode {
        urma_opcode(self.opcode.into())
    }

    pub fn has_extension(&self) -> bool {
        self.opcode != ASK
            && !matches!(self.opcode(), urma_opcode::URMA_OPC_WRITE | urma_opcode::URMA_OPC_READ)
    }

    #[inline]
    pub fn is_allowed_by(&self, export: &Export, right: u32) -> bool {
        export.token_id == self.token_id
            && export.allows(self.token, self.address, self.len.into(), right)
    }

    pub fn check(&self) -> io::Result<()> {
        let valid = match self.opcode() {
            urma_opcode::URMA_OPC_WRITE
            | urma_opcode::URMA_OPC_WRITE_IMM
            | urma_opcode::URMA_OPC_READ => self.len <= MAX_TRANSFER,
            urma_opcode::URMA_OPC_SEND | urma_opcode::URMA_OPC_SEND_IMM => self.len <= MAX_MESSAGE,
            urma_opcode::URMA_OPC_CAS | urma_opcode::URMA_OPC_FADD => matches!(self.len, 4 | 8),
            _ => self.opcode == ASK,
        };
        if valid { Ok(()) } else { Err(garbage()) }
    }
}

/// With `len` 0: every request up to `number` is done. That one ended with `status`, and the
/// others that were not reported succeeded. Otherwise `len` more bytes of its result follow.
#[derive(Clone, Copy, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub(super) struct Reply {
    pub number: u64,
    pub status: u32,
    pub len: u32,
}
