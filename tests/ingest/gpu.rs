//! Checksums on the GPU.

use crate::run::Folder;

#[test]
fn without_the_means_it_is_one_line_with_the_cause() {
    let folder = Folder::new();
    let run = folder.start_with("--gpu", |command| {
        command.env("CUDA_VISIBLE_DEVICES", "").env_remove("LD_LIBRARY_PATH")
    });
    let outcome = run.end();
    outcome.failed(if cfg!(feature = "cuda") { "GPU" } else { "--features cuda" });
    assert_eq!(outcome.text(), "");
}

#[test]
#[cfg(feature = "cuda")]
#[ignore = "needs a GPU: scripts/gpu-check"]
fn each_matching_frames_checksum_is_classed() {
    use crate::packet_support::{ethernet, pcap_of, udp4};

    let frame = |n: u16| {
        let mut frame = udp4(n, 9);
        match n % 10 {
            0 => frame[63] ^= 1,
            1 | 2 => frame[40..42].fill(0),
            3..=5 => frame = ethernet(&[], 0x0806, &frame),
            _ => {}
        }
        frame
    };
    let folder = Folder::with(&pcap_of((0..20_000).map(frame)));
    for (flags, unchecked) in [("", 0), ("--match any --queues 4 --write out", 6000)] {
        let json = folder.run(&format!("--pcap in --gpu --json {flags}")).succeeded().json();
        let expected = serde_json::json!({ "good": 8000, "bad": 2000, "absent": 4000, "unchecked": unchecked });
        assert_eq!(json["checksums"], expected, "{flags}");
    }
}
