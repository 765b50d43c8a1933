//! What this process holds of the kernel's.

use std::collections::BTreeSet;
use std::fs;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mapping {
    pub address: u64,
    /// Tells it from a later one at the same address.
    inode: u64,
}

/// The library's own: heaps and stacks come and go as libc pleases.
pub fn mappings() -> Vec<Mapping> {
    let parse = |line: &str| {
        let address = u64::from_str_radix(line.split('-').next()?, 16).ok()?;
        Some(Mapping { address, inode: line.split(' ').nth(4)?.parse().ok()? })
    };
    // It cannot be opened while a test has used up the descriptors.
    let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    maps.lines().filter(|line| line.contains("memfd:")).map(|line| parse(line).unwrap()).collect()
}

#[derive(Debug, Default, PartialEq)]
pub struct Resources {
    pub descriptors: BTreeSet<String>,
    pub mappings: Vec<Mapping>,
    pub threads: usize,
}

impl Resources {
    pub fn now() -> Self {
        let links = fs::read_dir("/proc/self/fd").unwrap().flatten().map(|entry| entry.path());
        let describe = |path| Some(format!("{:?} as {path:?}", fs::read_link(&path).ok()?));
        let descriptors = links.filter_map(describe).filter(|link| !link.starts_with("\"/proc/"));
        let threads = fs::read_dir("/proc/self/task").unwrap().count();
        Self { descriptors: descriptors.collect(), mappings: mappings(), threads }
    }

    /// What is held that was not held `before`.
    pub fn since(mut self, before: &Self) -> Self {
        self.descriptors.retain(|descriptor| !before.descriptors.contains(descriptor));
        self.mappings.retain(|mapping| !before.mappings.contains(mapping));
        Self { threads: self.threads.saturating_sub(before.threads), ..self }
    }

    /// Nothing is held that was not held then. A joined thread lingers in `/proc` for a moment,
    /// and a peer's departure reaches a service thread late, so this waits.
    #[track_caller]
    pub fn assert_restored(&self) {
        let deadline = Instant::now() + super::PATIENCE;
        while let left = Self::now().since(self)
            && left != Self::default()
        {
            assert!(Instant::now() < deadline, "left behind: {left:x?}");
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Sets `ulimit -n`, or as much of `count` as this user may.
pub fn allow_descriptors(count: u64) {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = Some(maximum.map_or(count, |most| most.min(count)));
    setrlimit(Resource::Nofile, Rlimit { current, maximum }).unwrap();
}

/// Raises `ulimit -n`, often 1,024, as far as this user may.
pub fn allow_many_descriptors() {
    allow_descriptors(u64::MAX);
}
