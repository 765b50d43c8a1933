//! Captures as people have them, broken ones too, and the pcapng writer.

use std::io::{self, Cursor, Read};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use wharfage::packet::{Error, Frame, LinkType, MAX_FRAME_LEN, PcapngWriter, Port};

use crate::packet_support::*;

fn read(capture: &[u8]) -> (Vec<Kept>, Result<(), Error>) {
    read_all(Cursor::new(capture.to_vec()))
}

fn frames_of(capture: &[u8]) -> Vec<Kept> {
    let (frames, end) = read(capture);
    end.unwrap();
    frames
}

fn failure_of(capture: &[u8]) -> String {
    read(capture).1.unwrap_err().to_string()
}

/// Gives at most `step` bytes a read, and is interrupted before each.
struct Trickle {
    bytes: Cursor<Vec<u8>>,
    step: usize,
    interrupted: bool,
}

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.interrupted ^= true;
        if self.interrupted {
            return Err(io::ErrorKind::Interrupted.into());
        }
        let len = buffer.len().min(self.step);
        self.bytes.read(&mut buffer[..len])
    }
}

/// Two sections of opposite byte order, with every kind of packet block.
fn varied_pcapng() -> Vec<u8> {
    let mut file = File::default();
    file.section(false);
    file.interface(1, 6, &[(2, b"eth\xff")]);
    file.interface(147, 0, &[]);
    file.interface(101, 0, &[(9, &[9])]);
    file.block(6, &[2, 0, 7, 3, 2], b"one", &[(1, b"\xfe\xff"), (0, b"")]);
    file.block(0x0bad, &[1, 2], b"custom", &[]);
    file.block(3, &[100], b"simple", &[]);
    file.block(2, &[file.halves(2, 5), 0, 9, 8, 8], b"obsolete", &[]);
    file.section(true);
    file.interface(113, 0, &[]);
    file.enhanced(0, 5, 4, b"four");
    file.block(3, &[5], b"short", &[]);
    file.bytes
}

#[test]
fn pcap_is_read_in_both_byte_orders_and_resolutions() {
    for (big_endian, nanoseconds) in [(false, false), (false, true), (true, false), (true, true)] {
        // The upper bits of the link type announce a frame checksum.
        let mut file = File::pcap(big_endian, nanoseconds, 0x2400_0001);
        file.record(u32::MAX, 999, 1500, b"cut");
        file.record(2, 0, 1, b"longer than its original");
        file.record(3, 0, 0, b"");
        let frames = frames_of(&file.bytes);
        let timestamp_ns = 4_294_967_295_000_000_000 + if nanoseconds { 999 } else { 999_000 };
        let first = Frame { original_len: 1500, timestamp_ns, ..frame(LinkType::Ethernet, b"cut") };
        assert_eq!(frames[0], first.into());
        let rest: Vec<_> =
            frames[1..].iter().map(|f| (f.number, f.data.len(), f.original_len)).collect();
        assert_eq!(rest, [(2, 24, 1), (3, 0, 0)]);
    }
}

#[test]
fn pcapng_is_read_across_sections_interfaces_and_block_kinds() {
    let frames = frames_of(&varied_pcapng());
    let seen: Vec<_> =
        frames.iter().map(|f| (&f.data[..], f.original_len, f.timestamp_ns, f.link_type)).collect();
    assert_eq!(
        seen,
        [
            (&b"one"[..], 2, 7, LinkType::RawIp),
            (b"simple", 100, 0, LinkType::Ethernet),
            (b"obsolete", 8, 9, LinkType::RawIp),
            (b"four", 4, 5000, LinkType::LinuxSll),
            (b"short", 5, 0, LinkType::LinuxSll),
        ]
    );
}

#[test]
fn pcapng_time_follows_resolution_and_offset() {
    for (resolution, offset, ticks, expected_ns) in [
        (0, 0, 3, 3_000_000_000),
        (3, 10, 1500, 11_500_000_000),
        (12, 0, 1_234_567, 1234),
        (0x80 | 1, 0, 3, 1_500_000_000),
        (0x80 | 32, -1, 7 << 31, 2_500_000_000),
        (9, -1, 5, 0),
        (0, i64::MAX, u64::MAX, u64::MAX),
        (127, 0, u64::MAX, 0),
    ] {
        let mut file = File::default();
        file.section(true);
        file.interface(1, 0, &[(9, &[resolution]), (14, &offset.to_be_bytes())]);
        file.enhanced(0, ticks, 1, b"x");
        assert_eq!(frames_of(&file.bytes)[0].timestamp_ns, expected_ns, "resolution {resolution}");
    }
}

#[test]
fn the_longest_frames_arrive_whole_whatever_the_snap_length() {
    let sent: Vec<_> = (0..5).map(|n| vec![n; MAX_FRAME_LEN - usize::from(n)]).collect();
    for capture in [pcap_of(&sent), pcapng_of(&sent), gzip(&pcapng_of(&sent))] {
        assert!(frames_of(&capture).iter().map(|frame| &frame.data).eq(&sent));
    }
}

#[test]
fn gzip_members_join_at_any_byte_and_may_be_padded() {
    let plain = varied_pcapng();
    for cut in (0..plain.len()).step_by(7) {
        let members = [gzip(&plain[..cut]), gzip(b""), gzip(&plain[cut..]), vec![0; 9]].concat();
        assert_eq!(frames_of(&members), frames_of(&plain));
    }
}

#[test]
fn short_and_interrupted_reads_change_nothing() {
    for capture in [varied_pcapng(), gzip(&varied_pcapng()), pcap_of([udp4(1, 2), udp4(3, 4)])] {
        for step in [1, 3, 50] {
            let bytes = Cursor::new(capture.clone());
            let (frames, end) = read_all(Trickle { bytes, step, interrupted: false });
            end.unwrap();
            assert_eq!(frames, frames_of(&capture));
        }
    }
}

#[test]
fn truncation_is_reported_after_the_whole_frames() {
    let sent = [udp4(1, 1), udp4(2, 2), udp4(3, 3)];
    for (capture, record_len) in [(pcap_of(&sent), 80), (pcapng_of(&sent), 96)] {
        let first = capture.len() - 3 * record_len;
        for cut in first..capture.len() {
            let (whole, extra) = ((cut - first) / record_len, (cut - first) % record_len);
            let (frames, end) = read(&capture[..cut]);
            assert_eq!(frames.len(), whole);
            match end {
                Ok(()) => assert_eq!(extra, 0),
                Err(Error::Truncated { offset, frames }) => {
                    assert_ne!(extra, 0);
                    assert_eq!((offset, frames), ((cut - extra) as u64, whole as u64));
                }
                Err(other) => panic!("{other}"),
            }
        }
        assert_eq!(
            failure_of(&capture[..9]),
            "the capture is truncated at byte 0, after 0 whole frames"
        );
    }
}

#[test]
fn a_broken_gzip_stream_gives_its_frames_and_then_its_fault() {
    let mut zipped = gzip(&pcap_of((0..20).map(|port| udp4(port, 1))));
    let mut most = 0;
    for cut in 4..zipped.len() {
        let (frames, end) = read(&zipped[..cut]);
        assert!(matches!(end, Err(Error::Truncated { frames: n, .. }) if n == frames.len() as u64));
        assert!(frames.len() >= most);
        most = frames.len();
    }
    assert_eq!(most, 20);

    let checksum = zipped.len() - 8;
    zipped[checksum] ^= 1;
    assert_eq!(read(&zipped).0.len(), 20);
    assert!(failure_of(&zipped).contains("at byte 1624: corrupt gzip data"));
}

#[test]
fn faults_name_their_cause() {
    let after = |start: Vec<u8>, words: &[u32]| {
        let mut file = File { bytes: start, big_endian: false };
        file.words(words);
        file.bytes
    };
    let (pcap, pcapng) = (|| pcap_of([b"good"]), || pcapng_of([b"good"]));
    let packet = |interface, len| [6, 32, interface, 0, 0, len, len, 32];
    for (capture, frames, cause) in [
        (vec![], 0, "it is empty"),
        (b"hi".into(), 0, "it starts with \"hi\""),
        (gzip(b"<html>"), 0, "it starts with \"<htm\""),
        (vec![0x28, 0xb5, 0x2f, 0xfd, 0], 0, "`zstd -dc`"),
        (File::pcap(true, false, 105).bytes, 0, "unsupported link type 105"),
        (after(pcap(), &[0, 0, 262_145, 0]), 1, "byte 44 has an absurd length of 262145"),
        (after(pcapng(), &[6, 1 << 31, 0]), 1, "absurd length of 2147483648"),
        (after(pcapng(), &packet(0, 1 << 30)), 1, "absurd length of 1073741824"),
        (after(pcapng(), &packet(0, 4)), 1, "the frame overruns its block"),
        (after(pcapng(), &packet(1, 0)), 1, "never described"),
        (after(after(pcapng(), &[1, 20, 147, 0, 20]), &packet(1, 0)), 1, "link type 147"),
        (after(pcapng(), &[6, 0, 0]), 1, "below 12"),
        (after(pcapng(), &[6, 12, 12]), 1, "too short for its type"),
        (after(pcapng(), &[9, 12, 16]), 1, "two ends differ"),
        (after(pcapng(), &[0x0a0d_0d0a, 28, 0x1a2b_3c4d, 2, 0, 0, 28]), 1, "version 2"),
    ] {
        assert_eq!(read(&capture).0.len(), frames, "{cause}");
        let message = failure_of(&capture);
        assert!(message.contains(cause), "{message:?} lacks {cause:?}");
    }
}

#[test]
fn a_path_is_judged_by_its_content_when_opened() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("notes.txt");
    let failure = |path| Port::open_capture(path).unwrap_err().to_string();
    assert!(failure(&*path).contains("notes.txt: No such file"));
    assert!(failure(folder.path()).contains("is a directory"));
    std::fs::write(&path, "some notes").unwrap();
    assert!(failure(&path).starts_with("not a pcap or pcapng capture"));

    std::fs::write(&path, gzip(&varied_pcapng())).unwrap();
    let queue = catch_all(&Port::open_capture(&path).unwrap());
    assert_eq!(numbers_by_queue(&mut [queue]), [[1, 2, 3, 4, 5]]);
}

#[test]
fn the_writer_reports_what_it_cannot_write() {
    let mut space = [0; 100];
    let mut writer = PcapngWriter::new(&mut space[..]).unwrap();
    let too_long = writer.write(&frame(LinkType::Ethernet, &vec![0; MAX_FRAME_LEN + 1]));
    assert_eq!(too_long.unwrap_err().kind(), io::ErrorKind::InvalidInput);
    writer.write(&frame(LinkType::Ethernet, &[0; 100])).unwrap();
    assert_eq!(writer.finish().unwrap_err().kind(), io::ErrorKind::WriteZero);
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn written_frames_read_back_the_same(
        sent in vec((vec(any::<u8>(), 0..70), any::<(u32, u64)>(), select(&[0, 1, 101, 108, 113, 228, 229, 276])), 0..12),
    ) {
        let mut writer = PcapngWriter::new(Vec::new()).unwrap();
        let mut expected = Vec::new();
        for (number, &(ref data, (original_len, timestamp_ns), code)) in (1..).zip(&sent) {
            let link_type = LinkType::from_code(code).unwrap();
            prop_assert_eq!(link_type.code(), code);
            let frame = Frame { data, original_len, timestamp_ns, link_type, number };
            writer.write(&frame).unwrap();
            expected.push(Kept::from(frame));
        }
        prop_assert_eq!(frames_of(&writer.finish().unwrap()), expected);
    }

    #[test]
    fn damaged_captures_never_panic(
        mut capture in select(vec![varied_pcapng(), gzip(&varied_pcapng()), pcap_of([udp4(1, 2), udp4(3, 4)])]),
        damage in vec(any::<(Index, u8)>(), 1..6),
        cut in any::<Option<Index>>(),
    ) {
        for (at, byte) in damage {
            *at.get_mut(&mut capture) = byte;
        }
        capture.truncate(cut.map_or(usize::MAX, |cut| cut.index(capture.len())));
        let (frames, end) = read(&capture);
        prop_assert!(!matches!(end, Err(Error::SourcePanicked)));
        prop_assert!(frames.iter().zip(1..).all(|(frame, number)| frame.number == number));
    }
}
