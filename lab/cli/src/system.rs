//! All that the commands ask of the machine that they run on: a Unix process, or a page in a browser.

use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::OnceLock;

use lagvisor_abi::Plan;
use lagvisor_base::error::Result;
use lagvisor_scenario::{Script, Sink, Target};

use crate::files::{Kind, Output};
use crate::scripts;

/// A program implements this once, and gives it to [`start`].
pub trait System: Sync {
    /// The command line, without the program's name.
    fn arguments(&self) -> Vec<String>;
    /// A variable of the environment.
    fn variable(&self, name: &str) -> Option<String>;

    /// Runs `plan` to its end. If it `is_isolated`, a policy that crashes or hangs must end only this run.
    fn launch(&self, target: Target, plan: &Plan, sink: &mut Sink<'_>, is_isolated: bool) -> Result<()>;
    /// Why it cannot run QEMU at all, if it cannot.
    fn why_no_qemu(&self) -> Option<&'static str>;
    /// The platform with the kernel that `--kernel` names.
    fn find_linux(&self, kernel: &str) -> Result<Target>;
    /// Fails if a run could not listen on this port of 127.0.0.1.
    fn check_port(&self, port: u16) -> io::Result<()>;
    /// How many threads can run at once. With one, the commands start none.
    fn cores(&self) -> usize;
    /// Does `work` where a script has the stack that it may need.
    fn on_script_stack(&self, work: Box<dyn FnOnce() -> Result<Script> + Send>) -> Result<Script>;
    /// From now on, a request to stop is noted and does not end the program.
    fn catch_interrupts(&self);
    fn is_interrupted(&self) -> bool;

    /// What is at `path`, if anything is.
    fn find(&self, path: &Path) -> Option<Entry>;
    /// The file at `path`, or standard input for `-`. From now on, no output may be that file.
    fn open(&self, path: &Path) -> Result<Input>;
    /// The first `limit` bytes of a file, which does not become an input by this.
    fn peek(&self, path: &Path, limit: u64) -> io::Result<Vec<u8>>;
    /// Starts an output. It may replace only a file of the same `kind`.
    fn create(&self, path: &Path, kind: Kind) -> Result<Box<dyn Output>>;
    fn create_folder(&self, path: &Path) -> Result<()>;
    /// Writes all of the `files`, each a name and a text, or else none. None of them may exist.
    fn add_files(&self, folder: &Path, files: &[(&str, &str)]) -> Result<()>;

    fn standard_output(&self) -> Box<dyn Write>;
    /// Shows a `message` after a `label` such as `warning`.
    fn say(&self, label: &str, message: &str);
    /// Shows that `fraction` of the work is done, until the next output.
    fn progress(&self, fraction: f64, caption: &dyn Fn() -> String);
}

#[derive(Clone, Copy, PartialEq)]
pub enum Entry {
    File,
    Folder,
}

/// A file that is being read.
pub struct Input {
    pub reader: Box<dyn Read>,
    /// The size of the whole, if that is known.
    pub size: Option<u64>,
}

static SYSTEM: OnceLock<&'static dyn System> = OnceLock::new();

/// Makes the commands use `system`. Call this before any of them.
pub fn start(system: &'static dyn System) {
    _ = SYSTEM.set(system);
    Script::set_loader(scripts::load);
}

pub fn system() -> &'static dyn System {
    *SYSTEM.get().expect("the program has called `start`")
}

/// The [`Launcher`](lagvisor_scenario::Launcher) of most commands.
pub fn launch(target: Target, plan: &Plan, sink: &mut Sink<'_>) -> Result<()> {
    system().launch(target, plan, sink, false)
}

/// The one for policies that nobody has read.
pub fn launch_isolated(target: Target, plan: &Plan, sink: &mut Sink<'_>) -> Result<()> {
    system().launch(target, plan, sink, true)
}

/// Ctrl-C, which asks a run to end and report what it has.
pub mod interrupt {
    pub fn catch() {
        super::system().catch_interrupts();
    }

    pub fn requested() -> bool {
        super::system().is_interrupted()
    }
}
