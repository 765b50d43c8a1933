//! Loads `liburma.so.0` at run time.

use std::error::Error as _;

use libloading::Library;

use super::{Api, Layout};

/// The name under which the dynamic loader finds URMA.
pub const LIBRARY: &str = "liburma.so.0";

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
    /// The library is from a release whose structs differ from this build's.
    #[error(
        "{library} has the layout of {found}, and this build that of {}: rebuild with {}",
        Layout::BUILT, found.rebuild()
    )]
    OtherLayout {
        /// The name or path that was asked for.
        library: String,
        /// Its layout.
        found: Layout,
    },
    /// The library lacks a function that every known release has.
    #[error("{library} lacks {symbol}, so its ABI is unknown: install UMDK 26.06 or later")]
    UnknownAbi {
        /// The name or path that was asked for.
        library: String,
        /// The first missing symbol.
        symbol: &'static str,
    },
}

/// Loads URMA from a name such as [`LIBRARY`], or from a path. It is never unloaded.
///
/// # Safety
/// Loading runs the library's initialisers, and its functions must be URMA's.
pub unsafe fn load(library: &str) -> Result<Api, LoadError> {
    // SAFETY: the caller vouches for the library.
    let loaded = unsafe { Library::new(library) }.map_err(|error| LoadError::Missing {
        library: library.to_owned(),
        reason: error.source().map_or_else(|| error.to_string(), ToString::to_string),
    })?;
    let loaded = std::mem::ManuallyDrop::new(loaded);
    let unknown = |symbol| LoadError::UnknownAbi { library: library.to_owned(), symbol };
    // SAFETY: the symbols are only looked up.
    let has_symbol = |name: &str| unsafe { loaded.get::<*const ()>(name) }.is_ok();
    if !has_symbol("urma_init") {
        return Err(unknown("urma_init"));
    }
    let found = Layout::of_library(has_symbol);
    if found != Layout::BUILT {
        return Err(LoadError::OtherLayout { library: library.to_owned(), found });
    }
    // SAFETY: the layouts are the library's, and it stays loaded.
    unsafe { Api::resolve(&loaded) }.map_err(unknown)
}
