//! Everything that leaves the process: standard output, messages, progress and files.

use std::fmt::Display;
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use lagvisor_base::error::{Error, Result};
use lagvisor_base::terminal::Terminal;
use lagvisor_base::text::printable;
use serde::Serialize;
use tempfile::TempPath;

/// Writes to standard output. If the reader has gone, as `head` does, that is no error.
pub fn write(produce: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    clear_progress();
    let mut out = BufWriter::new(io::stdout().lock());
    match produce(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::failed(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Prints `text` as it is.
pub fn print(text: impl Display) -> Result<()> {
    write(|out| write!(out, "{text}"))
}

/// Prints `value` as JSON.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    write(|out| {
        serde_json::to_writer_pretty(&mut *out, value).map_err(io::Error::from).and_then(|()| writeln!(out))
    })
}

/// Tells the other crates how to show text. A wrapper gives its own name in `LAGVISOR_COMMAND`.
pub fn describe_terminal() {
    let styled = io::stdout().is_terminal() && wants_style();
    Terminal {
        styled,
        wrapper: std::env::var("LAGVISOR_COMMAND").ok(),
        warn: |message| say("warning", message),
    }
    .set();
}

fn wants_style() -> bool {
    let variable = |name| std::env::var_os(name).unwrap_or_default();
    variable("NO_COLOR").is_empty() && variable("TERM") != "dumb"
}

/// Says `message` on standard error, after a `label` such as `note`, `warning` or `error`.
pub fn say(label: &str, message: impl Display) {
    clear_progress();
    let (on, off) =
        if io::stderr().is_terminal() && wants_style() { ("\x1b[1m", "\x1b[0m") } else { ("", "") };
    // If standard error is gone too, nobody is left to tell.
    let _ = writeln!(io::stderr(), "{on}{label}:{off} {}", printable(&message.to_string()));
}

static PROGRESS_SHOWN: AtomicBool = AtomicBool::new(false);

fn clear_progress() {
    if PROGRESS_SHOWN.swap(false, Ordering::Relaxed) {
        let _ = write!(io::stderr(), "\r\x1b[K");
    }
}

/// A bar on standard error, if that is a terminal and the work is slow. Any other output clears it.
pub struct Progress {
    /// When to draw next; `None` for never.
    due: Option<Mutex<Instant>>,
}

impl Progress {
    const INTERVAL: Duration = Duration::from_millis(200);

    pub fn new() -> Self {
        let shown = io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        Self { due: shown.then(|| Mutex::new(Instant::now() + Self::INTERVAL)) }
    }

    /// Shows that `fraction` of the work is done, and a `caption`.
    pub fn show(&self, fraction: f64, caption: impl FnOnce() -> String) {
        const WIDTH: usize = 24;
        let Some(Ok(mut due)) = self.due.as_ref().map(Mutex::try_lock) else { return };
        if *due <= Instant::now() {
            *due = Instant::now() + Self::INTERVAL;
            PROGRESS_SHOWN.store(true, Ordering::Relaxed);
            let done = "=".repeat((fraction.clamp(0.0, 1.0) * WIDTH as f64) as usize);
            let _ = write!(io::stderr(), "\r[{done:WIDTH$}] {}\x1b[K", caption());
        }
    }
}

/// A file that takes its name only when it is whole. Dropped before then, it leaves nothing behind.
pub struct OutputFile {
    writer: BufWriter<File>,
    /// What the user called it.
    name: PathBuf,
    /// Where it grows, and where it goes. A device or a pipe is written in place.
    staged: Option<(TempPath, PathBuf)>,
    /// Once a write has failed, the file has a hole, and is never finished.
    failure: Option<Error>,
}

impl OutputFile {
    /// Starts the file `name`. Do so before a run, so that a wrong name costs no time.
    pub fn create(name: &Path) -> Result<Self> {
        if name == Path::new("-") {
            return Err(Error::input("cannot write -: standard output is for the report").help("name a file"));
        }
        let open = || {
            let existing = fs::metadata(name).ok();
            let is_descriptor =
                ["/dev/stdout", "/dev/stderr", "/dev/fd"].iter().any(|it| name.starts_with(it));
            if is_descriptor || existing.as_ref().is_some_and(|it| !it.is_file()) {
                return Ok((File::options().append(true).open(name)?, None));
            }
            let target = fs::canonicalize(name).or_else(|_| std::path::absolute(name))?;
            let folder = target.parent().filter(|_| !name.as_os_str().as_encoded_bytes().ends_with(b"/"));
            let folder = fs::canonicalize(folder.ok_or(io::ErrorKind::IsADirectory)?)?;
            let permissions = existing.map_or(Permissions::from_mode(0o666), |it| it.permissions());
            let staged =
                tempfile::Builder::new().prefix(".lagvisor-").permissions(permissions).tempfile_in(folder)?;
            let (file, path) = staged.into_parts();
            io::Result::Ok((file, Some((path, target))))
        };
        let (file, staged) =
            open().map_err(|it| Error::input(format!("cannot write {}: {it}", name.display())))?;
        Ok(Self {
            writer: BufWriter::with_capacity(1 << 16, file),
            name: name.to_owned(),
            staged,
            failure: None,
        })
    }

    /// Likewise, unless it would replace one of the files that the command also `uses`.
    pub fn create_beside(name: &Path, uses: &[&Path]) -> Result<Self> {
        let resolve = |path: &Path| fs::canonicalize(path).or_else(|_| std::path::absolute(path)).ok();
        let is_device = fs::metadata(name).is_ok_and(|it| !it.is_file());
        if !is_device && uses.iter().any(|used| resolve(used) == resolve(name)) {
            let cause =
                format!("{} is given for two things, and one would overwrite the other", name.display());
            return Err(Error::input(cause));
        }
        Self::create(name)
    }

    /// Adds to it. A pipe whose reader has gone takes anything.
    fn attempt(&mut self, produce: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>) -> io::Result<()> {
        if self.failure.is_none() {
            let error =
                produce(&mut self.writer).err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe);
            self.failure = error.map(|error| cannot_write(&self.name, &error));
        }
        self.failure.as_ref().map_or(Ok(()), |error| Err(io::Error::other(error.to_string())))
    }

    /// Gives it its name. That of a run that was cut short never replaces a file: it gets `.partial` added.
    pub fn finish(mut self, cut_short: bool) -> Result<()> {
        self.flush().map_err(Error::output)?;
        let Some((staged, mut target)) = self.staged else { return Ok(()) };
        if cut_short && target.exists() {
            target.as_mut_os_string().push(".partial");
            say(
                "note",
                format_args!("{} is unchanged; this run's is {}", self.name.display(), target.display()),
            );
        }
        let done =
            self.writer.get_ref().sync_data().and_then(|()| staged.persist(target).map_err(|it| it.error));
        done.map_err(|error| cannot_write(&self.name, &error))
    }
}

/// Its errors name the file.
impl Write for OutputFile {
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

fn cannot_write(name: &Path, error: &io::Error) -> Error {
    Error::failed(format!("cannot write {}: {error}", name.display()))
}
