//! `lagvisor serve`, with our own driver as the front end. QEMU and Linux judge it in `cargo xtask test linux-guests`.

#![cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]

mod command;
#[allow(unsafe_code)]
pub mod front_end;
mod hostile;
mod rings;
mod switching;

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use lagvisor_virtio_wire::Features;
use serde_json::Value;

use self::front_end::{FrontEnd, frame};
use crate::support::{self, Scratch};

const PATIENCE: Duration = Duration::from_secs(60);
/// What Linux takes, on each format of ring.
const USUAL: [Features; 2] = {
    let split = Features::all().difference(Features::RING_PACKED).difference(Features::MQ);
    [split, split.union(Features::RING_PACKED)]
};

/// Waits until `is_true`.
#[track_caller]
fn eventually(mut is_true: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_true() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// A back end with the ports `a`, `b` and `c`, which ends with the test at the latest.
pub struct Server {
    child: Child,
    command: Command,
    scratch: Scratch,
}

impl Server {
    fn start() -> Self {
        Self::with("", "")
    }

    /// With this scenario, and further options.
    pub fn with(scenario: &str, options: &str) -> Self {
        let scratch = Scratch::with("s.toml", scenario);
        let line = format!("serve --socket a.sock b.sock c.sock s.toml --json --duration 600s {options}");
        let mut command = support::command(&line);
        let child = Self::spawn(command.current_dir(scratch.path("")), &scratch);
        Self { child, command, scratch }
    }

    fn spawn(command: &mut Command, scratch: &Scratch) -> Child {
        let [out, err] = ["out", "err"].map(|name| File::create(scratch.path(name)).unwrap());
        let mut child = command.stdout(out).stderr(err).spawn().unwrap();
        eventually(|| {
            assert_eq!(child.try_wait().unwrap(), None, "{}", scratch.read("err"));
            scratch.read("err").matches("listening").count() == 3
        });
        child
    }

    fn crash(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }

    fn restart(&mut self) {
        self.child = Self::spawn(&mut self.command, &self.scratch);
    }

    pub fn socket(&self, port: char) -> PathBuf {
        self.scratch.path(&format!("{port}.sock"))
    }

    /// A front end at `port`, with its rings running.
    pub fn attach(&self, port: char, features: Features) -> FrontEnd {
        let mut front_end = FrontEnd::new(features, 1, 64);
        front_end.connect(&self.socket(port));
        front_end.start();
        front_end
    }

    /// Front ends at `a` and `b`, whose addresses the switch has learnt.
    fn pair(&self, features: Features) -> [FrontEnd; 2] {
        let [mut a, mut b] = ['a', 'b'].map(|port| self.attach(port, features));
        exchange(&mut a, &mut b, 0..1);
        [a, b]
    }

    /// Waits until it has said `text` so many `times`.
    #[track_caller]
    fn says(&self, text: &str, times: usize) {
        let start = Instant::now();
        eventually(|| {
            let said = self.scratch.read("err");
            assert!(start.elapsed() < PATIENCE / 2, "it has not said {text:?}:\n{said}");
            said.matches(text).count() >= times
        });
    }

    /// Presses Ctrl-C, and returns the report.
    pub fn stop(&mut self) -> Value {
        self.scratch.shell(&format!("kill -INT {}", self.child.id())).text();
        assert_eq!(self.child.wait().unwrap().code(), Some(0), "{}", self.scratch.read("err"));
        serde_json::from_str(&self.scratch.read("out")).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// Sends a frame of 100 bytes each way, for each of `numbers`.
#[track_caller]
fn exchange(a: &mut FrontEnd, b: &mut FrontEnd, numbers: std::ops::Range<u32>) {
    for number in numbers {
        a.send(&frame('a', 'b', number, 100));
        assert_eq!(b.receive(), frame('a', 'b', number, 100));
        b.send(&frame('b', 'a', number, 100));
        assert_eq!(a.receive(), frame('b', 'a', number, 100));
    }
}
