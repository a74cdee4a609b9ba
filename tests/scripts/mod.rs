//! Policies that are Rhai scripts: where they run, and what the outputs show of them.

mod errors;
mod hooks;

use serde_json::Value;

use crate::support::{Scratch, named, number};

const DECAY: &str = include_str!("../../policies/decay.rhai");

/// Three threads take turns on one CPU, and nothing else takes time.
const HOGS: &str = r#"
    duration = "90ms"
    costs = { switch = "0us", kick = "0us", step = "0us", cold_core = "0us", cold_cache = "0us" }
    thread = [{ name = "hog", count = 3, steps = ["run forever"] }]
"#;

/// Hogs, sleepers, a real-time thread and a VM, on three CPUs.
const MIXED: &str = r#"
    duration = "400ms"
    host.topology = 3
    thread = [
        { name = "hog", count = 3, steps = ["run forever"] },
        { name = "ping", count = 2, steps = ["run 100us..2ms", "post s", "sleep 1ms..8ms"] },
        { name = "pong", steps = ["wait s", "run 500us", "yield"] },
        { name = "rt", class = "fifo", priority = 1, steps = ["run 200us", "sleep 9ms"] },
    ]
    vm = [{ name = "v", vcpus = 2, thread = [{ name = "t", count = 5, steps = ["run 1ms..6ms", "sleep 0us..9ms"] }] }]
"#;

/// A folder with `s.toml` and `p.rhai`.
fn folder(scenario: &str, script: &str) -> Scratch {
    let scratch = Scratch::with("s.toml", scenario);
    std::fs::write(scratch.path("p.rhai"), script).unwrap();
    scratch
}

/// The report of a run, and the lines that the script has printed.
#[track_caller]
fn run(scenario: &str, script: &str) -> (Value, Vec<String>) {
    let output = folder(scenario, script).lagvisor("run s.toml --policy p.rhai --json");
    let lines =
        output.stderr.lines().filter(|line| !line.starts_with("warning: ")).map(String::from).collect();
    (output.json(), lines)
}

/// For how many milliseconds each of `tasks` has run.
fn run_ms<const N: usize>(report: &Value, tasks: [&str; N]) -> [f64; N] {
    tasks.map(|task| (number(&named(&report["tasks"], task)["run_ns"]) / 1e6).round())
}

/// The events of the trace of `policy`.
fn events(scratch: &Scratch, policy: &str) -> Vec<String> {
    scratch.lagvisor(&format!("run s.toml --platform sim --policy {policy} --trace t.txt")).text();
    scratch.read("t.txt").lines().filter(|line| !line.starts_with('#')).map(String::from).collect()
}

#[track_caller]
fn assert_same(ours: &[String], theirs: &[String]) {
    assert_eq!(ours.iter().zip(theirs).find(|(ours, theirs)| ours != theirs), None);
    assert_eq!(ours.len(), theirs.len());
}

#[test]
fn one_policy_in_both_languages_makes_the_same_decisions() {
    let scratch = folder(MIXED, DECAY);
    let script = events(&scratch, "p.rhai");
    assert_same(&script, &events(&scratch, "decay"));
    for seen in ["reason=Timer", "reason=Preempted", "sched_migrate_task", "lagvisor_value: guest=v"] {
        assert!(script.iter().any(|line| line.contains(seen)), "{seen}");
    }
}

#[test]
fn whatever_a_script_leaves_out_is_lagvisors() {
    let scratch = folder(MIXED, "fn select_cpu() {}");
    assert_same(&events(&scratch, "p.rhai"), &events(&scratch, "lagvisor"));
}

#[test]
fn a_script_runs_in_the_simulator_alone() {
    let scratch = folder(HOGS, DECAY);
    assert_eq!(scratch.lagvisor("run s.toml --policy p.rhai --json").json()["platform"], "sim");
    for platform in ["--arch s390x", "--platform kvm"] {
        let refusal = scratch.lagvisor(&format!("run s.toml --policy p.rhai {platform}")).refusal();
        assert!(refusal.contains("p.rhai is a script, and a script runs only in the simulator"), "{refusal}");
    }
}

#[test]
fn a_script_is_taken_wherever_a_policy_is() {
    let scratch = folder(MIXED, DECAY);
    let report = scratch.lagvisor("run s.toml --guest-policy p.rhai --json").json();
    assert_eq!([&report["sched"]["policy"], &report["vms"][0]["sched"]["policy"]], ["lagvisor", "p.rhai"]);

    let compared = scratch.lagvisor("compare s.toml --policy p.rhai --policy decay --seeds 2 --json").json();
    let [script, rust] = [0, 1].map(|column| &compared["policies"][column]["report"]["tasks"]);
    assert!(script.is_array() && script == rust);
    let swept = scratch.lagvisor("sweep s.toml --vary policy=p.rhai,cfs --csv").text();
    assert!(swept.lines().nth(1).unwrap().starts_with("p.rhai,"), "{swept}");

    // A scenario's path starts from its own folder.
    let moved =
        scratch.shell("mkdir d; mv p.rhai d; (echo 'sched.policy = \"p.rhai\"'; cat s.toml) > d/s.toml");
    assert_eq!(moved.text(), "");
    assert_eq!(scratch.lagvisor("run d/s.toml --json").json()["sched"]["policy"], "d/p.rhai");
}

#[test]
fn a_scripts_settings_hold_unless_the_scenario_has_its_own() {
    let scratch = folder(HOGS, "const SCHED = #{ slice: ms(15) };");
    let longest_wait = |options: &str| {
        let report = scratch.lagvisor(&format!("run s.toml --policy p.rhai --json {options}")).json();
        report["tasks"][2]["wait_ns"]["max"].clone()
    };
    assert_eq!([longest_wait(""), longest_wait("--set sched.slice=1ms")], [30_000_000, 2_000_000]);
}

#[test]
fn values_show_in_explain_and_the_page_and_a_trace_needs_no_script() {
    let scratch =
        folder(HOGS, "fn added(t) { t.level = 70; } fn ran(t) { t.level += 1; } fn order(t) { t.level }");
    let text = scratch.lagvisor("explain s.toml --policy p.rhai --from 3ms --limit 1").text();
    let last_words = |start: &str| {
        let line = text.lines().find(|line| line.trim_start().starts_with(start));
        line.unwrap_or_else(|| panic!("{text}")).split_whitespace().last().unwrap()
    };
    assert_eq!([last_words("task"), last_words("hog/0"), last_words("hog/2")], ["level", "71", "70"]);

    let report = scratch.lagvisor("run s.toml --policy p.rhai --trace t.txt --json").json();
    assert!(scratch.read("t.txt").contains("lagvisor_value: comm=hog/1 pid=2 name=level value=71\n"));
    std::fs::remove_file(scratch.path("p.rhai")).unwrap();
    let again = scratch.lagvisor("report t.txt --json --html p.html").json();
    assert_eq!([&again["tasks"], &again["promises"]], [&report["tasks"], &report["promises"]]);
    assert!(
        scratch
            .read("p.html")
            .contains(r#"{"task":1,"name":"level","changes":[[3000000,"70"],[12000000,"71"]"#)
    );
}

#[test]
fn values_do_not_disturb_the_story_of_a_wait() {
    let story = |script| folder(MIXED, script).lagvisor("explain s.toml --policy p.rhai --worst").text();
    let plain = story("");
    assert!(plain.contains("eligible"), "{plain}");
    assert_eq!(story("fn added(task) { task.x = 1; }"), plain);
}

#[test]
fn what_a_script_prints_is_text_and_a_flood_of_it_is_cut_short() {
    let script = r#"const CRITERION = "a\x1b[2Jb"; fn turn() { us(100) } fn ran(task) { print(`${task} é` + "\x1b[2J"); }"#;
    let (_, lines) = run(HOGS, script);
    assert_eq!(lines[0], r"0.100 ms, CPU 0: hog/0 é\u{1b}[2J");
    assert!(lines.len() == 201 && lines[200].contains("prints more than 200 lines"), "{:?}", lines.last());

    let scratch = folder(HOGS, script);
    let text = scratch.lagvisor("explain s.toml --policy p.rhai --from 80ms --limit 2").text();
    assert!(text.contains("80.000 ms  CPU 0  the policy prints: hog/"), "{text}");
    assert!(text.contains(r"runs: a\u{1b}[2Jb") && !text.contains('\x1b'), "{text}");
    assert!(!scratch.lagvisor("compare s.toml --policy p.rhai").stderr.contains('é'));
}
