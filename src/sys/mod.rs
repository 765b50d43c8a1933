//! The C interfaces as they are: bindgen output and library loading, with no policy.

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("wharfage supports Linux on x86_64 and aarch64");

#[cfg(feature = "ascend")]
pub mod ascend;
#[cfg(feature = "doca")]
pub mod doca;
pub mod urma;
