//! Every row. Those that share a run are neighbours, so that it is made once.

use crate::limits::Limit;
use crate::programs::Program;
use crate::rivals;
use crate::row::Target::{AboveLimit, AtMost, OfLimit, OverPeer};
use crate::row::Unit::{Nanoseconds, Rate};
use crate::row::{Entrant, OURS, Place, Row, Target, Unit};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const LARGE: [(usize, &str, &str); 3] =
    [(64 * KIB, "64k", "64 KiB"), (MIB, "1m", "1 MiB"), (64 * MIB, "64m", "64 MiB")];

pub fn all() -> Vec<Row> {
    let groups = [tagged, matching, queue_and_ring, one_sided, tcp, packets, gpu, overhead];
    groups.into_iter().chain([plot, cases]).flat_map(|group: fn() -> _| group()).collect()
}

fn bench(name: &'static str, arguments: &str, pointer: &str) -> Entrant {
    Entrant::new(OURS, Program::Bench { name, arguments: arguments.into() }, pointer)
}

fn tagged() -> Vec<Row> {
    let small = |name, work, arguments| {
        Row::transfer(name, work, Rate, &format!("tag_bw --size 8 {arguments}"))
            .against(rivals::tagged("tag_bw", 8, Rate))
            .limit(Limit::Ring(8))
    };
    let mut rows = vec![
        small("tag_8", "Tagged, 8 B", "").target(OverPeer(2.0)),
        small("tag_8_batch", "Tagged, 8 B, batches of 64", "--batch 64").target(OverPeer(5.0)),
        small("tag_8_posted", "Tagged, 8 B, posted at both ends", "--buffers shared"),
        Row::transfer("tag_8_latency", "Tagged, 8 B, latency", Nanoseconds, "tag_lat --size 8")
            .against(rivals::tagged("tag_lat", 8, Nanoseconds))
            .limit(Limit::CacheLine)
            .target(OverPeer(1.0 / 0.9)),
    ];
    for (size, short, long) in LARGE {
        let (unit, is_huge) = (Unit::Bytes(size), size > MIB);
        let row = |name: &str, work: &str, arguments: &str, test| {
            let (name, work) = (format!("tag_{short}{name}"), format!("Tagged, {long}{work}"));
            let row =
                Row::transfer(&name, &work, unit, &format!("tag_bw --size {size} {arguments}"));
            Row { max_rounds: if is_huge { 3 } else { row.max_rounds }, ..row }
                .against(rivals::tagged(test, size, unit))
        };
        let plain =
            |name, work, buffers| row(name, work, buffers, "tag_bw").limit(Limit::BothCores(size));
        let shared = plain("", "", "--buffers shared");
        rows.push(shared.target(if is_huge { OfLimit(0.9) } else { OverPeer(2.0) }));
        let borrowed = plain("_borrowed", ", from slices", "--buffers borrowed");
        rows.push(borrowed.target(if is_huge { Target::None } else { OverPeer(1.0) }));
        rows.push(row(
            "_rewrite",
            ", rewritten and read",
            "--buffers shared --rewrite",
            "tag_rewrite",
        ));
    }
    rows
}

fn matching() -> Vec<Row> {
    let row = |(name, work, case, target): (_, _, &'static str, _)| {
        let ours = bench("matching", &format!("--entries 10000 {case}"), &format!("/{case}"));
        let work = format!("Match among 10,000, {work}");
        Row::new(name, &work, Nanoseconds, ours)
            .against(rivals::matching(case, 10_000))
            .target(OverPeer(target))
    };
    let masked = row(("match_masked", "masked, reversed", "posted_masked_reversed", 100.0));
    vec![
        row(("match_in_order", "in order", "posted_in_order", 1.0)),
        row(("match_reversed", "reversed", "posted_reversed", 1.0)),
        Row { max_rounds: 3, ..masked },
    ]
}

fn queue_and_ring() -> Vec<Row> {
    let queue = |name, work, arguments| {
        Row::transfer(name, work, Rate, arguments)
            .against(rivals::tagged("tag_bw", 64, Rate))
            .against(rivals::iceoryx2("queue_bw", Rate))
            .limit(Limit::Ring(64))
    };
    let ring = |name, work, size, reads_all: bool| {
        let reading = if reads_all { "--read-all" } else { "" };
        Row::transfer(name, work, Unit::rate_of(size), &format!("ring_bw --size {size} {reading}"))
            .against(rivals::stream(size, !reads_all))
    };
    vec![
        queue("queue_64", "QueChan, 64 B", "queue_bw").target(OverPeer(2.0)),
        queue("queue_64_batch", "QueChan, 64 B, batches of 32", "queue_bw --batch 32")
            .target(OverPeer(5.0)),
        Row::transfer("queue_64_latency", "QueChan, 64 B, latency", Nanoseconds, "queue_lat")
            .against(rivals::iceoryx2("queue_lat", Nanoseconds))
            .limit(Limit::CacheLine)
            .target(OverPeer(2.0)),
        ring("ring_64", "Byte ring, 64 B", 64, false).limit(Limit::Ring(64)).target(OverPeer(2.0)),
        ring("ring_64k", "Byte ring, 64 KiB", 64 * KIB, false).target(OverPeer(1.0)),
        ring("ring_64k_read", "Byte ring, 64 KiB, all read", 64 * KIB, true)
            .limit(Limit::Pipeline(64 * KIB))
            .target(OverPeer(1.0)),
    ]
}

fn one_sided() -> Vec<Row> {
    let mut rows = Vec::new();
    for (size, short, long) in [(8, "8", "8 B"), LARGE[0], LARGE[1]] {
        for verb in ["write", "read"] {
            let (name, work) =
                (format!("{verb}_{short}"), format!("{}, {long}", verb.to_uppercase()));
            let row = Row::transfer(
                &name,
                &work,
                Unit::rate_of(size),
                &format!("{verb}_bw --size {size}"),
            )
            .against(rivals::one_sided(verb == "read", size));
            rows.push(match size {
                8 => row.target(OverPeer(2.0)),
                _ => row.limit(Limit::Memcpy(size)).target(OfLimit(0.95)),
            });
        }
    }
    rows
}

fn tcp() -> Vec<Row> {
    let kinds = [
        ("8", "8 B", 8, "bw", "tag_bw", "write", 10.0),
        ("8_latency", "8 B, latency", 8, "lat", "tag_lat", "send", 1.0),
        ("1m", "1 MiB", MIB, "bw", "tag_bw", "write", 1.0),
    ];
    let mut rows = Vec::new();
    for (short, long, size, kind, theirs, verb, target) in kinds {
        let (unit, limit) = match kind {
            "lat" => (Nanoseconds, Limit::SocketLatency(size)),
            _ => (Unit::rate_of(size), Limit::Socket(size)),
        };
        for (test, shown) in [("tag", "tagged"), (verb, &verb.to_uppercase())] {
            let (name, work) = (format!("tcp_{test}_{short}"), format!("TCP, {shown}, {long}"));
            let row =
                Row::transfer(&name, &work, unit, &format!("{test}_{kind} --size {size} --tcp"));
            rows.push(
                row.against(rivals::tcp(theirs, size, unit)).limit(limit).target(OverPeer(target)),
            );
        }
    }
    rows
}

fn packets() -> Vec<Row> {
    let row =
        |name, work, cases: &str, peer: Option<(&'static str, &str)>, limit: Option<(_, &str)>| {
            let case = cases.split(' ').next().unwrap_or_default();
            let arguments = format!("{cases} --runs 1 --megabytes 80 --seconds 0.25");
            let ours = bench("packets", &arguments, &format!("/cases/{case}/frames_per_s"));
            let beside = |(side, key): (&'static str, &str)| match key.strip_prefix('/') {
                Some(other_case) => ours.beside(side, &format!("/cases/{other_case}/frames_per_s")),
                None => ours.beside(side, &format!("/cases/{case}/peers/{key}/frames_per_s")),
            };
            let (peer, limit) = (peer.map(beside), limit.map(beside));
            Row { limit, ..Row::new(name, work, Rate, ours) }.against(peer)
        };
    let (libpcap, recvmmsg) = (Some(("libpcap", "libpcap")), Some(("recvmmsg", "recvmmsg")));
    let (generator, af_xdp) = (Some(("XDP drop", "generator")), Some(("AF_XDP", "af_xdp")));
    vec![
        row(
            "pcap",
            "Capture, 64 B, 1 in 16 matching",
            "pcap",
            libpcap,
            Some(("mmap loop", "mmap")),
        )
        .target(OverPeer(3.0)),
        row("pcap_ng", "Capture, as pcapng", "pcapng", libpcap, None),
        row("pcap_ipv6", "Capture, IPv6 in a VLAN", "ipv6_vlan", libpcap, None),
        row("pcap_gzip", "Capture, gzip", "gzip", None, Some(("inflating", "inflate"))),
        row("pcap_ingest", "Capture, through `ingest`", "ingest", libpcap, None),
        row(
            "pcap_rules",
            "Capture, 10,000 rules",
            "rules_10000 rules_10",
            None,
            Some(("10 rules", "/rules_10")),
        )
        .target(OfLimit(0.5)),
        row("live_xdp", "veth, 64 B, `xdp`", "xdp", recvmmsg, generator).target(OverPeer(2.0)),
        row("live_xdp_raw", "veth, 64 B, `xdp`", "xdp", af_xdp, generator).target(OverPeer(0.95)),
        row("live_socket", "veth, 64 B, `socket`", "socket", recvmmsg, generator)
            .target(OverPeer(2.0)),
    ]
}

fn gpu() -> Vec<Row> {
    let row = |(name, work, size, target): (&str, &str, usize, _)| {
        let arguments = format!("--sizes {size} --threads 8 --runs 1");
        let ours = bench("gpu", &arguments, "/cases/0/frames_per_s");
        let peer = ours.beside("copy and launch", "/cases/0/peer_frames_per_s");
        let copy = ours.beside("pinned copy", "/cases/0/copy_bytes_per_s");
        let limit = Some(Entrant { scale: 1.0 / size as f64, ..copy });
        Row { limit, ..Row::new(name, work, Unit::rate_of(size), ours) }
            .against([peer])
            .target(target)
    };
    vec![
        row(("gpu_64", "To a GPU handler, 64 B", 64, OverPeer(2.0))),
        row(("gpu_1k", "To a GPU handler, 1 KiB", KIB, OfLimit(0.8))),
    ]
}

fn overhead() -> Vec<Row> {
    let calls = [
        ("write", "post of a WRITE"),
        ("inline", "post of an inline WRITE"),
        ("read", "post of a READ"),
        ("poll", "post and poll of a READ"),
    ];
    let row = |(index, (name, work))| {
        let ours = bench("transfer", "--overhead", &format!("/results/{index}/safe_ns"));
        let limit = Some(ours.beside("C call", &format!("/results/{index}/raw_ns")));
        let row = Row::new(&format!("safe_{name}"), &format!("Safe {work}"), Nanoseconds, ours);
        Row { limit, ..row }.target(AboveLimit(2.0))
    };
    calls.into_iter().enumerate().map(row).collect()
}

/// The second side of ours in the plot.
pub const BORROWED: &str = "borrowed";

fn plot() -> Vec<Row> {
    let mut rows = Vec::new();
    for (test, panel) in [("tag_bw", "rate"), ("tag_lat", "latency")] {
        for size in (3..=24).step_by(3).map(|power| 1 << power) {
            let unit = if test == "tag_lat" { Nanoseconds } else { Unit::Bytes(size) };
            let name = format!("plot_{panel}_{size}");
            let ours = |buffers| {
                Row::transfer(&name, panel, unit, &format!("{test} --size {size} {buffers}"))
            };
            let borrowed = Entrant { side: BORROWED, ..ours("--buffers borrowed").ours };
            let row = ours(if size < 16 * KIB { "--buffers borrowed" } else { "" });
            let row = row.against([borrowed]).against(rivals::tagged(test, size, unit));
            rows.push(Row { place: Place::Plot { size }, max_rounds: 3, ..row });
        }
    }
    rows
}

/// The columns of the table of cases: a heading, and how the names of its tests begin.
pub const INTERFACES: [(&str, &str); 6] = [
    ("SEND", "send"),
    ("WRITE", "write"),
    ("READ", "read"),
    ("QueChan", "queue"),
    ("Byte ring", "ring"),
    ("Tagged", "tag"),
];

/// Inputs that nothing was tuned to.
fn cases() -> Vec<Row> {
    const ALL: &str = "send write read queue ring tag";
    const LONG: &str = "write read queue ring tag";
    const TWO_SIDED: &str = "send queue ring tag";
    let (bytes, none, time) = (Unit::Bytes, Target::None, Nanoseconds);
    // In `bytes(1)`, the figure is already in bytes.
    #[rustfmt::skip]
    let cases = [
        ("1", "1 B", ALL, "bw --size 1", Rate, "messages_per_s", none),
        ("odd", "4,099 B, unaligned", ALL, "bw --size 4099 --unaligned", bytes(1), "bytes_per_s", none),
        ("mixed", "Mixed, 1 B to 64 KiB", ALL, "bw --size 65536 --mixed", bytes(1), "bytes_per_s", none),
        ("rewrite", "64 KiB, rewritten and read", TWO_SIDED, "bw --size 65536 --rewrite", bytes(1), "bytes_per_s", none),
        ("vec", "64 KiB in a `Vec`", "send write read queue tag", "bw --size 65536 --buffers vec", bytes(1), "bytes_per_s", none),
        ("slice", "1 MB in 1 slice", LONG, "bw --size 1000000 --slices 1", bytes(1), "bytes_per_s", none),
        ("slices", "1 MB in 1,000 slices", LONG, "bw --size 1000000 --slices 1000", bytes(1), "bytes_per_s", none),
        ("gib", "1 GiB less 1 B, unaligned", LONG, "bw --size 1073741823 --unaligned --rounds 1", bytes(1), "bytes_per_s", none),
        ("peer", "64 B, 1 peer", ALL, "bw --peers 1", Rate, "messages_per_s", none),
        ("peers", "64 B, 64 peers", ALL, "bw --peers 64", Rate, "messages_per_s", none),
        ("enqueue", "64 B, each confirmed", "queue", "bw --mode enqueue", Rate, "messages_per_s", none),
        ("attached", "64 B, to an attached consumer", "queue", "bw --mode from-owner", Rate, "messages_per_s", none),
        ("submit", "1 MB, submitted", "queue", "bw --size 1000000 --buffers shared", bytes(1), "bytes_per_s", none),
        ("trip", "64 B round trip, median", ALL, "lat", time, "round_trip_ns", none),
        ("tail", "64 B round trip, p99.9", ALL, "lat", time, "round_trip_p999_ns", none),
        ("sleep", "64 B round trip to a sleeper", TWO_SIDED, "lat --sleep", time, "round_trip_ns", none),
        ("connect", "Connecting, and a first message", ALL, "bw --setup", time, "connect_ns", AtMost(1e6)),
        ("idle", "Memory for an idle peer", ALL, "bw --setup", Unit::Memory, "idle_bytes", AtMost(524_288.0)),
        ("used", "The same after 1 MiB from it", ALL, "bw --setup", Unit::Memory, "used_bytes", AtMost(524_288.0)),
        ("step", "Worst step in time per byte, to 2 MiB", ALL, "bw --sweep --size 2100000 --round-ms 8", Unit::Factor, "worst_step", AtMost(1.25)),
    ];
    let mut rows = Vec::new();
    for (interface, test) in INTERFACES {
        for (name, work, tests, arguments, unit, key, target) in cases {
            if tests.split(' ').any(|it| it == test) {
                let (full_name, arguments) =
                    (format!("case_{test}_{name}"), format!("{test}_{arguments}"));
                let mut row = Row::transfer(&full_name, work, unit, &arguments).target(target);
                (row.ours.pointer, row.place) = (format!("/{key}"), Place::Cases { interface });
                row.max_rounds = if matches!(name, "gib" | "step") { 1 } else { 3 };
                rows.push(row);
            }
        }
    }
    rows
}
