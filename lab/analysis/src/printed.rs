//! Joins the pieces of what a policy prints into lines.

use std::collections::HashMap;

use lagvisor_abi::{Entry, KernelPlan, Record, Source};
use lagvisor_base::text::one_line;
use lagvisor_sched::{CpuId, Event};

/// A longer line is cut off. A guest's records may never end one.
const LINE_BYTES: usize = 2000;

/// The line that each CPU is in the middle of.
#[derive(Default)]
pub struct PrintedLines(HashMap<(Source, CpuId), Vec<u8>>);

impl PrintedLines {
    /// The lines that `record` completes, with the names of `kernel`'s tasks, and safe to show.
    pub fn take(&mut self, source: Source, record: &Record, kernel: &KernelPlan) -> Vec<String> {
        let Entry::Sched(Event::Text { bytes, is_error: false }) = record.entry else { return Vec::new() };
        let (line, mut lines) = (self.0.entry((source, record.cpu)).or_default(), Vec::new());
        for byte in bytes {
            if byte == b'\n' {
                lines.push(one_line(&kernel.with_names(&String::from_utf8_lossy(line))));
                line.clear();
            } else if byte != 0 && line.len() < LINE_BYTES {
                line.push(byte);
            }
        }
        lines
    }
}
