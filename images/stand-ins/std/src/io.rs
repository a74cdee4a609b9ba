//! The part of `std::io` that moves bytes between pieces of memory.

use core::{error, fmt};

use heap::boxed::Box;

crate::absent!(Stdout);

pub type Result<T> = core::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Interrupted,
    InvalidData,
    UnexpectedEof,
    Unsupported,
    WriteZero,
}

#[derive(Debug)]
pub struct Error(ErrorKind, Box<dyn error::Error + Send + Sync>);

impl Error {
    pub fn new(kind: ErrorKind, cause: impl Into<Box<dyn error::Error + Send + Sync>>) -> Self {
        Self(kind, cause.into())
    }

    pub fn last_os_error() -> Self {
        Self::new(ErrorKind::Unsupported, "there is no operating system")
    }

    pub fn kind(&self) -> ErrorKind {
        self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.1.fmt(f)
    }
}

impl error::Error for Error {}

pub trait Read {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize>;

    fn read_exact(&mut self, mut buffer: &mut [u8]) -> Result<()> {
        while !buffer.is_empty() {
            match self.read(buffer)? {
                0 => return Err(Error::new(ErrorKind::UnexpectedEof, "too little to read")),
                count => buffer = &mut buffer[count..],
            }
        }
        Ok(())
    }
}

pub trait Write {
    fn write(&mut self, bytes: &[u8]) -> Result<usize>;

    fn flush(&mut self) -> Result<()>;

    fn write_all(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            match self.write(bytes)? {
                0 => return Err(Error::new(ErrorKind::WriteZero, "too little room to write")),
                count => bytes = &bytes[count..],
            }
        }
        Ok(())
    }
}

pub struct Cursor<T> {
    inner: T,
    position: u64,
}

impl<T> Cursor<T> {
    pub fn get_ref(&self) -> &T {
        &self.inner
    }

    pub fn get_mut(&mut self) -> &mut T {
        &mut self.inner
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn set_position(&mut self, position: u64) {
        self.position = position;
    }
}
