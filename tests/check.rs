//! `lagvisor check`: its verdicts, its JSON, and that each miss comes with a scenario that shows it.

use serde_json::Value;

use crate::support::{Scratch, lagvisor, named};

#[test]
fn the_default_policy_passes_and_nothing_is_written() {
    let scratch = Scratch::with("unused", "");
    let text = scratch.lagvisor("check --promises --trials 5").text();
    assert_eq!(text.matches("pass  kept in all 5").count(), 6, "{text}");
    assert!(text.ends_with("Passed 6 of 6.\n") && !scratch.path("misses").exists(), "{text}");
}

#[test]
fn each_broken_promise_has_a_file_that_breaks_it_again() {
    let scratch = Scratch::with("unused", "");
    let output = scratch.lagvisor("check --policy fifo --promises --trials 5 --json");
    let grades: Value = serde_json::from_str(&output.stdout).unwrap();
    assert_eq!((output.status, &grades["pass"], &grades["checks"]), (Some(1), &false.into(), &6.into()));
    for promise in ["bounded lag", "bounded wait"] {
        let file = named(&grades["promises"], promise)["miss"]["file"].as_str().unwrap();
        let violations = |policy| {
            let report =
                scratch.lagvisor(&format!("run {file} --platform sim --policy {policy} --json")).json();
            report["violations"].as_array().unwrap().iter().filter(|it| it["promise"] == promise).count()
        };
        assert!(violations("fifo") > 0 && violations("lagvisor") == 0, "{}", scratch.read(file));
    }
}

#[test]
fn a_missed_case_gives_its_figure_and_its_limit() {
    let scratch = Scratch::with("unused", "");
    let output =
        scratch.lagvisor("check --case nine-on-eight --set sched.rotation=false --out graded --json");
    let grades: Value = serde_json::from_str(&output.stdout).unwrap();
    let spread = named(&grades["cases"][0]["figures"], "last end over first");
    assert!(spread["pass"] == false && spread["value"].as_f64() > spread["at_most"].as_f64(), "{spread}");
    assert_eq!((output.status, &grades["checks"]), (Some(1), &1.into()));
    let written = scratch.read("graded/lagvisor-nine-on-eight.toml");
    assert!(written.starts_with("# It fails with --policy lagvisor --set sched.rotation=false.\n"));
}

#[test]
fn a_miss_is_replaced_until_it_is_edited() {
    let scratch = Scratch::with("unused", "");
    let check = |seed: u32| {
        let output =
            scratch.lagvisor(&format!("check --policy fifo --promises --trials 5 --seed {seed} --json"));
        let grades: Value = serde_json::from_str(&output.stdout).unwrap();
        named(&grades["promises"], "bounded wait")["miss"]["file"].as_str().unwrap().to_owned()
    };
    let file = check(0);
    let first = scratch.read(&file);
    assert!(check(5) == file && scratch.read(&file) != first);
    let edited = format!("{first}# mine\n");
    std::fs::write(scratch.path(&file), &edited).unwrap();
    assert_eq!((check(0), scratch.read(&file)), (file.replace(".toml", "-2.toml"), edited));
}

#[test]
fn what_cannot_be_graded_is_refused() {
    for (options, cause) in [
        ("--policy exampel", "did you mean `example`?"),
        ("--policy baseline", "--baseline"),
        ("--case schbnch", "did you mean `schbench`?"),
        ("--platform kvm", "real clock"),
        ("--set sched.psuh=false", "did you mean `push`?"),
        ("--trials 0", "--trials"),
        ("--cases --trials 5", "--trials"),
        ("--set sched.halt_aware=false", "use vm.*.sched.halt_aware"),
    ] {
        let refusal = lagvisor(&format!("check {options}")).refusal();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_scripts_miss_is_named_by_its_stem_and_shrinks_to_the_same_error() {
    let scratch = Scratch::with(
        "my policy.rhai",
        "fn pick(cpu) {\n if cpu.waiters.len() > 2 { throw \"crowded\"; }\n cpu.waiters[0]\n}",
    );
    let output =
        scratch.shell("lagvisor check --policy \"$PWD/my policy.rhai\" --promises --trials 5 --json");
    let grades: Value = serde_json::from_str(&output.stdout).unwrap();
    assert_eq!(grades["breakdown"]["file"], "misses/my-policy-breakdown.toml");
    let miss = scratch.read("misses/my-policy-breakdown.toml");
    let options = miss.lines().next().unwrap().trim_start_matches("# It fails with ").trim_end_matches('.');
    let again = scratch.shell(&format!("lagvisor run misses/my-policy-breakdown.toml {options}"));
    assert!(again.status == Some(1) && again.stderr.contains("crowded"), "{again:?}");
}
