//! The completions and the manual pages follow the command line.

use std::process::Command;

use crate::support::{Scratch, lagvisor, output};

#[test]
fn bash_completes_an_option_and_its_value() {
    let scratch = Scratch::with("completions", lagvisor("completions bash").text());
    let script = "source completions; COMP_WORDS=(lagvisor run --platform k); COMP_CWORD=3; \
                  _lagvisor lagvisor k --platform; echo ${COMPREPLY[*]}";
    assert_eq!(
        output(Command::new("bash").args(["-c", script]).current_dir(scratch.path(""))).text(),
        "kvm\n"
    );
}

#[test]
fn there_is_a_manual_page_for_each_command() {
    let scratch = Scratch::with("file", "");
    scratch.lagvisor("man man/man1").text();
    assert!(scratch.read("man/man1/lagvisor.1").contains("lagvisor\\-doctor(1)"));
    assert!(scratch.read("man/man1/lagvisor-run.1").contains("\\-\\-platform"));
    scratch.lagvisor("man man/man1").text();
    let output = scratch.lagvisor("man file");
    assert!(output.status == Some(1) && output.stderr.contains("cannot write file"), "{output:?}");
    std::fs::write(scratch.path("man/man1/lagvisor.1"), "my notes").unwrap();
    assert!(scratch.lagvisor("man man/man1").refusal().contains("not a manual page"));
}
