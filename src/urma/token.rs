//! What guards segments and receive queues.

use std::fmt;
use std::sync::Arc;

use super::handle::{Handle, last_holder};
use super::{Context, Error, Result};
use crate::sys::urma::*;

/// The secret that a peer must show to reach a segment or receive queue. It is random unless
/// chosen, travels in the descriptor, and does not print.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Token(pub u32);

impl Token {
    /// A token from the kernel's generator.
    pub fn random() -> Result<Self> {
        crate::sync::random().map(Self).map_err(Error::system("make a token"))
    }

    pub(super) fn raw(self) -> urma_token_t {
        urma_token_t { token: self.0 }
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// Which token peers must show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TokenPolicy {
    /// A random one.
    #[default]
    Random,
    /// This one.
    Chosen(Token),
    /// None: any peer that knows the address is let in.
    Unchecked,
}

impl TokenPolicy {
    /// URMA's policy, and the token.
    pub(super) fn resolve(self) -> Result<(u32, Token)> {
        Ok(match self {
            Self::Random => (URMA_TOKEN_PLAIN_TEXT, Token::random()?),
            Self::Chosen(token) => (URMA_TOKEN_PLAIN_TEXT, token),
            Self::Unchecked => (URMA_TOKEN_NONE, Token(0)),
        })
    }
}

/// An entry in the device's protection table, under which segments are registered. A segment that
/// is given none gets its own. Clones share it.
#[derive(Clone, Debug)]
pub struct TokenId {
    handle: Arc<Handle<urma_token_id_t, Context>>,
    pub(super) context: Context,
}

impl TokenId {
    /// Allocates one.
    pub fn new(context: &Context) -> Result<Self> {
        let api = context.api();
        // SAFETY: the context is live, and the handle keeps it.
        let handle = unsafe {
            let make = || (api.urma_alloc_token_id)(context.as_raw());
            let destructor = ("urma_free_token_id", api.urma_free_token_id);
            Handle::create("urma_alloc_token_id", make, destructor, context.clone())?
        };
        Ok(Self { handle: Arc::new(handle), context: context.clone() })
    }

    /// Its number, as [descriptors](super::SegmentDescriptor::token_id) carry it.
    pub fn number(&self) -> u32 {
        // SAFETY: the handle is live, and this field does not change.
        unsafe { (*self.as_raw()).token_id }
    }

    /// The C handle, valid while `self` is.
    pub fn as_raw(&self) -> *mut urma_token_id_t {
        self.handle.as_ptr()
    }

    /// Like dropping it, but reports a failure, or that something still uses it.
    pub fn close(self) -> Result<()> {
        last_holder(self.handle)?.close()
    }
}
