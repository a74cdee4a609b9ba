//! `lagvisor new` and `lagvisor grade`: the three assignments, the usual mistakes in each, and submissions that are broken.

use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::support::{Scratch, number};

fn source(path: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../assignments").join(path)
}

/// A folder in which `new` has written the assignment `name`, beside its solution as `right.rhai`.
fn folder(name: &str) -> Scratch {
    let scratch = Scratch::with("right.rhai", fs::read(source(&format!("solutions/{name}.rhai"))).unwrap());
    scratch.lagvisor(&format!("new {name}")).text();
    scratch
}

/// Writes `name`, which is the solution with each first text replaced by the second.
fn write_changed(scratch: &Scratch, name: &str, changes: &[(&str, &str)]) {
    let change = |text: String, &(old, new): &(&str, &str)| {
        assert!(text.contains(old), "the solution has no `{old}`");
        text.replace(old, new)
    };
    fs::write(scratch.path(name), changes.iter().fold(scratch.read("right.rhai"), change)).unwrap();
}

fn submissions(scratch: &Scratch, arguments: &str) -> Vec<Value> {
    scratch.lagvisor(&format!("grade {arguments} --json")).json()["submissions"].as_array().unwrap().clone()
}

/// The numbers of the tests that a submission lost, from 1.
fn lost(submission: &Value) -> Vec<usize> {
    assert!(submission["error"].is_null(), "{}", submission["error"]);
    let tests = (1..).zip(submission["tests"].as_array().unwrap());
    tests.filter(|(_, test)| test["points"] == 0).map(|(number, _)| number).collect()
}

/// Changes to the solution, and the tests that they must lose.
type Mistake<'a> = (&'a [(&'a str, &'a str)], &'a [usize]);

/// The solution earns all, the starter at most a third, and `others` less than half.
fn check_marks(name: &str, others: &str, mistakes: &[Mistake<'_>]) {
    let scratch = folder(name);
    let share = |submission: &Value| number(&submission["points"]) / number(&submission["out_of"]);
    let marked = submissions(&scratch, &format!("{name} right.rhai {name}/policy.rhai {others}"));
    assert!(lost(&marked[0]).is_empty(), "{:#}", marked[0]);
    assert!(!lost(&marked[1]).is_empty() && share(&marked[1]) <= 1.0 / 3.0, "{:#}", marked[1]);
    for other in &marked[2..] {
        assert!(!lost(other).is_empty() && share(other) < 0.5, "{other:#}");
    }
    for &(changes, expected) in mistakes {
        write_changed(&scratch, "wrong.rhai", changes);
        let marked = &submissions(&scratch, &format!("{name} wrong.rhai"))[0];
        assert_eq!(lost(marked), expected, "{changes:?}: {marked:#}");
    }
}

const OTHERS: &str = "lagvisor eevdf-6.6 cfs global-rr sticky-rr fifo example";

#[test]
fn mlfq_marks_each_rule() {
    let no_boost: Mistake<'_> = (&[("set_timer(BOOST_PERIOD);", "")], &[6, 7]);
    let one_boost: Mistake<'_> = (&[("    }\n    set_timer(BOOST_PERIOD);", "}")], &[6]);
    let sleepers_left_out: Mistake<'_> = (&[("cpu.tasks", "cpu.waiters")], &[7]);
    let each_turn_afresh: Mistake<'_> =
        (&[("task.left -= time;", "if time >= task.left { task.left = 0; }")], &[8, 9]);
    let no_preemption: Mistake<'_> = (&[("wakee.level < runner.level", "false")], &[4, 5, 7]);
    check_marks("mlfq", OTHERS, &[no_boost, one_boost, sleepers_left_out, each_turn_afresh, no_preemption]);
}

#[test]
fn lottery_marks_each_rule() {
    let tickets_ignored: Mistake<'_> = (&[("task.weight", "1024")], &[1, 2]);
    let no_compensation: Mistake<'_> = (&[(" * QUANTUM / used", "")], &[5, 6]);
    let kept_for_good: Mistake<'_> =
        (&[("task.weight * QUANTUM / used", "max(task.tickets, task.weight * QUANTUM / used)")], &[7]);
    // Multiples of the golden ratio give the right shares, with no chance in them.
    let no_chance: Mistake<'_> = (
        &[
            ("fn added", "fn init(cpu) { cpu.phase = 0; }\nfn added"),
            ("let total = 0;", "let total = 0; let waiters = cpu.waiters; waiters.sort(|a, b| a.id - b.id);"),
            ("in cpu.waiters", "in waiters"),
            (
                "let winner = random(total);",
                "cpu.phase = (cpu.phase + 618034) % 1000000; let winner = cpu.phase * total / 1000000;",
            ),
        ],
        &[3, 4, 6],
    );
    check_marks("lottery", OTHERS, &[tickets_ignored, no_compensation, kept_for_good, no_chance]);
}

#[test]
fn stealing_marks_each_rule() {
    let no_second_try: Mistake<'_> = (&[("set_timer(PERIOD);", "")], &[2, 3, 6]);
    let nearest_victim: Mistake<'_> = (&[("cpu.runnable > victim.runnable", "false")], &[4]);
    let first_waiter: Mistake<'_> = (&[("task.weight > heaviest.weight", "false")], &[5]);
    let against_a_mask: Mistake<'_> = (&[("task.may_use(thief)", "true")], &[6]);
    check_marks("stealing", OTHERS, &[no_second_try, nearest_victim, first_waiter, against_a_mask]);
}

#[test]
fn new_writes_every_file_and_the_handouts_commands_work() {
    for name in ["mlfq", "lottery", "stealing"] {
        let scratch = folder(name);
        for file in fs::read_dir(source(name)).unwrap().map(Result::unwrap) {
            let written = scratch.read(&format!("{name}/{}", file.file_name().display()));
            assert_eq!(written, fs::read_to_string(file.path()).unwrap());
        }
        let handout = scratch.read(&format!("{name}/README.md"));
        let commands: Vec<_> = handout.lines().filter(|line| line.starts_with("lagvisor ")).collect();
        assert!(
            scratch
                .shell(&format!("cd {name} && {}", commands.join(" && ")))
                .text()
                .contains("policy.rhai lost")
        );
    }
}

#[test]
fn new_overwrites_nothing() {
    let scratch = Scratch::with("policy.rhai", "mine");
    assert!(scratch.lagvisor("new mlfq .").refusal().contains("policy.rhai exists"));
    assert!(scratch.read("policy.rhai") == "mine" && !scratch.path("README.md").exists());
    assert!(scratch.lagvisor("new lotery").refusal().contains("did you mean `lottery`?"));
}

#[test]
fn a_broken_submission_gets_nothing_and_the_others_are_marked_alike_each_time() {
    let scratch = folder("mlfq");
    let broken = [
        ("syntax", "fn order(task) {", "syntax.rhai:1"),
        ("endless", "fn order(task) { loop {} }", "too many operations"),
        ("recursive", "fn order(task) { order(task) }", "nested too deeply"),
        ("missing", "", "cannot read missing.rhai"),
    ];
    for (name, text, _) in &broken[..3] {
        fs::write(scratch.path(&format!("{name}.rhai")), text).unwrap();
    }
    // This one fails only after it has passed five tests.
    write_changed(
        &scratch,
        "late.rhai",
        &[("fn timer(cpu) {", "fn timer(cpu) { if cpu.tasks.len() > 9 { throw \"oops\"; }")],
    );
    let arguments = "mlfq syntax.rhai endless.rhai recursive.rhai missing.rhai late.rhai right.rhai";
    let marked = submissions(&scratch, arguments);
    for (submission, cause) in marked.iter().zip(broken.map(|it| it.2).into_iter().chain(["oops"])) {
        assert!(
            submission["points"] == 0 && submission["error"].as_str().unwrap().contains(cause),
            "{submission:#}"
        );
        assert!(scratch.shell(submission["tests"][0]["command"].as_str().unwrap()).stderr.contains(cause));
    }
    assert!(marked[5]["points"] == 20 && marked == submissions(&scratch, arguments));
}

#[test]
fn the_command_of_a_lost_test_shows_its_figure_whatever_the_file_is_called() {
    let scratch = folder("mlfq");
    fs::copy(scratch.path("mlfq/policy.rhai"), scratch.path("=it's $mine.rhai")).unwrap();
    let grade = |options: &str| scratch.shell(&format!("lagvisor grade mlfq =it*.rhai {options}"));
    let (marks, table) = (grade("--json").json(), grade("").text());
    for test in marks["submissions"][0]["tests"].as_array().unwrap() {
        let command = test["command"].as_str().unwrap();
        assert_eq!(
            scratch.shell(&format!("{command} --json")).json()["score"]["value"],
            test["value"],
            "{command}"
        );
        assert_eq!(table.contains(&format!("{command}\n")), test["pass"] == false, "{command}");
    }
    let csv = grade("--csv").text();
    assert!(
        csv.starts_with("policy,points,out_of,1 the top") && csv.contains("\n'=it's $mine.rhai,4,20,0,"),
        "{csv}"
    );
}

const ONE_TEST: &str = "[[test]]\nname = 'a'\nscenario = 'three-hogs'\n";

#[test]
fn a_promise_a_limit_on_events_and_a_missing_figure_each_decide_one_test() {
    let tests = "max_events = 2000\ntest = [
        { name = 'a', scenario = 'three-hogs', promise = 'bounded lag' },
        { name = 'b', scenario = 'three-hogs', metric = 'end-time', tasks = 'hog', at_most = '1s' },
        { name = 'c', scenario = 'three-hogs', promise = 'no waste', set = ['sched.slice=10us'] },
    ]";
    let marked = submissions(&Scratch::with("a.toml", tests), "a.toml lagvisor fifo");
    assert_eq!([lost(&marked[0]), lost(&marked[1])], [[2, 3], [1, 2]]);
    let reason = |policy: usize, test: usize| marked[policy]["tests"][test]["reason"].as_str().unwrap();
    assert!(reason(1, 0).starts_with("bounded lag: ") && reason(0, 1).starts_with("not checked: "));
    assert!(reason(0, 2).contains("after 2,000 events"));
}

#[test]
fn a_wrong_assignment_is_refused_with_its_line() {
    for (keys, cause) in [
        ("metric = 'wait-max'", "needs `at_least` or `at_most`"),
        ("metric = 'wait-max'\nat_most = 5", "unit"),
        ("metric = 'cpu-use'\nat_most = 'nan'", "not a number"),
        ("metric = 'cpu-use'\nat_least = 2\nat_most = 1", "less than `at_least`"),
        ("metric = 'cpu-use'\nat_most = 1\ntasks = 'hgo'", "did you mean `hog`?"),
        ("promise = 'no wast'", "did you mean `no waste`?"),
        ("promise = 'no waste'\nmetric = 'cpu-use'", "not both"),
        ("promise = 'no waste'\nset = 'sched.psuh=false'", "did you mean `push`?"),
        (
            "promise = 'no waste'\n[[test]]\nname = 'b'\nscenario = 'gone.toml'\npromise = 'no waste'",
            "cannot read gone.toml",
        ),
    ] {
        let refusal =
            Scratch::with("a.toml", format!("{ONE_TEST}{keys}")).lagvisor("grade a.toml fifo").refusal();
        assert!(refusal.contains(cause) && refusal.contains("--> a.toml:"), "{refusal}");
    }
}
