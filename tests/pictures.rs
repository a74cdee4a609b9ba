//! `--perfetto`, and what can be told of `--html` without a browser. `lab/web/tests` has the rest.

use std::collections::HashMap;

use serde_json::Value;

use crate::support::{Scratch, number};

const SCENARIO: &str = r#"
    duration = "100ms"
    host.topology = "2x1x1"
    thread = [
        { name = 'a"\<b>', steps = ["run 300us", "post s", "sleep 1ms"] },
        { name = "b", count = 3, steps = ["wait s", "run 2ms"] },
    ]
    vm = [{ name = "v", thread = [{ name = "t", count = 2, steps = ["run 1ms", "sleep 1ms"] }] }]
"#;

fn exported(scratch: &Scratch) -> Vec<Value> {
    let mut file: Value = serde_json::from_str(&scratch.read("p.json")).unwrap();
    serde_json::from_value(file["traceEvents"].take()).unwrap()
}

fn nanos(micros: &Value) -> u64 {
    (number(micros) * 1e3).round() as u64
}

#[test]
fn the_exports_turns_add_up_to_the_report_and_each_arrow_joins_two_of_them() {
    let scratch = Scratch::with("s.toml", SCENARIO);
    let report = scratch.lagvisor("run s.toml --platform sim --json --perfetto p.json").json();
    let events = exported(&scratch);
    let turns = || events.iter().filter(|event| event["cat"] == "turn");
    for task in report["tasks"].as_array().unwrap() {
        let held: u64 =
            turns().filter(|turn| turn["name"] == task["name"]).map(|turn| nanos(&turn["dur"])).sum();
        let stolen = if task["guest"].is_null() { 0.0 } else { number(&task["steal_ns"]) };
        assert_eq!(held as f64, number(&task["run_ns"]) + stolen, "{}", task["name"]);
    }
    assert!(turns().all(|turn| turn["args"]["why"].is_string()));

    let ends = events.iter().filter(|event| event["cat"] == "wakeup");
    assert!(ends.clone().count() > 20);
    for end in ends {
        let (at, mut on_track) = (nanos(&end["ts"]), turns().filter(|turn| turn["tid"] == end["tid"]));
        let reach = |turn: &Value| if end["ph"] == "s" { nanos(&turn["dur"]) } else { 0 };
        assert!(
            on_track.any(|turn| (0..=reach(turn)).contains(&at.wrapping_sub(nanos(&turn["ts"])))),
            "{end}"
        );
    }
    assert!(events.iter().any(|event| event["ph"] == "C" && event["name"] == "lag of b/0"));
}

#[test]
fn a_comparison_exports_each_run_on_named_tracks_of_its_own() {
    let scratch = Scratch::with("s.toml", SCENARIO);
    scratch.lagvisor("compare s.toml --policy cfs --seeds 2 --perfetto p.json").text();
    let events = exported(&scratch);
    let names = |what: &str| -> HashMap<_, _> {
        let named = events.iter().filter(|event| event["name"] == what);
        named.map(|event| (event["tid"].as_u64(), event["args"]["name"].as_str().unwrap())).collect()
    };
    let (processes, threads) = (names("process_name"), names("thread_name"));
    let turns = events.iter().filter(|event| event["cat"] == "turn");
    let mut tracks: Vec<_> = turns
        .map(|it| format!("{}, {}", processes[&it["pid"].as_u64()], threads[&it["tid"].as_u64()]))
        .collect();
    tracks.sort();
    tracks.dedup();
    let of =
        |policy| ["Socket 0, CPU 0", "Socket 1, CPU 1", "VM v, v/vcpu0"].map(|it| format!("{policy}: {it}"));
    assert_eq!(tracks, [of("cfs"), of("lagvisor")].concat());
}

#[test]
fn drawing_changes_no_figure_and_the_same_run_gives_the_same_page() {
    let scratch = Scratch::with("s.toml", SCENARIO);
    for command in ["run s.toml --platform sim --json", "compare s.toml --json"] {
        let print = |options| scratch.lagvisor(&format!("{command} {options}")).text();
        assert!(print("") == print("--html a.html") && print("") == print("--html b.html --perfetto p.json"));
        assert!(scratch.read("a.html") == scratch.read("b.html"));
    }
}
