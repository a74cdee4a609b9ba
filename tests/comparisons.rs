//! `compare` and `sweep` give the figures of the runs that they stand for.

use serde_json::{Value, json};

use crate::support::{Output, Scratch, number, simulate};

/// A sleeper beside a hog, whose baseline lacks wake-up preemption alone.
const SLEEPER: &str = r#"
    duration = "300ms"
    thread = [
      { name = "hog", steps = ["run forever"] },
      { name = "sleeper", slice = "100us", steps = ["run 50us", "sleep 1ms..9ms"] },
    ]
    score = { metric = "loops-per-second", tasks = "sleeper", relative_to = "alone" }
    figure = [{ name = "=delay", metric = "wakeup-p50", tasks = "sleeper" }]
    post = { source = "A mail", figures = ["12 ms before, 1 ms after"] }
    baseline.sched.wake_preemption = false
    variant.alone.thread.hog.count = 0
"#;

pub fn lagvisor(command: &str, options: &str) -> Output {
    Scratch::with("s.toml", SLEEPER).lagvisor(&format!("{command} s.toml {options}"))
}

pub fn score(options: &str) -> f64 {
    number(&simulate(SLEEPER, options)["score"]["value"])
}

fn each<'a>(entries: &'a Value, key: &str) -> Vec<&'a Value> {
    entries.as_array().unwrap().iter().map(|entry| &entry[key]).collect()
}

#[test]
fn compare_runs_each_seed_and_its_reference() {
    let comparison = lagvisor("compare", "--json --seed 4 --seeds 2").json();
    assert_eq!(each(&comparison["policies"], "policy"), ["baseline", "lagvisor"]);
    let baseline = &comparison["policies"][0];
    let seeds = ["4", "5 --set costs.jitter=1%"];
    let scores = seeds.map(|seed| score(&format!("--policy baseline --seed {seed}")));
    let alone = seeds.map(|seed| score(&format!("--policy baseline --seed {seed} --variant alone")));
    assert_eq!(number(&baseline["score"]["max"]), scores[0].max(scores[1]));
    let relative = (scores[0] / alone[0] + scores[1] / alone[1]) / 2.0;
    assert!((number(&baseline["relative"]["mean"]) - relative).abs() < 1e-9);
    assert_eq!(number(&baseline["report"]["score"]["value"]), scores[0]);
}

#[test]
fn runs_differ_without_random_steps_and_each_can_be_repeated() {
    let scenario = "stream --duration 20ms --set warmup=10ms --set vm.*.thread.*.count=2";
    let sweep =
        crate::support::lagvisor(&format!("sweep {scenario} --vary policy=cfs --runs 3 --json")).json();
    let runs = sweep["points"][0]["runs"].as_array().unwrap();
    assert_eq!(json!(each(&sweep["points"][0]["runs"], "jitter")), json!([null, "1%", "1%"]));
    assert!(runs[0]["host"] != runs[1]["host"] && runs[1]["host"] != runs[2]["host"]);
    for (run, options) in runs.iter().zip(["", "--seed 2 --set costs.jitter=1%"]) {
        let line = format!("run {scenario} --policy cfs --platform sim --json {options}");
        assert_eq!(crate::support::lagvisor(&line).json()["score"], run["score"]);
    }
}

#[test]
fn users_text_breaks_neither_a_table_nor_csv() {
    let options = r#"--set score.name="a\nb\u001b" --vary title=["x\ny","=1+1","日本"]"#;
    let table = lagvisor("sweep", options).text();
    let lines: Vec<_> = table.lines().skip(3).collect();
    assert!(lines[4].is_empty() && lines[0].contains("a b\\u{1b}"), "{table}");
    assert_eq!(lines[2].chars().count(), lines[3].chars().count() + 2, "each of 日本 is two columns wide");
    let csv = lagvisor("sweep", &format!("{options} --csv")).text();
    assert!(csv.contains("\n\"x\ny\",") && csv.contains("\n'=1+1,"), "{csv}");
}

#[test]
fn the_page_says_what_is_simulated_what_differs_and_what_is_the_posts() {
    let page = lagvisor("compare", "").text();
    for expected in [
        "simulated",
        "in variant alone",
        "Host: without wake_preemption.",
        "post's own figures",
        "12 ms before",
        "Under baseline, sleeper waited",
        "It was held by hog",
    ] {
        assert!(page.contains(expected), "{expected}\n{page}");
    }
}

#[test]
fn one_policy_is_held_against_the_default_and_several_against_each_other() {
    let policies = |options| json!(each(&lagvisor("compare", options).json()["policies"], "policy"));
    assert_eq!(policies("--json --policy cfs"), json!(["cfs", "lagvisor"]));
    assert_eq!(policies("--json --policy fifo --policy cfs,baseline"), json!(["fifo", "cfs", "baseline"]));
}

#[test]
fn more_seeds_narrow_an_interval() {
    let width = |seeds: u32| {
        let score = &lagvisor("compare", &format!("--json --seeds {seeds}")).json()["policies"][0]["score"];
        number(&score["interval"]["high"]) - number(&score["interval"]["low"])
    };
    assert!(width(40) < width(4) / 2.0);
}

#[test]
fn ablation_ranks_no_difference_that_is_only_noise() {
    let page = crate::support::lagvisor(
        "compare suite/fork-join --policy lagvisor,lagvisor --ablate --duration 100ms",
    )
    .text();
    let noise = page.split("No difference beyond noise: ").nth(1).unwrap_or_else(|| panic!("{page}"));
    let name = noise.split([',', '.']).next().unwrap();
    assert!(page.contains("the mean of 5 seeds") && !page.contains(&format!("\n  {name} ")), "{page}");
}

#[test]
fn ablation_finds_the_one_mechanism_from_both_sides() {
    let comparison = lagvisor("compare", "--json --ablate").json();
    let (policies, ablation) = (&comparison["policies"], &comparison["ablation"]);
    assert_ne!(policies[0]["score"], policies[1]["score"]);
    assert_eq!(each(&ablation["with"], "mechanism"), ["wake_preemption"]);
    assert_eq!(ablation["with"][0]["score"], policies[1]["score"]);
    let without = |name| {
        &ablation["without"].as_array().unwrap().iter().find(|it| it["mechanism"] == name).unwrap()["score"]
    };
    assert_eq!(
        (without("wake_preemption"), without("quota")),
        (&policies[0]["score"], &policies[1]["score"])
    );
}
