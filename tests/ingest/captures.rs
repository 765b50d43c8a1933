//! Real captures, against counts that tshark made.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use crate::reader::{assert_holds, records};
use crate::run::{Folder, Totals};
use crate::traffic::KINDS;

#[test]
#[ignore = "needs ../shared/captures, which is not part of the repository"]
fn real_captures_give_the_expected_counts_and_come_out_unchanged() {
    let captures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/captures");
    let table = fs::read_to_string(captures.join("expected.tsv")).unwrap();
    let (heading, rows) = table.split_once('\n').unwrap();
    let files = fs::read_dir(&captures).unwrap().flatten();
    let files = files.filter(|file| file.file_name().to_string_lossy().contains(".pcap"));
    assert_eq!(files.count(), rows.lines().count(), "every capture has a row");

    for row in rows.lines() {
        let row: HashMap<_, _> = heading.split('\t').zip(row.split('\t')).collect();
        let count = |column: &str| row[column].parse::<u64>().unwrap();
        println!("{}", row["file"]);
        let capture = fs::read(captures.join(row["file"])).unwrap();
        let (folder, frames) = (Folder::with(&capture), count("frames"));
        for queues in [1, 4] {
            let totals = |flags: &str| {
                let args = format!("--pcap in --json --queues {queues} --match {flags}");
                folder.run(&args).succeeded().totals()
            };
            for kind in KINDS {
                let found = totals(kind);
                assert_eq!((found.frames, found.delivered), (frames, count(kind)), "{kind}");
            }
            let all = Totals { frames, delivered: frames, bytes: count("captured_bytes") };
            assert_eq!(totals("any"), all);
            assert_eq!(totals(&format!("any --write {queues}")), all);
            assert_holds(&folder.read(&queues.to_string()), &records(&capture).unwrap());
        }
    }
}
