//! The Ascend HAL: its types, and its functions as a table.

mod api;
mod codes;
mod load;

pub use api::Api;
pub use codes::code_name;
pub use load::{LIBRARY, LoadError, find, load};
pub use types::*;

#[allow(warnings, missing_docs, unsafe_op_in_unsafe_fn)]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
mod types {
    #[cfg(feature = "bindgen")]
    include!(concat!(env!("OUT_DIR"), "/ascend_types.rs"));
    #[cfg(not(feature = "bindgen"))]
    include!("generated/ascend_types.rs");
}

// Never linked: these only let the compiler check the table's signatures.
#[allow(warnings, clippy::all)]
mod functions {
    use super::types::*;
    #[cfg(feature = "bindgen")]
    include!(concat!(env!("OUT_DIR"), "/ascend_functions.rs"));
    #[cfg(not(feature = "bindgen"))]
    include!("generated/ascend_functions.rs");
}
