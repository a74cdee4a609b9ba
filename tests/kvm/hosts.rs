//! A host that fails, has reached a limit or is shared: the host is named, and never a guest.

use std::fs;
use std::process::Command;

use super::{Background, is_root};
use crate::support::{self, Output, Scratch, skip};

fn scenario(vms: u32) -> String {
    let thread = "thread = [{ name = 't', steps = ['run 1ms', 'sleep 9ms'] }]";
    format!("host.topology = 1\n[[vm]]\nname = 'a'\ncount = {vms}\n{thread}")
}

const RUN: &str = "run s.toml --platform kvm --duration 100ms";

#[track_caller]
fn assert_host_error(output: &Output, words: &[&str]) {
    assert_eq!((output.status, &*output.stdout), (Some(1), ""), "{}", output.stderr);
    assert!(words.iter().all(|word| output.stderr.contains(word)), "{}", output.stderr);
    assert!(!output.stderr.contains("was stopped"), "{}", output.stderr);
}

#[test]
fn a_failure_of_kvm_is_told_with_its_code() {
    let scratch = Scratch::with("s.toml", scenario(1));
    let cases = [
        ("fail-entry", ["KVM_EXIT_FAIL_ENTRY", "0x80000021"]),
        ("internal-error", ["KVM_EXIT_INTERNAL_ERROR", "suberror 0x3"]),
        ("no-threads", ["ulimit -u", "pids.max"]),
        ("unstable-tsc", ["counter is unstable", "tsc=unstable"]),
    ];
    for (host, words) in cases {
        let mut run = support::command(RUN);
        support::on_mock_host(&mut run, host).current_dir(scratch.path(""));
        assert_host_error(&support::output(&mut run), &words);
    }
}

#[test]
fn the_limit_on_files_is_named_wherever_it_is_reached() {
    let scratch = Scratch::with("s.toml", scenario(12));
    for files in 6..=24 {
        assert_host_error(&scratch.limited(&format!("-n {files}"), RUN), &["ulimit -n"]);
    }
}

#[test]
fn the_limit_on_threads_is_named() {
    let (scratch, lagvisor) = (Scratch::with("s.toml", scenario(12)), support::command(RUN));
    let mut run = Command::new("setpriv");
    if is_root() {
        // Root has no such limit. Another user still has to reach the binary and /dev/kvm.
        run.args(["--reuid=65534", "--inh-caps=+dac_override", "--ambient-caps=+dac_override"]);
    }
    run.args(["prlimit", "--nproc=8"]).arg(lagvisor.get_program()).args(lagvisor.get_args());
    match support::output(run.current_dir(scratch.path(""))) {
        Output { status: Some(0), .. } => skip("this KVM does not count a thread for each VM"),
        output => assert_host_error(&output, &["ulimit -u", "pids.max"]),
    }
}

/// The other tests' runs are in another network namespace, so their reservations do not show here.
#[test]
fn two_runs_at_once_take_different_cpus() {
    super::in_namespaces(|| {
        let mut runs = [(); 2].map(|()| Background::start(&scenario(1), ""));
        let [first, second] = runs.each_mut().map(|run| {
            let threads = format!("/proc/{}/task", run.child.id());
            run.until(|| {
                let status =
                    |thread: std::io::Result<fs::DirEntry>| fs::read_to_string(thread?.path().join("status"));
                // A thread confines itself after it has bound itself.
                let mut statuses = fs::read_dir(&threads).ok()?.flat_map(status);
                let status =
                    statuses.find(|it| it.contains("Name:\tcpu0\n") && it.contains("Seccomp:\t2"))?;
                let cpus = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"))?;
                cpus.trim().parse::<u32>().ok()
            })
        });
        assert_ne!(first, second);
    });
}
