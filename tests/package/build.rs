//! Compiles this project's GPU handler.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=src/lengths.cu");
    #[cfg(feature = "handler")]
    {
        let image = wharfage::gpu::Compiler::ptx(80).compile(include_str!("src/lengths.cu"))?;
        std::fs::write(std::env::var("OUT_DIR")? + "/lengths.ptx", image)?;
    }
    Ok(())
}
