//! Output files. An output replaces only an earlier output of its kind, and only once it is whole.

mod kind;

use std::io::{self, Write};
use std::path::Path;

use lagvisor_base::error::{Error, Result};

pub use self::kind::{Kind, with_checksum};
use crate::system::system;

/// A system's file that is being written. Its errors name it.
pub trait Output: Write + Send {
    /// Gives it its name. If the run was `cut_short`, it replaces no whole file.
    fn finish(self: Box<Self>, cut_short: bool) -> Result<()>;
}

/// A file that is being written.
pub struct OutputFile(Box<dyn Output>);

impl OutputFile {
    /// Starts the file `name`. Call this before a run, so that a wrong name costs no time.
    pub fn create(name: &Path, kind: Kind) -> Result<Self> {
        if name == Path::new("-") {
            return Err(Error::input("cannot write -: standard output is for the report").help("name a file"));
        }
        system().create(name, kind).map(Self)
    }

    /// Writes all of the file `name` in `folder`, which is made if need be.
    pub fn save(folder: &Path, name: &str, kind: Kind, content: &[u8]) -> Result<()> {
        system().create_folder(folder)?;
        let mut file = Self::create(&folder.join(name), kind)?;
        file.write_all(content).map_err(Error::output)?;
        file.finish(false)
    }

    /// See [`Output::finish`].
    pub fn finish(self, cut_short: bool) -> Result<()> {
        self.0.finish(cut_short)
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn write_fmt(&mut self, text: std::fmt::Arguments<'_>) -> io::Result<()> {
        self.0.write_fmt(text)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
