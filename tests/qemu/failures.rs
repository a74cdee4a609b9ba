//! When the hypervisor or QEMU fails, or the user gives up: a clear message, and nothing left behind.

use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use crate::support::{self, Output, Scratch};

on_both!(a_panic_of_the_hypervisor_is_told, ctrl_c_reports_what_there_is, a_pause_is_left_out);

/// A run that would never end, with a script of the test's own in place of QEMU.
struct Rig {
    scratch: Scratch,
    child: Child,
}

impl Rig {
    /// In `script`, `$QEMU` is the real one.
    fn start(arch: &str, script: &str, options: &str) -> Self {
        // It must fill the trace's buffers soon, which timers would not on a busy machine.
        let scenario = "duration = '1000s'\nhost.topology = '2'\n\
                        thread = [{ name = 'a', count = 4, steps = ['run 1us', 'yield'] }]";
        let (scratch, program) = (Scratch::with("s.toml", scenario), format!("qemu-system-{arch}"));
        let path = env::var_os("PATH").unwrap();
        let real = env::split_paths(&path).map(|folder| folder.join(&program)).find(|file| file.exists());
        fs::write(scratch.path(&program), format!("#!/bin/sh\necho $$ > pid\n{script}\n")).unwrap();
        fs::set_permissions(scratch.path(&program), PermissionsExt::from_mode(0o755)).unwrap();
        fs::create_dir(scratch.path("tmp")).unwrap();

        let child = support::command(&format!("run s.toml --arch {arch} {options}"))
            .current_dir(scratch.path(""))
            .env(
                "PATH",
                env::join_paths([scratch.path("")].into_iter().chain(env::split_paths(&path))).unwrap(),
            )
            .env("QEMU", real.expect("QEMU is installed"))
            .env("TMPDIR", scratch.path("tmp"))
            .stdout(fs::File::create(scratch.path("stdout")).unwrap())
            .stderr(fs::File::create(scratch.path("stderr")).unwrap())
            .spawn();
        Self { scratch, child: child.unwrap() }
    }

    /// The real QEMU, once the hypervisor is running in it.
    fn running(arch: &str, clock: &str) -> Self {
        let rig =
            Self::start(arch, r#"exec "$QEMU" "$@""#, &format!("--clock {clock} --json --trace /dev/stderr"));
        eventually("the run starts", || rig.scratch.read("stderr").contains("sched_switch"));
        rig
    }

    fn qemu(&self) -> String {
        self.scratch.read("pid").trim().to_owned()
    }

    /// Waits for lagvisor, and checks that it has left no process and no file.
    fn end(mut self) -> Output {
        eventually("lagvisor ends", || self.child.try_wait().unwrap().is_some());
        // An orphan stays a zombie where nothing reaps it.
        eventually("QEMU ends", || matches!(state(&self.qemu()), None | Some(b'Z')));
        assert_eq!(fs::read_dir(self.scratch.path("tmp")).unwrap().count(), 0);
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| self.scratch.read(name));
        Output { status: self.child.wait().unwrap().code(), stdout, stderr }
    }

    /// The run must fail with all of `words` in its message.
    #[track_caller]
    fn fails(self, words: &[&str]) -> Output {
        let output = self.end();
        let message = output.stderr.rfind("error").map_or("", |start| &output.stderr[start..]);
        assert!(words.iter().all(|word| message.contains(word)), "{message}");
        assert_eq!(output.status, Some(1));
        output
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[track_caller]
fn eventually(what: &str, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// The letter by which `ps` gives the state of a process.
fn state(process: &str) -> Option<u8> {
    let printed = Command::new("ps").args(["-o", "stat=", "-p", process]).output().unwrap().stdout;
    printed.trim_ascii().first().copied()
}

fn signal(name: &str, process: &str) {
    let kill =
        Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, name, process]).stdin(Stdio::null()).status();
    assert!(kill.unwrap().success());
}

fn a_panic_of_the_hypervisor_is_told(arch: &str) {
    Rig::start(arch, r#"exec "$QEMU" "$@" -smp 1,cores=1"#, "--clock real")
        .fails(&["the hypervisor panicked", "the plan has 2 CPUs, but the machine has 1"]);
}

fn ctrl_c_reports_what_there_is(arch: &str) {
    for clock in ["real", "virtual"] {
        let rig = Rig::running(arch, clock);
        signal("INT", &rig.child.id().to_string());
        let report: serde_json::Value = serde_json::from_str(&rig.fails(&["interrupted"]).stdout).unwrap();
        assert!(support::number(&report["tasks"][0]["switches"]) > 0.0);
    }
}

/// Ctrl-Z stops both processes. QEMU alone is stopped as a laptop's suspend would stop it: with no warning.
fn a_pause_is_left_out(arch: &str) {
    let rig = Rig::running(arch, "real");
    let (lagvisor, qemu) = (rig.child.id().to_string(), rig.qemu());
    for (stop, process) in [("TSTP", &lagvisor), ("STOP", &qemu)] {
        signal(stop, process);
        eventually("both stop", || [process, &qemu].iter().all(|it| state(it) == Some(b'T')));
        thread::sleep(Duration::from_secs(1));
        signal("CONT", process);
        let written = rig.scratch.read("stderr").len();
        eventually("both resume", || {
            state(&qemu) != Some(b'T') && rig.scratch.read("stderr").len() > written
        });
    }
    signal("INT", &lagvisor);
    let report: serde_json::Value = serde_json::from_str(&rig.fails(&["interrupted"]).stdout).unwrap();
    let [paused, late] = ["paused_ns", "late_ns"].map(|key| support::number(&report[key]));
    assert!(paused > 1.9e9 && late < 0.9e9, "paused for {paused} ns, and {late} ns late");
}

#[test]
fn a_missing_qemu_is_named() {
    let empty = Scratch::with("nothing", "");
    let output = support::output(support::command("run three-hogs --arch s390x").env("PATH", empty.path("")));
    assert_eq!((output.status, output.stdout.as_str()), (Some(1), ""));
    assert!(output.stderr.contains("qemu-system-s390x is not installed"), "{}", output.stderr);
}

#[test]
fn a_qemu_that_refuses_is_quoted() {
    Rig::start("x86_64", r#"exec "$QEMU" "$@" -nonsense"#, "")
        .fails(&["ended before the run did", "-nonsense"]);
}

#[test]
fn a_hung_qemu_is_stopped() {
    let (before, during) = (Rig::start("s390x", "exec sleep 200", ""), Rig::running("x86_64", "real"));
    signal("STOP", &during.qemu());
    before.fails(&["qemu-system-s390x hung before the hypervisor started"]);
    during.fails(&["qemu-system-x86_64 hung during the run"]);
}

#[test]
fn a_killed_qemu_is_noticed() {
    let rig = Rig::running("x86_64", "real");
    signal("KILL", &rig.qemu());
    assert!(rig.fails(&["ended before the run did", "SIGKILL"]).stdout.contains(r#""ending": "failed""#));
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux ends a child with its parent")]
fn qemu_dies_with_lagvisor() {
    let mut rig = Rig::running("s390x", "real");
    rig.child.kill().unwrap();
    assert_eq!(rig.end().status, None);
}
