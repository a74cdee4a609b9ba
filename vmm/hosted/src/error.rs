//! Why the platform cannot start or go on, in words for the user.

use std::fmt::Display;
use std::io;

/// The result of anything that asks Linux for something.
pub type Result<T = ()> = std::result::Result<T, Error>;

/// A failure, and what to do about it if that is known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// What went wrong.
    pub cause: String,
    /// What to do about it.
    pub help: Option<String>,
    /// The error number of the system call that failed, if one did.
    pub errno: Option<i32>,
}

impl Error {
    /// One that is not a system call's.
    pub fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), help: None, errno: None }
    }

    /// Adds what to do about it.
    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }
}

/// Names the operation that Linux refused.
pub trait Cannot<T> {
    /// The error says that we cannot do `what`, and why.
    fn or_cannot(self, what: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Cannot<T> for std::result::Result<T, E> {
    fn or_cannot(self, what: impl Display) -> Result<T> {
        self.map_err(|error| {
            let error = error.into();
            Error { errno: error.raw_os_error(), ..Error::new(format!("cannot {what}: {error}")) }
        })
    }
}
