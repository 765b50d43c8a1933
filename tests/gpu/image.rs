//! Kernels of the tests and the benchmark, on machines with or without a compiler.

use wharfage::gpu::Program;

/// The image that `scripts/gpu-check` names if there is one, and else `source`.
pub fn program(source: &'static str) -> Program {
    match std::env::var_os("WHARFAGE_TEST_KERNELS") {
        // SAFETY: nvcc wrote it.
        Some(path) => unsafe { Program::from_image(std::fs::read(path).unwrap()) },
        None => Program::from_source(source),
    }
}
