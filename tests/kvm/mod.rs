//! The KVM platform. None of these is skipped for want of `/dev/kvm`: `cargo xtask test` then runs every test
//! whose path has `kvm::` in Linux under QEMU. So they allow for a machine that is very slow.

#![cfg(all(feature = "images", target_os = "linux", target_arch = "x86_64"))]

mod hosts;
mod refusals;
mod runs;
mod serve;
mod tap;

use std::env;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::{self, Output, Scratch};

const PATIENCE: Duration = Duration::from_secs(120);

/// `lagvisor LINE` in the folder of `scratch`, with no capability even if we are root.
fn unprivileged(scratch: &Scratch, line: &str) -> Command {
    let (mut command, lagvisor) = (Command::new("setpriv"), support::command(line));
    if is_root() {
        command.args(["--bounding-set=-all", "--inh-caps=-all"]);
    }
    command.arg(lagvisor.get_program()).args(lagvisor.get_args());
    command.current_dir(scratch.path("")).stdin(Stdio::null());
    command
}

fn is_root() -> bool {
    shell("id -u").trim() == "0"
}

/// What a script prints. It must succeed.
#[track_caller]
fn shell(script: &str) -> String {
    let path = format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default());
    support::output(Command::new("bash").args(["-ec", script]).env("PATH", path)).text()
}

/// Does `test` in a copy of the calling test that has a network and mounts of its own, and is root there.
fn in_namespaces(test: impl FnOnce()) {
    const INSIDE: &str = "LAGVISOR_TEST_IN_NAMESPACES";
    if env::var_os(INSIDE).is_some() {
        return test();
    }
    let mut copy = Command::new("unshare");
    copy.args(["--net", "--mount"]).args((!is_root()).then_some("--map-root-user")).env(INSIDE, "1");
    copy.arg(env::current_exe().unwrap()).args(["--exact", std::thread::current().name().unwrap()]);
    let Output { stdout, stderr, .. } = support::output(&mut copy);
    assert!(stdout.contains("ok. 1 passed"), "{stdout}{stderr}");
}

/// Waits until `look` finds something.
#[track_caller]
fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A run on KVM that goes on beside the test, and ends with it at the latest.
struct Background {
    child: Child,
    scratch: Scratch,
}

impl Background {
    fn start(scenario: &str, options: &str) -> Self {
        let scratch = Scratch::with("s.toml", scenario);
        let line = format!("run s.toml --platform kvm --json --duration {}s {options}", PATIENCE.as_secs());
        let [stdout, stderr] = ["out", "err"].map(|name| std::fs::File::create(scratch.path(name)).unwrap());
        Self { child: unprivileged(&scratch, &line).stdout(stdout).stderr(stderr).spawn().unwrap(), scratch }
    }

    /// Waits until `look` finds something, while the run lasts.
    #[track_caller]
    fn until<T>(&mut self, mut look: impl FnMut() -> Option<T>) -> T {
        eventually(|| {
            assert_eq!(self.child.try_wait().unwrap(), None, "{}", self.scratch.read("err"));
            look()
        })
    }

    /// Waits for the run's end.
    fn finish(mut self) -> Output {
        let status = self.child.wait().unwrap().code();
        Output { status, stdout: self.scratch.read("out"), stderr: self.scratch.read("err") }
    }

    /// Presses Ctrl-C, and returns the report and the warnings.
    fn interrupt(self) -> (Value, String) {
        shell(&format!("kill -INT {}", self.child.id()));
        let Output { status, stdout, stderr } = self.finish();
        assert_eq!(status, Some(1), "{stderr}");
        (serde_json::from_str(&stdout).expect(&stderr), stderr)
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
