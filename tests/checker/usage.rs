//! What a run uses, and whether that stays flat. It reads Linux's `/proc`.

use std::fs;

use crate::support::files_below;

/// Each measure, and by how much its late peak may pass one and a quarter times its early one.
const MEASURES: [(&str, u64); 6] = [
    ("worker's memory, KiB", 512),
    ("worker's descriptors", 8),
    ("worker's threads", 4),
    ("checker's memory, KiB", 512),
    ("directory, KiB", 256),
    ("directory's files", 16),
];

/// The peak of each measure in each quarter of the run.
#[derive(Default)]
pub struct Usage([[u64; 4]; MEASURES.len()]);

impl Usage {
    pub fn sample(&mut self, quarter: usize, worker: u32, root: &str) {
        let files = files_below(root);
        let bytes: u64 = files.iter().flat_map(fs::metadata).map(|file| file.len()).sum();
        let sample = [
            status(worker, "RssAnon:"),
            fs::read_dir(format!("/proc/{worker}/fd")).unwrap().count() as u64,
            status(worker, "Threads:"),
            status(std::process::id(), "RssAnon:"),
            bytes / 1024,
            files.len() as u64,
        ];
        for (peaks, amount) in self.0.iter_mut().zip(sample) {
            peaks[quarter] = peaks[quarter].max(amount);
        }
    }

    pub fn assert_flat(&self) {
        for ((name, _), peaks) in MEASURES.iter().zip(self.0) {
            println!("{name}: peaks by quarter {peaks:?}");
        }
        for ((name, slack), [first, second, _, last]) in MEASURES.iter().zip(self.0) {
            assert!(last <= first.max(second) * 5 / 4 + slack, "this grows: {name}");
        }
    }
}

fn status(process: u32, field: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}
