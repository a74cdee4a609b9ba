//! Real files. An output has no name until it is whole, so the system removes it however the process ends.

mod identity;

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, ErrorKind, Seek, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use lagvisor_base::error::{Error, Result};
use lagvisor_cli::files::{Kind, Output};
use lagvisor_cli::{input, output};
use rustix::fs::{AtFlags, CWD, linkat};

use self::identity::{Access, Identity};

/// The file at `path`, or standard input for `-`. From now on, no output may be that file.
pub fn open(path: &Path) -> Result<File> {
    let (file, role) = match path.to_str() {
        Some("-") => (io::stdin().as_fd().try_clone_to_owned().map(File::from), "standard input".into()),
        _ => (File::open(path), format!("the input {}", path.display())),
    };
    let file = file.map_err(|error| input::cannot_read(path, &error))?;
    if let Some(identity) = Identity::of_open(file.as_fd()) {
        identity.claim(Access::Read, role)?;
    }
    Ok(file)
}

/// Writes all of the `files`, each a name and a text, or else none: half would stand in the way of the next try.
pub fn add_all(folder: &Path, files: &[(&str, &str)]) -> Result<()> {
    let mut made = Vec::new();
    let written = files.iter().try_for_each(|(name, text)| {
        let path = folder.join(name);
        let file = File::create_new(&path).inspect(|_| made.push(path.clone()));
        file.and_then(|mut file| file.write_all(text.as_bytes())).map_err(|error| cannot_write(&path, &error))
    });
    written.inspect_err(|_| made.iter().for_each(|path| _ = fs::remove_file(path)))
}

/// A file that is being written. Its errors name it.
pub struct UnnamedFile {
    writer: BufWriter<File>,
    kind: Kind,
    /// What the user called it.
    name: PathBuf,
    /// Where it goes when it is whole. `None` for a device, a pipe or a descriptor, which is written in place.
    target: Option<PathBuf>,
    /// Once a write has failed, the file has a gap, and is never finished.
    failure: Option<Error>,
}

impl UnnamedFile {
    pub fn create(name: &Path, kind: Kind) -> Result<Self> {
        let failed = |error| cannot_write(name, &error);
        let start = |file, target| {
            let writer = BufWriter::with_capacity(1 << 16, file);
            Self { writer, kind, name: name.to_owned(), target, failure: None }
        };
        if name == Path::new("/dev/stderr") {
            // A copy of the descriptor shares its offset, so that messages overwrite nothing.
            return Ok(start(io::stderr().as_fd().try_clone_to_owned().map_err(failed)?.into(), None));
        }
        let is_descriptor = ["/dev/stdout", "/dev/fd"].iter().any(|it| name.starts_with(it));
        let in_place = is_descriptor || fs::metadata(name).is_ok_and(|file| !file.is_file());
        let path = if in_place { name.to_owned() } else { follow_links(name).map_err(failed)? };
        if let Some(identity) = Identity::of_path(&path) {
            claim(identity, name, kind)?;
            if !kind.may_replace(&path) {
                let (name, kind) = (name.display(), kind.name());
                let cause =
                    format!("{name} exists and is not a {kind} of lagvisor's, so it is not overwritten");
                return Err(Error::input(cause).help(format!("give the {kind} another name")));
            }
        }
        let file = if in_place { File::options().append(true).open(name) } else { start_unnamed(&path) };
        Ok(start(file.map_err(failed)?, (!in_place).then_some(path)))
    }

    /// Does one write. A pipe whose reader has gone takes anything.
    fn attempt(&mut self, write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> io::Result<()> {
        if self.failure.is_none() {
            let error = write(&mut self.writer).err().filter(|error| error.kind() != ErrorKind::BrokenPipe);
            self.failure = error.map(|error| cannot_write(&self.name, &error));
        }
        self.failure.as_ref().map_or(Ok(()), |error| Err(io::Error::other(error.to_string())))
    }
}

impl Output for UnnamedFile {
    /// A file that may not have its name gets `.partial` added.
    fn finish(mut self: Box<Self>, cut_short: bool) -> Result<()> {
        self.flush().map_err(Error::output)?;
        let Some(mut target) = self.target.take() else { return Ok(()) };
        // Another program may have written the file during the run.
        if cut_short && target.exists() || !self.kind.may_replace(&target) {
            target = partial_name(&target, self.kind).ok_or_else(|| {
                Error::failed(format!("cannot write {}: no `.partial` name is free", self.name.display()))
            })?;
            let (name, partial) = (self.name.display(), target.display());
            output::say("note", format_args!("{name} is unchanged; this run's is {partial}"));
        }
        give_name(self.writer.get_ref(), &target).map_err(|error| cannot_write(&self.name, &error))
    }
}

impl Write for UnnamedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.attempt(|out| out.write_all(bytes)).map(|()| bytes.len())
    }

    fn write_fmt(&mut self, text: std::fmt::Arguments<'_>) -> io::Result<()> {
        self.attempt(|out| out.write_fmt(text))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.attempt(Write::flush)
    }
}

fn claim(identity: Identity, name: &Path, kind: Kind) -> Result<()> {
    identity.claim(Access::Write, format!("the {} {}", kind.name(), name.display()))
}

/// The absolute path that a write to `name` would reach, even through a link to a file that does not exist.
fn follow_links(name: &Path) -> io::Result<PathBuf> {
    if name.as_os_str().as_encoded_bytes().ends_with(b"/") {
        return Err(ErrorKind::IsADirectory.into());
    }
    // This reports a loop of links, so the loop below ends.
    if let Err(error) = fs::metadata(name)
        && error.kind() != ErrorKind::NotFound
    {
        return Err(error);
    }
    let mut path = std::path::absolute(name)?;
    while let Ok(destination) = fs::read_link(&path) {
        path = folder_of(&path).join(destination);
    }
    Ok(path)
}

fn folder_of(absolute: &Path) -> &Path {
    absolute.parent().unwrap_or(absolute)
}

/// The first of `NAME.partial`, `NAME.2.partial` and so on that may be written.
fn partial_name(target: &Path, kind: Kind) -> Option<PathBuf> {
    let numbered = (2..100).map(|number| target.with_added_extension(number.to_string()));
    let names = [target.to_owned()].into_iter().chain(numbered);
    names.filter_map(|name| follow_links(&name.with_added_extension("partial")).ok()).find(|path| {
        Identity::of_path(path).is_some_and(|file| kind.may_replace(path) && claim(file, path, kind).is_ok())
    })
}

/// A file without a name, in the folder of `target`.
fn start_unnamed(target: &Path) -> io::Result<File> {
    if target.exists() {
        // A rename would replace a read-only file too.
        File::options().write(true).open(target)?;
    }
    tempfile::tempfile_in(folder_of(target))
}

/// Puts the unnamed `file` at `target` in one step, with the mode and owner of the file that was there.
fn give_name(mut file: &File, target: &Path) -> io::Result<()> {
    file.sync_data()?;
    let descriptor = format!("/proc/self/fd/{}", file.as_raw_fd());
    let link = |path: &Path| Ok(linkat(CWD, &descriptor, CWD, path, AtFlags::SYMLINK_FOLLOW)?);
    let mut builder = tempfile::Builder::new();
    builder.prefix(".lagvisor-").permissions(Permissions::from_mode(0o666));
    let staged = match builder.make_in(folder_of(target), link) {
        Ok(linked) => linked.into_temp_path(),
        // Only Linux can link an unnamed file, and not on every file system.
        Err(_) => {
            let mut copy = builder.tempfile_in(folder_of(target))?;
            file.rewind()?;
            io::copy(&mut file, copy.as_file_mut())?;
            copy.as_file().sync_data()?;
            copy.into_temp_path()
        }
    };
    if let Ok(old) = fs::metadata(target) {
        let new = File::open(&staged)?;
        // Any user may keep the group, if it is one of theirs, but only root may keep another owner.
        _ = fchown(&new, None, Some(old.gid())).and(fchown(&new, Some(old.uid()), None));
        new.set_permissions(old.permissions())?;
    }
    Ok(staged.persist(target)?)
}

pub fn cannot_write(name: &Path, error: &io::Error) -> Error {
    Error::failed(format!("cannot write {}: {error}", name.display()))
}
