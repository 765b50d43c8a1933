//! A GPU handler of this project's own.

use wharfage::gpu::{Fields, Handler, Program, Result};

const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/lengths.ptx"));

struct Lengths {
    limit: u32,
}

// SAFETY: that is the struct's one member, and the kernel touches only its counters.
unsafe impl Handler for Lengths {
    const NAME: &'static str = "lengths";
    type Counts = [u64; 8];

    fn program(&self) -> Program {
        // SAFETY: it is what the compiler wrote.
        unsafe { Program::from_image(PTX.as_bytes()) }
    }

    fn bind(&mut self, fields: &mut Fields<'_>) -> Result<()> {
        fields.value(self.limit);
        Ok(())
    }
}

/// Checks that the image has the kernel that a receiver would launch.
pub fn check() {
    let _: Program = Lengths { limit: 64 }.program();
    assert!(PTX.contains(&format!(".entry {}_ring(", Lengths::NAME)));
    println!("the handler compiled to {} bytes of PTX", PTX.len());
}
