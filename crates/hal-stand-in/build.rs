//! The loader knows a HAL that is loaded already by its soname.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libascend_hal.so");
}
