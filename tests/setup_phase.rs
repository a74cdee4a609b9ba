//! Rates leave out the time in which threads set up, or are absent with the reason.

use crate::support::{number, run, simulate};

/// A thread that makes 1,000 passes a second, once it has slept for `setup`.
fn late_starter(setup: &str) -> String {
    format!(
        "duration = '1s'\nscore.metric = 'loops-per-second'\n\
         thread = [{{ name = 't', setup = ['sleep {setup}'], steps = ['run 1ms'] }}]"
    )
}

/// A stream whose server accepts after `delay`.
fn late_stream(delay: &str) -> String {
    format!(
        r#"
        duration = "20ms"
        host.topology = 4
        score.metric = "throughput"
        [[vm]]
        name = "server"
        net = {{}}
        thread = [{{ name = "t", setup = ["sleep {delay}", "accept"], steps = ["send 30k"] }}]
        [[vm]]
        name = "client"
        net = {{}}
        thread = [{{ name = "t", setup = ["connect server"], steps = ["recv 30k"] }}]
        "#
    )
}

#[test]
fn loops_a_second_count_from_the_end_of_the_setup() {
    let report = simulate(&late_starter("600ms"), "");
    assert!((number(&report["score"]["value"]) - 1000.0).abs() < 5.0, "{}", report["score"]);
    assert!((number(&report["setup_ns"]) - 600e6).abs() < 1e5);
    assert!(run(&late_starter("600ms"), "--platform sim").text().contains("Set-up ended after 600 ms"));
}

#[test]
fn throughput_counts_from_the_last_connection() {
    let [prompt, late] = ["0", "10ms"].map(|delay| simulate(&late_stream(delay), ""));
    let ratio = number(&late["score"]["value"]) / number(&prompt["score"]["value"]);
    assert!((ratio - 1.0).abs() < 0.05, "{ratio}");
    assert_eq!(late["score"]["value"], late["net"]["gbps"]);
    assert_eq!(late["net"]["connections"][0]["gbps"], late["net"]["gbps"]);
}

#[test]
fn a_run_that_is_all_setup_has_no_rate_and_says_why() {
    let cases = [
        (late_stream("1s"), "1 thread had not finished `setup`, client/t among them"),
        (late_starter("2s"), "1 thread had not finished `setup`, t among them"),
        (late_starter("990ms"), "`setup` took 990 ms"),
    ];
    for (scenario, why) in cases {
        let report = simulate(&scenario, "");
        assert!(report["score"].is_null() && report["net"]["gbps"].is_null());
        assert!(report["unscored"].as_str().unwrap().starts_with(why), "{}", report["unscored"]);
        assert!(run(&scenario, "--platform sim").text().contains("There is no score"));
    }
}

#[test]
fn comparisons_and_sweeps_say_why_there_is_no_score() {
    let scratch = crate::support::Scratch::with("s.toml", late_starter("2s"));
    for line in ["compare s.toml", "compare s.toml --json", "sweep s.toml --vary seed=1 --csv"] {
        assert!(scratch.lagvisor(line).text().contains("had not finished `setup`"), "{line}");
    }
    assert!(scratch.lagvisor("sweep s.toml --vary seed=1").text().contains("no score"));
}
