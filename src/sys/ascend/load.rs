//! Finds and loads `libascend_hal.so` at run time.

use std::error::Error as _;
use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};

use libloading::os::unix::Library;

use super::Api;

/// The HAL's file name.
pub const LIBRARY: &str = "libascend_hal.so";

const INSTALL_RECORD: &str = "/etc/ascend_install.info";
const DEFAULT_ROOT: &str = "/usr/local/Ascend";

/// Why the HAL could not be loaded.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// The dynamic loader did not find the library, or could not load it.
    #[error("cannot load the Ascend driver's library: {}", reasons.join("; "))]
    Missing {
        /// Each place that was tried, with the loader's words.
        reasons: Vec<String>,
    },
    /// The library lacks a function that every HAL has.
    #[error("{library} lacks drvGetDevNum, so it is no Ascend HAL: install driver 8.5.0 or later")]
    UnknownAbi {
        /// The name or path that was loaded.
        library: String,
    },
}

/// Loads the system's HAL: the one that this process has already, as it has under CANN; else the
/// installed driver's; else the one that the dynamic loader finds. It is never unloaded.
///
/// # Safety
/// As for [`load`].
pub unsafe fn find() -> Result<Api, LoadError> {
    // SAFETY: the caller vouches for the library.
    if let Ok(api) = unsafe { open(Path::new(LIBRARY), libc::RTLD_NOLOAD) } {
        return Ok(api);
    }
    let mut reasons = Vec::new();
    for place in places(&std::fs::read_to_string(INSTALL_RECORD).unwrap_or_default()) {
        // SAFETY: as above.
        match unsafe { load(&place) } {
            // Going on past a driver that is there but broken could find CANN's link-time stub.
            Err(LoadError::Missing { reasons: more }) if place.is_relative() || !place.exists() => {
                reasons.extend(more);
            }
            result => return result,
        }
    }
    Err(LoadError::Missing { reasons })
}

/// Loads the HAL from a name such as [`LIBRARY`], or from a path. It is never unloaded, since its
/// destructors tear down the link to the device.
///
/// # Safety
/// Loading runs the library's initialisers, and its functions must be the HAL's.
pub unsafe fn load(library: impl AsRef<Path>) -> Result<Api, LoadError> {
    // SAFETY: the caller vouches for the library.
    unsafe { open(library.as_ref(), 0) }
}

unsafe fn open(library: &Path, flags: c_int) -> Result<Api, LoadError> {
    // SAFETY: the caller vouches for the library.
    let loaded = unsafe { Library::open(Some(library), libc::RTLD_LAZY | flags) };
    let loaded = ManuallyDrop::new(loaded.map_err(|error| {
        let words = error.source().map_or_else(|| error.to_string(), ToString::to_string);
        let reason = match library.to_string_lossy() {
            name if !name.contains('/') => {
                format!("in LD_LIBRARY_PATH and the system's library folders, {words}")
            }
            path if words.contains(&*path) => words,
            path => format!("{path}: {words}"),
        };
        LoadError::Missing { reasons: vec![reason] }
    })?);
    // SAFETY: as above, and it stays loaded.
    let api = unsafe { Api::resolve(&loaded) };
    match api.drvGetDevNum {
        Some(_) => Ok(api),
        None => Err(LoadError::UnknownAbi { library: library.display().to_string() }),
    }
}

/// Where to look, given the text of the installer's record.
fn places(record: &str) -> Vec<PathBuf> {
    let recorded = record
        .lines()
        .filter_map(|line| line.split_once('='))
        .filter(|(key, _)| key.trim() == "Driver_Install_Path_Param")
        .map(|(_, root)| Path::new(root.trim()))
        .find(|root| root.is_absolute());
    let roots = recorded.into_iter().chain([Path::new(DEFAULT_ROOT)]);
    let mut places: Vec<_> =
        roots.map(|root| root.join("driver/lib64/driver").join(LIBRARY)).collect();
    places.dedup();
    places.push(LIBRARY.into());
    places
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_recorded_root_comes_first_and_no_place_twice() {
        let usual = ["/usr/local/Ascend/driver/lib64/driver/libascend_hal.so", LIBRARY];
        let usual = usual.map(PathBuf::from);
        for root in ["", "relative", "/usr/local/Ascend/"] {
            assert_eq!(places(&format!("Driver_Install_Path_Param={root}")), usual);
        }
        let found = places("Firmware_Install_Path_Param=/a\nDriver_Install_Path_Param=/b c\r\n");
        assert_eq!(found[0], Path::new("/b c/driver/lib64/driver/libascend_hal.so"));
        assert_eq!(found[1..], usual);
    }
}
