//! Compiling CUDA source against our headers, by NVRTC or nvcc. No GPU is needed.

use std::ffi::{CStr, CString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use cudarc::nvrtc::result::{self as nvrtc, NvrtcError};
use cudarc::nvrtc::sys;

use super::error::require;
use super::{Error, Result};

macro_rules! headers {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../include/", $name)))),*] };
}

const HEADERS: [(&str, &str); 9] = headers![
    "wharfage.cuh",
    "wharfage/doca.cuh",
    "wharfage/doca_ring.cuh",
    "wharfage/frame.cuh",
    "wharfage/outlet.cuh",
    "wharfage/packet.cuh",
    "wharfage/ring.cuh",
    "wharfage/serve.cuh",
    "wharfage/station.cuh"
];

/// Writes `wharfage.cuh` and what it includes into `folder`, for a build that runs nvcc itself.
pub fn write_headers(folder: impl AsRef<Path>) -> io::Result<()> {
    let folder = folder.as_ref();
    fs::create_dir_all(folder.join("wharfage"))?;
    HEADERS.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text))
}

/// Turns source that includes `<wharfage.cuh>` into an image for
/// [`Program::from_image`](super::Program::from_image), as in a build script.
///
/// It uses NVRTC if that can be loaded, and else nvcc: `$NVCC`, or that in `$CUDA_HOME`, on the
/// `PATH` or in `/usr/local/cuda`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Compiler {
    architecture: u32,
    makes_ptx: bool,
    for_doca: bool,
    uses_nvcc: bool,
    options: Vec<String>,
}

impl Compiler {
    /// Makes PTX, which runs on this architecture (80 for compute capability 8.0) and all later
    /// ones, under a driver at least as new as the compiler.
    pub fn ptx(architecture: u32) -> Self {
        Self { makes_ptx: true, ..Self::cubin(architecture) }
    }

    /// Makes machine code for one architecture.
    pub fn cubin(architecture: u32) -> Self {
        Self { architecture, makes_ptx: false, for_doca: false, uses_nvcc: false, options: vec![] }
    }

    /// Builds handlers for DOCA's queues too. That takes nvcc, and the headers of the SDK that this
    /// crate was built with, or else of that in `$DOCA_DIR` or `/opt/mellanox/doca`.
    pub fn doca(self) -> Self {
        Self { for_doca: true, ..self.nvcc() }
    }

    /// Uses nvcc even where there is NVRTC, for source that needs the host's headers.
    pub fn nvcc(self) -> Self {
        Self { uses_nvcc: true, ..self }
    }

    /// Adds an option that both compilers know, such as `-DNAME=1`, `-Ifolder` or `-lineinfo`.
    pub fn option(mut self, option: impl Into<String>) -> Self {
        self.options.push(option.into());
        self
    }

    /// Compiles `source`.
    pub fn compile(&self, source: &str) -> Result<Vec<u8>> {
        let has_nul = source.contains('\0') || self.options.iter().any(|one| one.contains('\0'));
        require(!has_nul, || "the CUDA source or an option holds a NUL byte".into())?;
        let cannot_write = Error::system("write the compiler's files to a temporary folder");
        let folder = tempfile::tempdir().map_err(&cannot_write)?;
        write_headers(&folder).map_err(&cannot_write)?;

        let kind = if self.makes_ptx { "compute" } else { "sm" };
        let mut options = vec![
            format!("-arch={kind}_{}", self.architecture),
            "-std=c++17".into(),
            format!("-I{}", folder.path().display()),
        ];
        options.extend_from_slice(&self.options);
        if self.for_doca {
            options.push("-DWHARFAGE_DOCA".into());
            options.extend(doca_folders()?.iter().map(|folder| format!("-I{}", folder.display())));
        }
        // SAFETY: this loads NVRTC's library, whose initialisers have no preconditions.
        if !self.uses_nvcc && unsafe { sys::is_culib_present() } {
            return self.run_nvrtc(source, &options);
        }
        let input = folder.path().join("source.cu");
        fs::write(&input, source).map_err(&cannot_write)?;
        self.run_nvcc(&input, &options)
    }

    fn run_nvrtc(&self, source: &str, options: &[String]) -> Result<Vec<u8>> {
        let source = CString::new(source).unwrap_or_default();
        let failed = |error: NvrtcError| Error::Compile(format!("{:?}", error.0));
        let program = nvrtc::create_program(&source, Some(c"source.cu")).map_err(failed)?;
        // SAFETY: the program and its source live until it is destroyed, last. The log ends in NUL.
        unsafe {
            let image = match nvrtc::compile_program(program, options) {
                Err(error) => Err(nvrtc::get_program_log(program).map_or(failed(error), |log| {
                    Error::Compile(CStr::from_ptr(log.as_ptr()).to_string_lossy().into())
                })),
                Ok(()) => nvrtc_image(program, self.makes_ptx).map_err(failed),
            };
            let _ = nvrtc::destroy_program(program);
            image
        }
    }

    fn run_nvcc(&self, input: &Path, options: &[String]) -> Result<Vec<u8>> {
        let (nvcc, output) = (find_nvcc(), input.with_extension("image"));
        let mut command = Command::new(&nvcc);
        command.arg(if self.makes_ptx { "-ptx" } else { "-cubin" }).args(options).arg(input);
        let run = command.arg("-o").arg(&output).output().map_err(|cause| {
            let nvrtc = if self.uses_nvcc { "" } else { "libnvrtc.so cannot be loaded, and " };
            Error::NoCompiler(format!(
                "{nvrtc}{} cannot be run ({cause}); install the CUDA toolkit, or set NVCC",
                nvcc.display()
            ))
        })?;
        if !run.status.success() {
            return Err(Error::Compile(String::from_utf8_lossy_owned(
                [run.stdout, run.stderr].concat(),
            )));
        }
        fs::read(output).map_err(Error::system("read what nvcc wrote"))
    }
}

/// # Safety
///
/// The program must be live and compiled.
unsafe fn nvrtc_image(
    program: sys::nvrtcProgram,
    is_ptx: bool,
) -> std::result::Result<Vec<u8>, NvrtcError> {
    type Size = unsafe fn(sys::nvrtcProgram, *mut usize) -> sys::nvrtcResult;
    type Get = unsafe fn(sys::nvrtcProgram, *mut std::ffi::c_char) -> sys::nvrtcResult;
    let (size, get): (Size, Get) = match is_ptx {
        true => (sys::nvrtcGetPTXSize, sys::nvrtcGetPTX),
        false => (sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN),
    };
    let mut len = 0;
    // SAFETY: the caller's promise, and the image has the room that NVRTC asks for.
    unsafe {
        size(program, &mut len).result()?;
        let mut image = vec![0_u8; len];
        get(program, image.as_mut_ptr().cast()).result()?;
        // PTX is text, without its NUL, as nvcc writes it.
        image.truncate(len.saturating_sub(is_ptx.into()));
        Ok(image)
    }
}

fn find_nvcc() -> PathBuf {
    let home = env::var_os("CUDA_HOME").map(|home| Path::new(&home).join("bin"));
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = home.into_iter().chain(env::split_paths(&path));
    let mut places = folders.chain(["/usr/local/cuda/bin".into()]).map(|bin| bin.join("nvcc"));
    let named = env::var_os("NVCC").map(PathBuf::from);
    named.or_else(|| places.find(|nvcc| nvcc.is_file())).unwrap_or("nvcc".into())
}

fn doca_folders() -> Result<Vec<PathBuf>> {
    const HEADER: &str = "doca_gpunetio_dev_eth_rxq.cuh";
    let built_with = env::split_paths(option_env!("WHARFAGE_DOCA_INCLUDE").unwrap_or_default());
    let built_with: Vec<_> = built_with.filter(|folder| folder.is_absolute()).collect();
    let root = env::var_os("DOCA_DIR").unwrap_or("/opt/mellanox/doca".into());
    let installed = Path::new(&root).join("include");
    let mut choices = [built_with, vec![installed.clone()]].into_iter();
    choices.find(|folders| folders.iter().any(|folder| folder.join(HEADER).is_file())).ok_or_else(
        || {
            Error::NoCompiler(format!(
                "{HEADER} is not in {}; install DOCA's GPUNetIO SDK, or set DOCA_DIR",
                installed.display()
            ))
        },
    )
}
