fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,liburma.so.0");
    // A context's thread may outlive `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    // Our calls must reach our functions, even in a process that has loaded UMDK's too.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-Bsymbolic-functions");
}
