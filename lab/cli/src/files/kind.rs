//! The kinds of file that the command writes, and how to recognise an earlier output of each.

use std::io::ErrorKind;
use std::path::Path;

use lagvisor_scenario::limits;

use crate::system::system;

/// Starts the last line of a file that users may edit.
const CHECKSUM: &str = "# `check` replaces this file only while it is unchanged. Checksum: ";

/// A kind of output file.
#[derive(Clone, Copy)]
pub enum Kind {
    Trace,
    Page,
    Perfetto,
    Pcap,
    Plot,
    ManualPage,
    /// A scenario that `check` wrote, which ends with a checksum.
    Miss,
}

impl Kind {
    /// What messages call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Trace => "trace",
            Self::Page => "page",
            Self::Perfetto => "Perfetto export",
            Self::Pcap => "capture",
            Self::Plot => "plot",
            Self::ManualPage => "manual page",
            Self::Miss => "failing scenario",
        }
    }

    /// Whether nothing is lost by writing to `path`: it is absent, empty, or lagvisor's output of this kind.
    pub fn may_replace(self, path: &Path) -> bool {
        let limit = if let Self::Miss = self { limits::FILE_BYTES } else { 1024 };
        match system().peek(path, limit) {
            Ok(start) => start.is_empty() || self.begins_with(&start),
            Err(error) => error.kind() == ErrorKind::NotFound,
        }
    }

    fn begins_with(self, start: &[u8]) -> bool {
        let text = String::from_utf8_lossy(start);
        match self {
            // Linux's traces also start with `# tracer`, and may be the only copy of a capture.
            Self::Trace => text.starts_with("# tracer: nop\n#\n# lagvisor_run: "),
            Self::Page => text.starts_with("<!doctype html>") && text.contains("<title>lagvisor</title>"),
            Self::Perfetto => text.starts_with(r#"{"displayTimeUnit":"ns","traceEvents":["#),
            // Times in nanoseconds. By default, tcpdump writes microseconds and Wireshark another format.
            Self::Pcap => start.starts_with(&0xa1b2_3c4d_u32.to_le_bytes()),
            Self::Plot => text.starts_with("<svg") && text.contains(lagvisor_views::plot::MARK),
            Self::ManualPage => text.contains("\n.TH lagvisor"),
            Self::Miss => text.rsplit_once(CHECKSUM).is_some_and(|(body, _)| with_checksum(body) == text),
        }
    }
}

/// `text`, and a last line that shows whether it has been edited.
pub fn with_checksum(text: &str) -> String {
    format!("{text}{CHECKSUM}{:08x}\n", crc32fast::hash(text.as_bytes()))
}
