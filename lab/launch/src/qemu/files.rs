//! The files that QEMU is given. Where it can be helped they have no name, and so end with the processes.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::slice;
use std::sync::atomic::AtomicU64;

use memmap2::MmapRaw;
use tempfile::NamedTempFile;

/// An empty file that lasts until it is closed. On Linux it is never written to a disk.
pub fn anonymous() -> io::Result<File> {
    memfd().map_or_else(tempfile::tempfile, Ok)
}

/// The last few KiB of a file that QEMU is writing.
pub fn tail(file: &File) -> String {
    let mut bytes = [0; 4096];
    let start = file.metadata().map_or(0, |it| it.len().saturating_sub(bytes.len() as u64));
    let length = file.read_at(&mut bytes, start).unwrap_or(0);
    String::from_utf8_lossy(&bytes[..length]).into_owned()
}

/// The words of a file that QEMU has mapped too.
pub fn words(map: &MmapRaw) -> &[AtomicU64] {
    // SAFETY: a mapping is aligned, and any bits make an `AtomicU64`.
    unsafe { slice::from_raw_parts(map.as_ptr().cast(), map.len() / 8) }
}

/// A file that QEMU opens several times while it starts, and reads from the beginning each time.
pub enum BootFile {
    /// QEMU inherits the descriptor. Linux gives each `open` of it an offset of its own.
    Inherited(File),
    /// On macOS all would share the descriptor's offset, so there the file needs a name until it is dropped.
    Named(NamedTempFile),
}

impl BootFile {
    pub fn new(content: &[u8]) -> io::Result<Self> {
        let boot_file = match memfd() {
            Some(file) => Self::Inherited(file),
            None => Self::Named(NamedTempFile::with_prefix("lagvisor-")?),
        };
        boot_file.file().write_all(content)?;
        Ok(boot_file)
    }

    pub fn file(&self) -> &File {
        match self {
            Self::Inherited(file) => file,
            Self::Named(named) => named.as_file(),
        }
    }

    /// Where QEMU finds it.
    pub fn path(&self) -> PathBuf {
        match self {
            Self::Inherited(file) => format!("/proc/self/fd/{}", file.as_raw_fd()).into(),
            Self::Named(named) => named.path().into(),
        }
    }
}

fn memfd() -> Option<File> {
    // SAFETY: the name is a C string, and a descriptor that comes back is new and ours.
    #[cfg(target_os = "linux")]
    unsafe {
        if let file @ 0.. = libc::memfd_create(c"lagvisor".as_ptr(), libc::MFD_CLOEXEC) {
            return Some(std::os::fd::FromRawFd::from_raw_fd(file));
        }
    }
    None
}
