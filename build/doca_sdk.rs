//! Where the DOCA SDK is, and whether it will do.

use std::fs;
use std::path::{Path, PathBuf};

pub const LIBRARIES: [&str; 4] = ["doca_flow", "doca_eth", "doca_gpunetio", "doca_common"];
const HEADERS: [&str; 3] = ["doca_flow.h", "doca_eth_rxq.h", "doca_gpunetio.h"];
const OLDEST: (u32, u32) = (3, 3);

const ADVICE: &str = "Install the DOCA SDK 3.3 or later with its Flow, Ethernet and GPUNetIO \
    development packages, or set DOCA_DIR to the folder that holds its include/ and lib/.";

#[derive(Debug, Default)]
pub struct Sdk {
    pub include: Vec<PathBuf>,
    pub lib: Vec<PathBuf>,
}

impl Sdk {
    /// Takes the SDK that was `named`, else pkg-config's, else the one in its `usual` place.
    pub fn find(
        named: Option<&Path>,
        usual: &Path,
        arch: &str,
        by_pkg_config: impl FnOnce() -> Option<Self>,
    ) -> Result<Self, String> {
        let under = |root: &Path| Self {
            include: vec![root.join("include")],
            lib: [format!("lib/{arch}-linux-gnu"), "lib64".into(), "lib".into()]
                .map(|folder| root.join(folder))
                .into(),
        };
        let (sdk, origin) = match named {
            Some(root) if root.is_relative() => {
                return Err(format!("DOCA_DIR is {}; make it an absolute path", root.display()));
            }
            Some(root) => (under(root), format!("DOCA_DIR ({})", root.display())),
            None => match by_pkg_config() {
                Some(sdk) => (sdk, "the SDK that pkg-config names".into()),
                None => {
                    let origin = "DOCA_DIR is unset, pkg-config knows no complete SDK, and";
                    (under(usual), format!("{origin} {}", usual.display()))
                }
            },
        };
        match sdk.check() {
            Ok(()) => Ok(sdk),
            Err(flaw) => Err(format!("feature `doca` cannot be built: {origin} {flaw}. {ADVICE}")),
        }
    }

    fn check(&self) -> Result<(), String> {
        let header = locate(&self.include, "doca_version.h")?;
        let text = fs::read_to_string(header).unwrap_or_default();
        let version = number(&text, "DOCA_VERSION_MAJOR").zip(number(&text, "DOCA_VERSION_MINOR"));
        match version {
            Some(version) if version >= OLDEST => {}
            Some((major, minor)) => {
                return Err(format!("is DOCA {major}.{minor}, which is too old"));
            }
            None => return Err("is a DOCA too old to state its version as 3.3 does".into()),
        }
        for header in HEADERS {
            locate(&self.include, header)?;
        }
        LIBRARIES.iter().try_for_each(|name| locate(&self.lib, &format!("lib{name}.so")).map(drop))
    }
}

fn locate(folders: &[PathBuf], file: &str) -> Result<PathBuf, String> {
    let mut candidates = folders.iter().map(|folder| folder.join(file));
    candidates.find(|path| path.is_file()).ok_or_else(|| format!("has no {file}"))
}

/// The value of `#define name`.
fn number(header: &str, name: &str) -> Option<u32> {
    header.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["#define", defined, value, ..] if defined == name => {
            value.trim_matches(['(', ')']).parse().ok()
        }
        _ => None,
    })
}
