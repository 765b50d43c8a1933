//! What the bindings of every interface share.

use bindgen::{Builder, EnumVariation, Formatter, MacroTypeVariation};

/// Reads the part of `wrapper.h` that the macro `part` selects. The options make the output the
/// same on x86_64 and aarch64, with any rustfmt or none.
pub fn builder(part: &str) -> Builder {
    bindgen::builder()
        .header(concat!(env!("CARGO_MANIFEST_DIR"), "/wrapper.h"))
        .clang_arg(format!("-D{part}"))
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        // Their sizes differ between architectures; the libc crate knows both.
        .blocklist_type("_*pthread_.*|__atomic_wide_counter.*")
        .default_enum_style(EnumVariation::NewType { is_bitfield: false, is_global: false })
        .default_macro_constant_type(MacroTypeVariation::Unsigned)
        .derive_default(true)
        .formatter(Formatter::Prettyplease)
        .generate_comments(false)
        .layout_tests(false)
        .use_core()
}
