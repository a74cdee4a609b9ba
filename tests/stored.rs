//! What users have stored keeps its meaning, and what their scripts read keeps its names. The files in
//! `fixtures/v1` were written by version 1.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::reports::events;
use crate::support::{Scratch, lagvisor};

const SCENARIO: &str = include_str!("fixtures/v1/scenario.toml");

/// Adds the path and type of every value that is not null. All items of an array share one path.
fn shape(value: &Value, path: &str, into: &mut BTreeSet<String>) {
    match value {
        Value::Null => {}
        Value::Object(entries) => {
            entries.iter().for_each(|(key, it)| shape(it, &format!("{path}.{key}"), into))
        }
        Value::Array(items) => items.iter().for_each(|item| shape(item, &format!("{path}[]"), into)),
        Value::Bool(_) => _ = into.insert(format!("{path}: bool")),
        Value::Number(_) => _ = into.insert(format!("{path}: number")),
        Value::String(_) => _ = into.insert(format!("{path}: text")),
    }
}

fn json_fields(json: &str) -> BTreeSet<String> {
    let mut fields = BTreeSet::new();
    shape(&serde_json::from_str(json).unwrap(), "", &mut fields);
    // Which mechanisms there are is the scheduler's affair, and `list` tells.
    fields.retain(|field| !field.contains(".mechanisms.") || field.contains(".pull:"));
    fields
}

/// Every `event.field` of Linux's events and of the ending, whose presence no decision can change.
fn trace_fields(trace: &str) -> BTreeSet<String> {
    let certain =
        |event: &str| event.starts_with("sched_") || event.ends_with("_switch") || event.ends_with("_end");
    let events = events(trace).filter(|(_, event, _)| certain(event));
    events
        .flat_map(|(_, event, fields)| fields.into_keys().map(move |key| format!("{event}.{key}")))
        .collect()
}

fn csv_fields(csv: &str) -> BTreeSet<String> {
    csv.lines().next().unwrap().split(',').map(String::from).collect()
}

#[track_caller]
fn assert_none_lost(fields: fn(&str) -> BTreeSet<String>, stored: &str, new: &str) {
    let (stored, new) = (fields(stored), fields(new));
    assert!(stored.len() > 10);
    assert_eq!(stored.difference(&new).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_version_1_scenario_runs_and_its_report_and_trace_have_lost_no_field() {
    let scratch = Scratch::with("scenario.toml", SCENARIO);
    let json = scratch.lagvisor("run scenario.toml --platform sim --json --trace trace.txt").text();
    assert_none_lost(json_fields, include_str!("fixtures/v1/report.json"), &json);
    assert_none_lost(trace_fields, include_str!("fixtures/v1/trace.txt"), &scratch.read("trace.txt"));
    let report: Value = serde_json::from_str(&json).unwrap();
    assert_eq!((&report["net"]["bytes"], &report["pools"][0]["loops"]), (&30_720.into(), &4.into()));
    scratch.lagvisor("compare scenario.toml").text();
}

#[test]
fn a_version_1_trace_gives_the_figures_of_its_report() {
    let scratch = Scratch::with("trace.txt", include_str!("fixtures/v1/trace.txt"));
    let read = scratch.lagvisor("report trace.txt --json").json();
    let stored: Value = serde_json::from_str(include_str!("fixtures/v1/report.json")).unwrap();
    let figures = |report: &Value| {
        let of =
            |task: &Value| ["name", "run_ns", "switches", "migrations", "loops"].map(|key| task[key].clone());
        (report["tasks"].as_array().unwrap().iter().map(of).collect::<Vec<_>>(), report["score"].clone())
    };
    assert_eq!(figures(&read), figures(&stored));
}

#[test]
fn comparisons_and_sweeps_have_lost_no_field() {
    let print = |line: &str| lagvisor(&format!("{line} three-hogs --set thread.hog.count=1")).text();
    assert_none_lost(json_fields, include_str!("fixtures/v1/compare.json"), &print("compare --json"));
    let sweep = |format| print(&format!("sweep --vary sched.slice=1ms {format}"));
    assert_none_lost(json_fields, include_str!("fixtures/v1/sweep.json"), &sweep("--json"));
    assert_none_lost(csv_fields, include_str!("fixtures/v1/sweep.csv"), &sweep("--csv"));
}
