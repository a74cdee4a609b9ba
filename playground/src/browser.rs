//! The commands' system in a browser: one thread, the simulator alone, and the page's files.

use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;

use lagvisor_abi::{Plan, Window};
use lagvisor_base::error::{self, Error, Result};
use lagvisor_base::text::shell_word;
use lagvisor_base::units::time;
use lagvisor_cli::files::{Kind, Output};
use lagvisor_cli::input;
use lagvisor_cli::system::{Entry, Input, System};
use lagvisor_scenario::{Script, Sink, Target, limits};
use lagvisor_sim::Progress;
use serde_json::json;

use crate::page::{self, Found};

/// The most memory that a run may be expected to take. The program has twice this, for its timeline and its outputs.
const RUN_MIB: usize = 512;
/// The most that one output file may hold.
const OUTPUT_MIB: usize = 128;
/// The records that the simulator makes before the analysis takes them.
const BATCH: usize = 2048;
/// The file in which the page gives the command line, as JSON.
const ARGUMENTS: &str = "/arguments";

pub struct Browser;

impl Browser {
    /// The error for what only the installed program can do.
    fn refuse(&self, cause: String) -> Error {
        let words: Vec<_> = self.arguments().iter().map(|word| shell_word(word).into_owned()).collect();
        let help = format!("install lagvisor, and run: lagvisor {}", words.join(" "));
        Error::failed(cause).help(help).of_kind(error::Kind::System)
    }
}

impl System for Browser {
    fn arguments(&self) -> Vec<String> {
        let json = self.peek(Path::new(ARGUMENTS), u64::MAX).expect("the page gives arguments");
        serde_json::from_slice(&json).expect("they are a list of words")
    }

    fn variable(&self, _: &str) -> Option<String> {
        None
    }

    /// A script is the only policy of a user's here, and its own limits stop it. So no run needs isolating.
    fn launch(&self, target: Target, plan: &Plan, sink: &mut Sink<'_>, _: bool) -> Result<()> {
        if target != Target::Sim {
            return Err(self.refuse(format!("a browser has only the simulator, and cannot run on {target}")));
        }
        let mib = limits::memory(plan) >> 20;
        if mib > RUN_MIB {
            let cause =
                format!("this run is too large for a browser: it needs about {mib} MiB, of {RUN_MIB}");
            return Err(self.refuse(cause));
        }
        let windows: Vec<_> = plan.vms.iter().map(|vm| Window::allocate(vm.guest.layout())).collect();
        let progress = Progress::default();
        lagvisor_sim::run(plan, &windows, &progress, BATCH, &mut |batch| {
            let (now, duration) = (progress.now(), plan.duration);
            let caption = format!("{} of at most {}", time(now), time(duration));
            let fraction = now.0 as f64 / duration.0 as f64;
            page::send(&json!({ "kind": "simulated", "fraction": fraction }), caption.as_bytes());
            batch.deliver(&mut *sink)
        });
        Ok(())
    }

    fn why_no_qemu(&self) -> Option<&'static str> {
        Some("the playground has no QEMU")
    }

    fn find_linux(&self, _: &str) -> Result<Target> {
        Err(Error::input("the playground cannot boot Linux").help("run this with the `lagvisor` command"))
    }

    fn check_port(&self, _: u16) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn cores(&self) -> usize {
        1
    }

    /// There is only one stack. A script that overflows it ends the program, and the page says so.
    fn on_script_stack(&self, work: Box<dyn FnOnce() -> Result<Script> + Send>) -> Result<Script> {
        work()
    }

    /// The page stops a command by ending its worker.
    fn catch_interrupts(&self) {}

    fn is_interrupted(&self) -> bool {
        false
    }

    fn find(&self, path: &Path) -> Option<Entry> {
        page::find(&path.to_string_lossy()).map(|found| match found {
            Found::File { .. } => Entry::File,
            Found::Folder => Entry::Folder,
        })
    }

    fn open(&self, path: &Path) -> Result<Input> {
        let file = InputFile::open(path).map_err(|error| input::cannot_read(path, &error))?;
        Ok(Input { size: Some(file.size), reader: Box::new(file) })
    }

    fn peek(&self, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
        let mut start = Vec::new();
        InputFile::open(path)?.take(limit).read_to_end(&mut start)?;
        Ok(start)
    }

    /// The page keeps what commands write apart from what the user has written, so nothing can be lost.
    fn create(&self, path: &Path, kind: Kind) -> Result<Box<dyn Output>> {
        if let Kind::Plot = kind {
            // On this target, plotters measures text in a document, and a worker has none.
            return Err(self.refuse("the playground cannot draw a plot".into()));
        }
        Ok(Box::new(OutputFile { path: path.to_string_lossy().into_owned(), kind, bytes: Vec::new() }))
    }

    /// A folder is only a part of its files' names.
    fn create_folder(&self, _: &Path) -> Result<()> {
        Ok(())
    }

    fn add_files(&self, folder: &Path, files: &[(&str, &str)]) -> Result<()> {
        for (name, text) in files {
            page::send(&json!({ "kind": "file", "path": folder.join(name), "of": "text" }), text.as_bytes());
        }
        Ok(())
    }

    fn standard_output(&self) -> Box<dyn Write> {
        Box::new(StandardOutput)
    }

    fn say(&self, label: &str, message: &str) {
        page::send(&json!({ "kind": "message", "label": label }), message.as_bytes());
    }

    fn progress(&self, fraction: f64, caption: &dyn Fn() -> String) {
        page::send(&json!({ "kind": "progress", "fraction": fraction }), caption().as_bytes());
    }
}

struct InputFile {
    path: String,
    size: u64,
    offset: u64,
}

impl InputFile {
    fn open(path: &Path) -> io::Result<Self> {
        let path = path.to_string_lossy().into_owned();
        match page::find(&path) {
            Some(Found::File { size }) => Ok(Self { path, size, offset: 0 }),
            Some(Found::Folder) => Err(ErrorKind::IsADirectory.into()),
            None => Err(io::Error::new(ErrorKind::NotFound, "the playground has no such file")),
        }
    }
}

impl Read for InputFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = page::read(&self.path, self.offset, buffer)
            .ok_or_else(|| io::Error::other("it has changed since it was chosen"))?;
        self.offset += count as u64;
        Ok(count)
    }
}

struct OutputFile {
    path: String,
    kind: Kind,
    bytes: Vec<u8>,
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes.len() + bytes.len() > OUTPUT_MIB << 20 {
            let cause = format!("{} is too large for a browser: it is over {OUTPUT_MIB} MiB", self.path);
            return Err(io::Error::other(Browser.refuse(cause).to_string()));
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Output for OutputFile {
    fn finish(self: Box<Self>, _: bool) -> Result<()> {
        let of = match self.kind {
            Kind::Page => "page",
            Kind::Miss => "text",
            _ => "data",
        };
        page::send(&json!({ "kind": "file", "path": self.path, "of": of }), &self.bytes);
        Ok(())
    }
}

struct StandardOutput;

impl Write for StandardOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        page::send(&json!({ "kind": "output" }), bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
