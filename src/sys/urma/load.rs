//! Loads `liburma.so.0` at run time.

use std::error::Error as _;

use libloading::Library;

use super::Api;

/// The name under which the dynamic loader finds URMA.
pub const LIBRARY: &str = "liburma.so.0";

/// The soname never changes, but the layouts do. This symbol came with the ones that we declare.
const LAYOUT_MARKER: &str = "urma_get_rjetty";

/// Why URMA could not be loaded.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// The dynamic loader did not find the library, or could not load it.
    #[error(
        "cannot load {library} (a bare name is looked for in LD_LIBRARY_PATH and the system's \
         library folders): {reason}"
    )]
    Missing {
        /// The name or path that was asked for.
        library: String,
        /// The loader's words.
        reason: String,
    },
    /// The library is not one whose layouts this build knows.
    #[error("{library} lacks {symbol}, so its ABI is unknown: install UMDK 26.06 or later")]
    UnknownAbi {
        /// The name or path that was asked for.
        library: String,
        /// The first missing symbol.
        symbol: &'static str,
    },
    /// This build has the layouts of a UMDK that is too old, so no library is safe to call.
    #[error(
        "wharfage was built on URMA headers older than UMDK 26.06: rebuild with URMA_INCLUDE_DIR \
         unset, or set to newer ones"
    )]
    OldHeaders,
}

/// Loads URMA from a name such as [`LIBRARY`], or from a path. It is never unloaded.
///
/// # Safety
/// Loading runs the library's initialisers, and its functions must be URMA's.
pub unsafe fn load(library: &str) -> Result<Api, LoadError> {
    if cfg!(old_urma_headers) {
        return Err(LoadError::OldHeaders);
    }
    // SAFETY: the caller vouches for the library.
    let loaded = unsafe { Library::new(library) }.map_err(|error| LoadError::Missing {
        library: library.to_owned(),
        reason: error.source().map_or_else(|| error.to_string(), ToString::to_string),
    })?;
    let loaded = std::mem::ManuallyDrop::new(loaded);
    let unknown = |symbol| LoadError::UnknownAbi { library: library.to_owned(), symbol };
    // SAFETY: the symbol is only looked up.
    if unsafe { loaded.get::<*const ()>(LAYOUT_MARKER) }.is_err() {
        return Err(unknown(LAYOUT_MARKER));
    }
    // SAFETY: the layouts are the library's, and it stays loaded.
    unsafe { Api::resolve(&loaded) }.map_err(unknown)
}
