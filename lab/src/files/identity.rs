//! Which files the command reads and writes, so that no file serves as an output and as anything else.
//!
//! Files are compared by device and inode, so links, `..` and redirections make no difference. Only regular
//! files are compared: a terminal, a pipe or `/dev/null` can be shared without loss.

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{LazyLock, Mutex};

use lagvisor_base::error::{Error, Result};

/// What makes two paths the same file.
#[derive(PartialEq)]
pub struct Identity {
    /// The device and inode of the file, or of its folder if it does not exist yet.
    inode: (u64, u64),
    /// In that case, its name in the folder.
    name: Option<OsString>,
}

/// What the command does with a file.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

/// Each file in use, and what messages call it.
static IN_USE: LazyLock<Mutex<Vec<(Identity, Access, String)>>> = LazyLock::new(|| {
    let streams = [
        (Identity::of_open(io::stdout().as_fd()), "standard output"),
        (Identity::of_open(io::stderr().as_fd()), "standard error"),
    ];
    let files = streams.into_iter().filter_map(|(file, name)| Some((file?, Access::Write, name.to_owned())));
    Mutex::new(files.collect())
});

impl Identity {
    /// That of an open file, if it is a regular one.
    pub fn of_open(file: BorrowedFd<'_>) -> Option<Self> {
        Self::of_existing(&File::from(file.try_clone_to_owned().ok()?).metadata().ok()?)
    }

    /// That of the regular file that `path` is, or would become. `path` is absolute.
    pub fn of_path(path: &Path) -> Option<Self> {
        if let Ok(file) = fs::metadata(path) {
            return Self::of_existing(&file);
        }
        let folder = fs::metadata(path.parent()?).ok()?;
        Some(Self { inode: (folder.dev(), folder.ino()), name: Some(path.file_name()?.to_owned()) })
    }

    fn of_existing(file: &Metadata) -> Option<Self> {
        file.is_file().then(|| Self { inode: (file.dev(), file.ino()), name: None })
    }

    /// Records that the file is used as `role`. Refuses a second use, unless both only read it.
    pub fn claim(self, access: Access, role: String) -> Result<()> {
        let mut in_use = IN_USE.lock().expect("no holder panics");
        for (file, other_access, other_role) in in_use.iter() {
            if *file == self && (access == Access::Write || *other_access == Access::Write) {
                let cause =
                    format!("{role} and {other_role} are one file, and one would overwrite the other");
                return Err(Error::input(cause).help("give each a file of its own"));
            }
        }
        in_use.push((self, access, role));
        Ok(())
    }
}
