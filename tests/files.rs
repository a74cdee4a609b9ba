//! An output replaces only an earlier output of its kind, and never an input or another output.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Stdio;

use crate::support::{Scratch, command};

const RUN: &str = "run three-hogs --platform sim --duration 10ms";

fn names(scratch: &Scratch) -> Vec<String> {
    let entries = fs::read_dir(scratch.path("")).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn mode(scratch: &Scratch, name: &str) -> u32 {
    fs::metadata(scratch.path(name)).unwrap().permissions().mode() & 0o777
}

#[test]
fn each_output_replaces_its_own_kind_and_no_other() {
    let options = ["--trace", "--html", "--perfetto", "--pcap"];
    let write = |scratch: &Scratch, option: &str, file: &str| {
        scratch.lagvisor(&format!("run ping-pong --platform sim --duration 1ms {option} {file}"))
    };
    let scratch = Scratch::with("mine.toml", "duration = \"1s\"");
    fs::write(scratch.path("linux.txt"), include_str!("fixtures/traces/ftrace.txt")).unwrap();
    fs::write(scratch.path("trace"), include_str!("fixtures/v1/trace.txt")).unwrap();
    fs::write(scratch.path("html"), "").unwrap();
    options.iter().for_each(|option| _ = write(&scratch, option, &option[2..]).text());
    for option in options {
        for file in names(&scratch) {
            let before = fs::read(scratch.path(&file)).unwrap();
            let output = write(&scratch, option, &file);
            if file == option[2..] {
                output.text();
            } else {
                assert!(output.refusal().contains("exists and is not a"), "{option} {file}");
                assert!(fs::read(scratch.path(&file)).unwrap() == before, "{option} {file}");
            }
        }
    }
}

#[test]
fn one_file_is_refused_for_two_uses_however_it_is_spelt() {
    let scratch = Scratch::with("empty", "");
    scratch.lagvisor(&format!("{RUN} --trace t.txt")).text();
    let trace = scratch.read("t.txt");
    fs::create_dir(scratch.path("sub")).unwrap();
    symlink("new", scratch.path("dangling")).unwrap();
    symlink(".", scratch.path("here")).unwrap();
    fs::hard_link(scratch.path("empty"), scratch.path("twin")).unwrap();
    for line in [
        "report - --html t.txt < t.txt".to_owned(),
        "report /dev/stdin --html t.txt < t.txt".to_owned(),
        "report t.txt >> t.txt".to_owned(),
        "import t.txt >> t.txt".to_owned(),
        format!("{RUN} --trace new --html sub/../new"),
        format!("{RUN} --trace new --html dangling"),
        format!("{RUN} --trace new --perfetto here/new"),
        format!("{RUN} --trace empty --html twin"),
        format!("{RUN} --json --trace empty > twin"),
        format!("{RUN} --trace /dev/stdout > empty"),
    ] {
        let message = scratch.shell(&format!("lagvisor {line}")).refusal();
        assert!(message.contains("are one file"), "{line}: {message}");
        assert!(scratch.read("t.txt") == trace && !scratch.path("new").exists(), "{line}");
    }
    scratch.lagvisor(&format!("{RUN} --trace /dev/null --html /dev/null")).text();
    scratch
        .shell(&format!("lagvisor {RUN} --policy fifo --set sched.slice=1s --trace /dev/stderr 2> log"))
        .text();
    assert!(scratch.read("log").starts_with("# tracer") && scratch.read("log").contains("\nwarning: "));
}

#[test]
fn a_mode_and_a_link_are_kept() {
    let scratch = Scratch::with("shared", "");
    fs::set_permissions(scratch.path("shared"), fs::Permissions::from_mode(0o664)).unwrap();
    symlink("target", scratch.path("link")).unwrap();
    scratch.shell(&format!("umask 027; lagvisor {RUN} --html shared --trace link")).text();
    assert_eq!([mode(&scratch, "shared"), mode(&scratch, "target")], [0o664, 0o640]);
    assert!(scratch.path("link").is_symlink() && scratch.read("target").contains("sched_switch"));
}

#[test]
fn an_output_that_cannot_be_written_is_status_1() {
    let scratch = Scratch::with("file", "");
    symlink("loop", scratch.path("loop")).unwrap();
    for name in ["missing/t.txt", "file/t.txt", "loop", ".", "new/"] {
        let output = scratch.lagvisor(&format!("{RUN} --trace {name}"));
        assert!(output.status == Some(1) && output.stderr.contains("cannot write"), "{output:?}");
    }
}

/// Starts a run that does not end, and returns once its files are open and it has begun to write.
fn endless(scratch: &Scratch) -> std::process::Child {
    let line = "run three-hogs --platform sim --duration 300d --perfetto out --trace /dev/stdout";
    let mut run = command(line);
    let mut child =
        run.current_dir(scratch.path("")).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    child
}

#[test]
fn a_run_that_is_killed_leaves_no_file() {
    let scratch = Scratch::with("other", "");
    let mut child = endless(&scratch);
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(names(&scratch), ["other"]);
}

#[test]
fn a_run_that_is_cut_short_replaces_neither_a_newer_file_nor_a_foreign_partial_one() {
    let scratch = Scratch::with("out.partial", "my notes");
    let mut child = endless(&scratch);
    fs::write(scratch.path("out"), "written meanwhile").unwrap();
    scratch.shell(&format!("kill -INT {}", child.id())).text();
    assert_eq!(child.wait().unwrap().code(), Some(1));
    assert_eq!([scratch.read("out"), scratch.read("out.partial")], ["written meanwhile", "my notes"]);
    assert!(scratch.read("out.2.partial").contains("traceEvents"));
}
