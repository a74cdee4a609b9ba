//! rt-app's workloads.

use serde_json::{Value, json};

use super::{approximate, assert_says, exact, fixture, import, parsed, simulate};
use crate::support::{named, number};

/// A workload of these tasks, which start on line 2.
fn tasks(tasks: &str) -> String {
    format!("{{ \"tasks\": {{\n{tasks} }} }}").replace('\'', "\"")
}

fn loops(report: &Value, task: &str) -> f64 {
    number(&named(&report["tasks"], task)["loops"])
}

#[test]
fn events_keep_their_order_through_comments_repeated_keys_and_bare_ones() {
    let scenario = exact(&[&fixture("player.json")]);
    let (wait, signal) = ("await the_decoder", "signal frame");
    let others = json!({ "repeat": 4, "steps": [wait, "run 500us", signal] });
    let expected = json!([
        { "name": "clock", "nice": -5, "cpus": "0", "steps": ["timer 10ms", "broadcast the_decoder"] },
        { "name": "the_decoder", "steps": ["cpus 2", wait, "run 3ms", signal, "run 1ms", "cpus all", others] },
        { "name": "mixer", "count": 2, "start": "1ms", "steps": ["lock m", "await frame m", "unlock m", "busy 200us"] },
    ]);
    assert_eq!((&scenario["thread"], &scenario["duration"]), (&expected, &json!("1s")));
    let report = simulate(&fixture("player.json"), "--duration 105ms");
    assert_eq!(
        ["clock", "the_decoder", "mixer/0", "mixer/1"].map(|task| loops(&report, task)),
        [10.0, 2.0, 5.0, 5.0]
    );
}

#[test]
fn loops_have_the_defaults_of_rt_app() {
    let cases = [
        ("'run': 1", json!({ "steps": ["run 1us"] })),
        ("'run': 1, 'loop': 3", json!({ "steps": ["run 1us"], "repeat": 3 })),
        (
            "'loop': 2, 'phases': { 'a': { 'loop': 3, 'run': 1 } }",
            json!({ "steps": ["run 1us"], "repeat": 6 }),
        ),
        (
            "'phases': { 'a': { 'run': 1 }, 'a': { 'sleep': 2 } }",
            json!({ "steps": ["run 1us", "sleep 2us"] }),
        ),
        (
            "'loop': 1, 'phases': { 'a': { 'run': 1 }, 'b': { 'priority': 4, 'loop': -1, 'sleep': 2 } }",
            json!({ "setup": ["run 1us", "nice 4"], "steps": ["sleep 2us"] }),
        ),
    ];
    for (task, mut expected) in cases {
        expected["name"] = "t".into();
        assert_eq!(exact(&[&tasks(&format!("'t': {{ {task} }}"))])["thread"][0], expected, "{task}");
    }
}

#[test]
fn a_forked_thread_starts_when_it_is_forked() {
    let text = tasks(
        "'child': { 'instance': 0, 'loop': 1, 'run': 1000 }, 'parent': { 'loop': 2, 'sleep': 5000, 'fork': 'child' }",
    );
    let report = simulate(&text, "");
    let ends = [0, 1]
        .map(|index| number(&named(&report["tasks"], &format!("child-fork/{index}"))["finished_ns"]) / 1e6);
    assert_eq!(ends.map(f64::round), [6.0, 11.0]);
    assert_says(
        &import(&[&text.replace(": \"child\"", ": \"chlid\"")]).refusal(),
        &["no task `chlid`", "`child`"],
    );
}

#[test]
fn the_legacy_grammar_spends_exec_on_its_resources_first() {
    let scenario = exact(&[&fixture("legacy.json")]);
    let source =
        json!(["lock bus", "run 1ms", "unlock bus", "signal ready", "run 2ms", "timer 20ms absolute"]);
    assert_eq!(scenario["thread"][0]["steps"], source);
    assert_eq!(
        scenario["thread"][1]["steps"],
        json!(["lock bus", "await ready bus", "unlock bus", "run 500us"])
    );
    assert_eq!(loops(&simulate(&fixture("legacy.json"), ""), "sink"), 5.0);
}

#[test]
fn what_is_not_modelled_is_refused_with_its_line() {
    let text = tasks(
        "'a': { 'policy': 'SCHED_DEADLINE', 'dl-runtime': 2000, 'run': 1 },
         'b': { 'util_min': 100, 'mem': 64, 'rnu': 5 },
         'c': { 'phases': { 'x': { 'run': 1 }, 'y': { 'policy': 'SCHED_RR', 'taskgroup': '/g', 'run': 1 } } }",
    );
    let (scenario, refusal) = approximate(&[&text]);
    assert_says(
        &refusal,
        &[
            "0:2: SCHED_DEADLINE",
            "0:3: `util_min`",
            "0:3: `mem`",
            "0:4: a thread keeps the policy",
            "`taskgroup`",
        ],
    );
    assert!(!refusal.contains("`rnu`"), "rt-app does not read it either");
    assert_eq!(
        scenario["thread"][0],
        json!({ "name": "a", "class": "fifo", "priority": 99, "steps": ["run 1us"] })
    );
}

#[test]
fn policies_groups_and_inheritance_are_modelled() {
    let text = tasks(
        "'a': { 'policy': 'SCHED_RR', 'run': 1 },
         'b': { 'policy': 'sched_idle', 'taskgroup': '/x/y', 'run': 1 },
         'c': { 'policy': 'SCHED_BATCH', 'priority': 3, 'taskgroup': '/x', 'run': 1 },
         'd': { 'phases': { 'p': { 'policy': 'SCHED_FIFO', 'priority': 60, 'taskgroup': '/', 'run': 1 } } }
         }, 'global': { 'pi_enabled': true",
    );
    let scenario = exact(&[&text]);
    let steps = json!(["run 1us"]);
    let expected = json!([
        { "name": "a", "class": "rr", "priority": 10, "steps": steps },
        { "name": "b", "class": "idle", "group": "y", "steps": steps },
        { "name": "c", "class": "batch", "nice": 3, "group": "x", "steps": steps },
        { "name": "d", "class": "fifo", "priority": 60, "steps": steps },
    ]);
    assert_eq!(scenario["thread"], expected);
    assert_eq!(scenario["group"], json!([{ "name": "x" }, { "name": "y", "parent": "x" }]));
    assert_eq!(scenario["sched"]["inheritance"], true);
    assert_eq!(exact(&["<domain/>", &text])["vm"][0]["sched"]["inheritance"], true);
}

#[test]
fn the_most_urgent_fifo_thread_never_waits() {
    let text = tasks(
        "'audio': { 'policy': 'SCHED_FIFO', 'priority': 90, 'cpus': [0], 'run': 700, 'timer': { 'ref': 'unique', 'period': 1000 } },
         'bulk': { 'policy': 'SCHED_FIFO', 'cpus': [0], 'run': 9000 }",
    );
    let report = simulate(&text, "--duration 500ms");
    let audio = named(&report["tasks"], "audio");
    assert_eq!((number(&audio["run_ns"]) / 5e6).round(), 70.0);
    assert!(number(&audio["wait_ns"]["max"]) < 10e3, "{audio}");
}

#[test]
fn a_suspend_keeps_its_name_only_if_something_resumes_it() {
    let text = tasks(
        "'a': { 'suspend': 'x', 'suspend': 'y', 'run': 1 }, 'b': { 'resume': 'x', 'resume': 'a', 'sleep': 9 }",
    );
    assert_eq!(parsed(import(&[&text])).0["thread"][0]["steps"], json!(["await x", "await a", "run 1us"]));
}

#[test]
fn threads_run_in_the_last_domain_before_their_file() {
    let [workload, domain] = ["player.json", "db.xml"].map(fixture);
    let domain = domain.replace("<shares>2048</shares>", "");
    assert_eq!(exact(&[&domain, &workload])["vm"][0]["thread"][0]["name"], "clock");
    let apart = exact(&[&workload, &domain]);
    assert_eq!(
        (&apart["thread"][0]["name"], &apart["vm"][0]["thread"][0]["name"]),
        (&json!("clock"), &json!("busy"))
    );
}

#[test]
fn a_mistake_is_refused_where_it_stands() {
    let cases = [
        ("'t': { 'run': 1.5 }", "`1.5` is not a whole number"),
        ("'t': { 'run': 1 'sleep': 1 }", "expected a comma"),
        ("'t': { 'loop': 1 }", "no events"),
        ("'t': { 'priority': 50, 'run': 1 }", "from -20 to 19"),
        ("'t': { 'policy': 'SCHED_FIFI', 'run': 1 }", "SCHED_FIFO"),
    ];
    for (task, cause) in cases {
        assert_says(&import(&[&tasks(task)]).refusal(), &[cause, "0:2:"]);
    }
    assert_says(&import(&[&tasks("'t': { 'yield': '' }")]).refusal(), &["without taking time", "`yield`"]);
}

#[test]
fn names_stay_text_and_stay_apart() {
    let text = tasks(r"'a b': { 'run': 1 }, 'a/b': { 'run': 1 }, '\n[[vm]]\\\u0022\u001b': { 'run': 1 }");
    let scenario = exact(&[&text]);
    assert_eq!(
        [0, 1, 2].map(|index| scenario["thread"][index]["name"].clone()),
        ["a_b", "a_b-2", "[[vm]]\\\"_"]
    );
    assert_eq!(scenario["vm"], Value::Null);
}
