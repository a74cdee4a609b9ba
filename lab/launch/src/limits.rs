//! Tells the user which of the system's limits a run has reached.

use std::io;

use lagvisor_base::error::{Error, Kind};

/// The same number on Linux and macOS. `io::ErrorKind` has no name for it.
const EMFILE: i32 = 24;

/// The error that the system refused to let us do `what`.
pub fn cannot(what: &str, error: &io::Error) -> Error {
    with_help(Error::failed(format!("cannot {what}: {error}")).of_kind(Kind::System), error)
}

/// Adds the limit to raise, if `cause` comes from one.
pub fn with_help(error: Error, cause: &io::Error) -> Error {
    if cause.kind() == io::ErrorKind::WouldBlock {
        error.help("the limit on threads is reached: raise `ulimit -u`, or the cgroup's `pids.max`")
    } else if cause.raw_os_error() == Some(EMFILE) {
        error.help("the limit on open files is reached: raise `ulimit -n`")
    } else {
        error
    }
}
