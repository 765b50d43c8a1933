//! The peers, each at every setting that is worth trying.

use crate::programs::Program;
use crate::row::{Entrant, Unit};

/// The first two only make it start sooner.
const COMMON: &str =
    "UCX_MODULES=cma UCX_MEM_MMAP_HOOK_MODE=reloc UCX_NET_DEVICES=lo UCX_TLS=posix,self";

/// A name, and what it adds to [`COMMON`].
type Tuning = (&'static str, &'static str);

const PLAIN: Tuning = ("posix", "");
const SMALL: &[Tuning] =
    &[PLAIN, ("old protocols", "UCX_PROTO_ENABLE=n"), ("long FIFO", "UCX_POSIX_FIFO_SIZE=4096")];
/// Segments of 64 KiB or more look faster in `ucx_perftest`, but the messages arrive damaged.
const LARGE: &[Tuning] = &[
    PLAIN,
    ("cma", "UCX_TLS=posix,cma,self"),
    ("cma, huge pages", "UCX_TLS=posix,cma,self UCX_ALLOC_PRIO=thp,mmap,heap"),
    ("eager", "UCX_RNDV_THRESH=inf"),
    (
        "eager, 32 KiB segments",
        "UCX_RNDV_THRESH=inf UCX_POSIX_SEG_SIZE=33024 UCX_POSIX_FIFO_SIZE=16",
    ),
];
const TCP: &[Tuning] = &[
    ("tcp", "UCX_TLS=tcp"),
    ("1 MiB segments", "UCX_TLS=tcp UCX_TCP_TX_SEG_SIZE=1M UCX_TCP_RX_SEG_SIZE=1M"),
];

/// A test of UCX, which both `ucx_perftest` and our driver run where they have it.
struct Ucx {
    perftest: Option<&'static str>,
    driver: Option<&'static str>,
    tunings: &'static [Tuning],
    /// A guess at the time of a message, from which `ucx_perftest` gets its count.
    nanoseconds: usize,
}

impl Ucx {
    fn entrants(&self, size: usize, pointer: &str) -> Vec<Entrant> {
        let count = (120_000_000 / self.nanoseconds).max(16);
        let mut entrants = Vec::new();
        for (tuning, settings) in self.tunings {
            let settings = format!("{COMMON} {settings}");
            let perftest = self.perftest.map(|test| {
                let arguments = format!("-t {test} -s {size} -n {count} -w {}", count / 4);
                (String::from(*tuning), Program::Perftest { settings: settings.clone(), arguments })
            });
            let driver = self.driver.map(|test| {
                let arguments = format!("{test} {size}");
                (format!("{tuning}; driver"), Program::Driver { name: "ucx", settings, arguments })
            });
            for (setting, program) in perftest.into_iter().chain(driver) {
                entrants.push(Entrant { setting, ..Entrant::new("UCX", program, pointer) });
            }
        }
        entrants
    }
}

fn libfabric((setting, settings): Tuning, test: &str, size: usize, pointer: &str) -> Entrant {
    let (settings, arguments) = (settings.into(), format!("{test} {size}"));
    let program = Program::Driver { name: "libfabric", settings, arguments };
    Entrant { setting: setting.into(), ..Entrant::new("libfabric", program, pointer) }
}

/// `tag_bw`, `tag_lat` or `tag_rewrite`.
pub fn tagged(test: &'static str, size: usize, unit: Unit) -> Vec<Entrant> {
    let tunings = if size <= 2048 { SMALL } else { LARGE };
    let nanoseconds = if unit.less_is_better() { 800 + size / 3 } else { 150 + size / 6 };
    let perftest = Some(test).filter(|&test| test != "tag_rewrite");
    let mut entrants =
        Ucx { perftest, driver: Some(test), tunings, nanoseconds }.entrants(size, unit.key());
    entrants.push(libfabric(("", ""), test, size, unit.key()));
    if size > 4096 {
        entrants.push(libfabric(("no cma", "FI_SHM_DISABLE_CMA=1"), test, size, unit.key()));
    } else if test == "tag_bw" {
        // A sender that runs ahead floods it with unexpected messages.
        entrants.push(libfabric(("in windows", ""), "tag_windows", size, unit.key()));
    }
    entrants
}

pub fn matching(case: &'static str, entries: usize) -> Vec<Entrant> {
    let ucx = Ucx { perftest: None, driver: Some(case), tunings: &SMALL[..2], nanoseconds: 1 };
    let pointer = format!("/{case}");
    [ucx.entrants(entries, &pointer), vec![libfabric(("", ""), case, entries, &pointer)]].concat()
}

/// With `lends`, also the receive that leaves the bytes where they are, as our reader does.
pub fn stream(size: usize, lends: bool) -> Vec<Entrant> {
    let (tunings, nanoseconds) = (if size <= 2048 { &SMALL[..2] } else { LARGE }, 400 + size / 8);
    let entrants = |test| {
        Ucx { perftest: Some(test), driver: None, tunings, nanoseconds }
            .entrants(size, Unit::Rate.key())
    };
    let lending = entrants("stream_bw -r recv_data").into_iter().filter(|_| lends);
    let lending = lending.map(|it| Entrant { setting: it.setting + ", in place", ..it });
    entrants("stream_bw").into_iter().chain(lending).collect()
}

/// Over shared memory, `ucp_get` asks the other process for the bytes, or the kernel with `cma`.
/// Only the transport layer beneath it copies them itself, so that runs too.
pub fn one_sided(reads: bool, size: usize) -> Vec<Entrant> {
    let (perftest, driver, transport) = match reads {
        true => ("ucp_get -O 64", "get", "get_bw -D bcopy -x posix -d memory"),
        false => ("ucp_put_bw", "put", "put_bw -D short -x posix -d memory"),
    };
    let tunings = if reads && size > 8 { &LARGE[..3] } else { &[PLAIN] };
    let nanoseconds = 80 + size / 15;
    let ucp = Ucx { perftest: Some(perftest), driver: Some(driver), tunings, nanoseconds };
    let uct = Ucx { perftest: Some(transport), driver: None, tunings: &[("UCT", "")], ..ucp };
    [ucp, uct].map(|ucx| ucx.entrants(size, Unit::Rate.key())).concat()
}

pub fn tcp(test: &'static str, size: usize, unit: Unit) -> Vec<Entrant> {
    let nanoseconds = if unit.less_is_better() { 12_000 } else { 3000 } + size / 3;
    Ucx { perftest: Some(test), driver: Some(test), tunings: TCP, nanoseconds }
        .entrants(size, unit.key())
}

pub fn iceoryx2(test: &str, unit: Unit) -> [Entrant; 1] {
    let (settings, arguments) = ("IOX2_LOG_LEVEL=error".into(), test.into());
    [Entrant::new(
        "iceoryx2",
        Program::Driver { name: "iceoryx2", settings, arguments },
        unit.key(),
    )]
}
