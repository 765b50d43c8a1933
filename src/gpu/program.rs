//! Kernels as source or as an image, and loading them.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, LazyLock, Mutex};

use cudarc::driver::CudaModule;
use cudarc::nvrtc::Ptx;

use super::error::During;
use super::{Compiler, Error, Gpu, Result};
use crate::sync::lock;

/// Every supported compiler knows the architectures up to this one.
const NEWEST_KNOWN: u32 = 90;

type Compiled = HashMap<(Compiler, String), Vec<u8>>;
static COMPILED: LazyLock<Mutex<Compiled>> = LazyLock::new(Mutex::default);

#[derive(Clone)]
enum Form {
    Source(Cow<'static, str>),
    Image(Cow<'static, [u8]>),
    /// The PTX has no kernels for DOCA, whose headers change with the SDK.
    Shipped {
        source: &'static str,
        ptx: &'static str,
    },
}

/// CUDA code: a handler's, or any kernels.
#[derive(Clone)]
pub struct Program(Form);

impl Program {
    /// CUDA C++, which may include `<wharfage.cuh>`. It is compiled for the GPU and the kind of
    /// queue at hand, once per process, by a [`Compiler`].
    pub fn from_source(source: impl Into<Cow<'static, str>>) -> Self {
        Self(Form::Source(source.into()))
    }

    /// PTX, a cubin or a fat binary, so that no compiler is needed at run time.
    ///
    /// # Safety
    ///
    /// The image must be whole, as a compiler wrote it: the driver is told no length.
    pub unsafe fn from_image(image: impl Into<Cow<'static, [u8]>>) -> Self {
        Self(Form::Image(image.into()))
    }

    pub(super) fn shipped(source: &'static str, ptx: &'static str) -> Self {
        Self(Form::Shipped { source, ptx })
    }

    /// Loads the program, to launch its kernels through cudarc.
    pub fn load(&self, gpu: &Gpu) -> Result<Arc<CudaModule>> {
        self.load_for(gpu, false)
    }

    pub(super) fn load_for(&self, gpu: &Gpu, doca: bool) -> Result<Arc<CudaModule>> {
        let mut image = match &self.0 {
            Form::Image(image) => image.to_vec(),
            Form::Shipped { ptx, .. } if !doca => ptx.as_bytes().to_vec(),
            Form::Shipped { source, .. } => compile(gpu, source, doca)?,
            Form::Source(source) => compile(gpu, source, doca)?,
        };
        // The driver reads PTX up to a NUL.
        image.push(0);
        gpu.context().load_module(Ptx::from_binary(image)).during("cuModuleLoadData")
    }
}

/// Machine code if it can, since a driver refuses the PTX of a compiler that is newer than itself.
fn compile(gpu: &Gpu, source: &str, doca: bool) -> Result<Vec<u8>> {
    let run = |compiler: Compiler| {
        let key = (if doca { compiler.doca() } else { compiler }, source.to_owned());
        if let Some(image) = lock(&COMPILED).get(&key) {
            return Ok(image.clone());
        }
        let image = key.0.compile(source)?;
        lock(&COMPILED).insert(key, image.clone());
        Ok(image)
    };
    let (major, minor) = gpu.info().compute_capability;
    let architecture = major * 10 + minor;
    match run(Compiler::cubin(architecture)) {
        Err(Error::Compile(_)) if architecture > NEWEST_KNOWN => run(Compiler::ptx(NEWEST_KNOWN)),
        outcome => outcome,
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program").finish_non_exhaustive()
    }
}
