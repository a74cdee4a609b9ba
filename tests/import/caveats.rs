//! What an import cannot model is refused, or else is named in every output.

use super::{assert_says, import};
use crate::support::Scratch;

const DEADLINE: &str = r#"{ "tasks": {
    "a": { "policy": "SCHED_DEADLINE", "dl-runtime": 2000, "run": 1000, "sleep": 1000 } } }"#;
const CAVEAT: &str = "w.json:2: SCHED_DEADLINE";

#[test]
fn every_command_refuses_an_approximation_with_its_line() {
    let scratch = Scratch::with("w.json", DEADLINE);
    for command in ["import", "show", "run", "compare", "explain", "sweep --vary seed=1"] {
        assert_says(&scratch.lagvisor(&format!("{command} w.json")).refusal(), &[CAVEAT, "--approximate"]);
    }
}

#[test]
fn the_caveat_travels_with_the_scenario_into_every_output() {
    let scratch = Scratch::with("w.json", DEADLINE);
    std::fs::write(scratch.path("s.toml"), scratch.lagvisor("import w.json --approximate").text()).unwrap();
    let lines = [
        "run s.toml --platform sim --duration 9ms --trace t.txt --html t.html --perfetto t.json",
        "run w.json --platform sim --duration 9ms --approximate --json",
        "report t.txt",
        "report t.txt --json",
        "compare s.toml --duration 9ms",
        "compare s.toml --duration 9ms --json",
        "sweep s.toml --vary duration=9ms --plot t.svg",
        "sweep s.toml --vary duration=9ms --csv",
        "sweep s.toml --vary duration=9ms --json",
    ];
    lines.iter().for_each(|line| assert_says(&scratch.lagvisor(line).text(), &[CAVEAT]));
    for file in ["t.txt", "t.html", "t.json", "t.svg"] {
        assert_says(&std::fs::read_to_string(scratch.path(file)).unwrap(), &[CAVEAT]);
    }
}

#[test]
fn a_network_device_that_differs_is_refused_only_if_it_carries_traffic() {
    let domain =
        "<domain><devices><interface type='user'><model type='e1000'/></interface></devices></domain>";
    let alone = import(&[domain]);
    assert_says(&alone.stderr, &["note: 0:1: a user back end", "e1000"]);
    assert!(!alone.text().contains("caveats"));
    assert_says(
        &import(&[domain, &super::fixture("stream.xml")]).refusal(),
        &["0:1: a user back end", "e1000"],
    );
}
