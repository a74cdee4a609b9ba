//! `sweep`, its outputs, and the `[params]` that it varies.

use serde_json::json;

use crate::comparisons::{lagvisor, score};
use crate::support::{Scratch, number, simulate};

/// Both ends of a stream, whose messages have one size.
const STREAM: &str = r#"
    duration = "20ms"
    params = { size = "1k", passes = 3, spare = 1 }
    score.metric = "throughput"
    [[vm]]
    name = "a"
    net = {}
    thread = [{ name = "t", setup = "accept", steps = "send {size}", repeat = "{passes}" }]
    [[vm]]
    name = "b"
    net = {}
    thread = [{ name = "t", setup = "connect a", steps = "recv {SIZE}", repeat = "{passes}" }]
"#;

#[test]
fn a_parameter_changes_every_place_where_it_stands() {
    assert_eq!(simulate(STREAM, "")["net"]["bytes"], 3 * 1024);
    let report = simulate(STREAM, "--set params.size=100 --set params.passes=7");
    assert_eq!(report["net"]["bytes"], 700);
    let thread = &report["scenario"]["vm"][1]["thread"][0];
    assert_eq!([&thread["steps"], &thread["repeat"]], [&json!("recv 100"), &json!(7)]);
}

#[test]
fn a_parameter_that_is_unknown_unused_or_reserved_is_refused() {
    let refusal = |text: &str, options| {
        Scratch::with("s.toml", text).lagvisor(&format!("show s.toml {options}")).refusal()
    };
    let cases = [
        (refusal(STREAM, "--set params.sise=2k"), "did you mean `size`"),
        (refusal(STREAM, "--set params.spare=2"), "nothing uses it"),
        (refusal(STREAM, "--set params.size=big"), "`big` is not a size"),
        (refusal(&STREAM.replace("spare", "i"), ""), "the number of an instance"),
        (
            refusal(&format!("about = '{}'\nparams.x = '{}'", "{x}".repeat(9999), "y".repeat(9999)), ""),
            "over the limit",
        ),
    ];
    cases.iter().for_each(|(message, cause)| assert!(message.contains(cause), "{message}"));
}

#[test]
fn a_metric_is_the_reports_own_figure_with_its_change_against_the_first_row() {
    let stream =
        STREAM.replace("passes = 3", "passes = 'forever'").replace("duration", "warmup = '1ms'\nduration");
    let scratch = Scratch::with("s.toml", &stream);
    let line = "sweep s.toml --vary params.size=10,10k --metric cpu-per-byte --metric loop-max:b/t";
    let costs = ["10", "10k"].map(|size| {
        number(&simulate(&stream, &format!("--set params.size={size}"))["net"]["cpu_ns_per_byte"])
    });
    let sweep = scratch.lagvisor(&format!("{line} --json")).json();
    assert_eq!([0, 1].map(|point| number(&sweep["points"][point]["runs"][0]["figures"][0]["value"])), costs);
    assert_eq!(sweep["lagvisor_version"], env!("CARGO_PKG_VERSION"));
    assert!(sweep["command"].as_str().unwrap().starts_with("lagvisor sweep s.toml --vary "), "{sweep}");

    let table = scratch.lagvisor(&format!("{line} --runs 2")).text();
    assert!(table.lines().all(|line| line.chars().count() <= 100), "{table}");
    for expected in ["cpu-per-byte", "loop-max:b/t", "longest wait", "x less", "±", "Made by lagvisor"] {
        assert!(table.contains(expected), "{expected}\n{table}");
    }
    let message = lagvisor("sweep", "--vary seed=1 --metric cpu-per-byte").refusal();
    assert!(message.contains("--metric cpu-per-byte") && message.contains("[vm.net]"), "{message}");
}

#[test]
fn a_plot_draws_each_point_keeps_text_as_text_and_replaces_only_a_plot() {
    let scratch = Scratch::with("s.toml", STREAM);
    let line = "sweep s.toml --vary params.size=100,1k,10k --vary policy=cfs,lagvisor --set title=<b>&";
    for _ in 0..2 {
        scratch.lagvisor(&format!("{line} --plot p.svg")).text();
    }
    let svg = std::fs::read_to_string(scratch.path("p.svg")).unwrap();
    assert_eq!(svg.matches("<circle").count(), 6, "{svg}");
    for expected in ["&lt;b&gt;&amp;", "policy=cfs", "10k", "throughput (Gb/s)", "simulated"] {
        assert!(svg.contains(expected), "{expected}\n{svg}");
    }
    std::fs::write(scratch.path("logo.svg"), "<svg></svg>").unwrap();
    assert!(scratch.lagvisor(&format!("{line} --plot logo.svg")).refusal().contains("logo.svg"));
}

#[test]
fn a_sweep_makes_every_combination_in_order() {
    let csv =
        lagvisor("sweep", "--csv --vary thread.hog.count=0,2 --vary policy=[\"cfs\",\"baseline\"] --runs 2")
            .text();
    let rows: Vec<Vec<&str>> = csv.lines().map(|line| line.split(',').collect()).collect();
    assert_eq!(
        (rows.len(), &rows[0][..4]),
        (9, &["thread.hog.count", "policy", "loops_per_second", "delay_us"][..])
    );
    assert_eq!(
        (&rows[6][..2], &rows[6][rows[0].len() - 10..][..7]),
        (&["2", "cfs"][..], &["2", "false", "sim", "", "virtual", "", ""][..])
    );
    let alone = score("--set thread.hog.count=2 --policy cfs --seed 2 --set costs.jitter=1%");
    assert!((rows[6][2].parse::<f64>().unwrap() - alone).abs() < 1e-9, "{alone}");
}

#[test]
fn a_sweep_checks_every_point_before_it_runs_any() {
    let message = lagvisor("sweep", "--duration 300d --vary sched.slice=1ms,2").refusal();
    assert!(message.contains("`2` has no unit") && message.contains("--vary sched.slice=1ms,2"), "{message}");
}

#[test]
fn a_failed_point_fails_the_sweep_but_hides_no_other() {
    let output = lagvisor("sweep", "--variant alone --vary thread.sleeper.setup=[[],[\"wait\\u0020never\"]]");
    assert_eq!((output.status, output.stdout.matches("failed").count()), (Some(1), 1), "{output:?}");
    assert!(output.stdout.contains("\n[] ") && output.stderr.contains("deadlock"), "{output:?}");
}
