//! `lagvisor suite`: its ratios are those of the runs that they stand for, and the default does well in a quick part.

use serde_json::{Value, json};

use crate::support::{Scratch, lagvisor, named, number};

/// A sleeper beside a hog. Under `fifo` the hog keeps the CPU, and under `sticky-rr` it keeps it for a slice.
const SLEEPER: &str = r#"
    duration = "300ms"
    thread = [
      { name = "sleeper", steps = ["run 50us", "sleep 1ms..9ms"] },
      { name = "hog", steps = ["run forever"] },
    ]
    score = { metric = "loops-per-second", tasks = "sleeper" }
    figure = [{ metric = "wakeup-p99", tasks = "sleeper" }]
    variant.crowd.thread.hog.count = 3
"#;

fn each<'a>(entries: &'a Value, key: &str) -> Vec<&'a Value> {
    entries.as_array().unwrap().iter().map(|entry| &entry[key]).collect()
}

fn assert_close(value: &Value, expected: f64) {
    assert!((number(value) / expected - 1.0).abs() < 1e-9, "{value} is not {expected}");
}

#[test]
fn a_ratio_is_to_the_best_rival_and_its_command_makes_the_same_runs() {
    let scratch = Scratch::with("it's.toml", SLEEPER);
    let line =
        "lagvisor suite it*.toml --policy global-rr,lagvisor,sticky-rr --seeds 3 --set 'sched.slice = 4ms'";
    let suite = scratch.shell(&format!("{line} --json")).json();
    assert_eq!(each(&suite["workloads"], "name"), ["it's.toml", "it's.toml:crowd"]);
    let mut product = 1.0;
    for workload in suite["workloads"].as_array().unwrap() {
        let standing = &workload["throughput"];
        assert_eq!((&standing["against"], &standing["loss"]), (&json!("lagvisor"), &json!(true)));
        let compared = scratch.shell(&format!("{} --json", standing["command"].as_str().unwrap())).json();
        let [best, own] = [0, 1].map(|side| number(&compared["policies"][side]["score"]["mean"]));
        assert_close(&standing["ratio"], own / best);
        assert!(
            number(&standing["interval"]["low"]) < own / best
                && own / best < number(&standing["interval"]["high"])
        );
        assert!(number(&workload["latency"]["ratio"]) > 1.0);
        product *= own / best;
    }
    assert_close(&suite["summary"]["throughput"]["geometric_mean"]["ratio"], product.sqrt());

    let page = scratch.shell(&format!("{line} --plot p.svg")).text();
    let command = suite["summary"]["throughput"]["worst"]["command"].as_str().unwrap();
    assert!(
        page.contains(command) && page.contains("simulated") && page.contains("2 of 2 workloads"),
        "{page}"
    );
    assert!(scratch.read("p.svg").contains("sticky-rr against the best of global-rr, lagvisor"));
    let csv = scratch.shell(&format!("{line} --csv")).text();
    let ratio = suite["workloads"][1]["throughput"]["ratio"].to_string();
    assert!(csv.lines().count() == 7 && csv.lines().nth(5).unwrap().contains(&ratio), "{csv}");
}

#[test]
fn work_that_ends_sooner_is_more_throughput_and_work_that_never_ends_is_not_checked() {
    let scenario = "duration = '100ms'\nscore.metric = 'end-time'\nvariant.endless.thread.job.repeat = 1000
        thread = [{ name = 'job', count = 2, steps = ['run 10ms'], repeat = 1 }]";
    let run = |options| {
        Scratch::with("s.toml", scenario)
            .lagvisor(&format!("suite s.toml --vary host.topology=1,2 {options}"))
    };
    let suite = run("--json").json();
    assert!((number(&suite["workloads"][0]["throughput"]["ratio"]) - 2.0).abs() < 0.01);
    assert_eq!(
        (&suite["workloads"][1]["throughput"], &suite["summary"]["throughput"]["workloads"]),
        (&Value::Null, &json!(1))
    );
    assert!(
        run("").text().contains("Not checked, since host.topology=2 gave no throughput\n  s.toml:endless")
    );
}

#[test]
fn a_lead_that_comes_of_starving_a_hog_counts_for_neither_side() {
    let scenario = "duration = '300ms'\nscore = { metric = 'loops-per-second', tasks = 'work' }
        thread = [{ name = 'work', steps = ['run 1ms'] }, { name = 'hog', steps = ['run forever'] }]";
    for policies in ["fifo,cfs,lagvisor", "lagvisor,fifo"] {
        let suite = Scratch::with("s.toml", scenario)
            .lagvisor(&format!("suite s.toml --policy {policies} --json"))
            .json();
        let workload = &suite["workloads"][0];
        assert_eq!(
            workload["unfair"],
            json!([{ "ahead": "fifo", "behind": "lagvisor", "at_its_due": workload["unfair"][0]["at_its_due"] }])
        );
        let fair_rival = policies.contains("cfs").then_some("cfs");
        assert_eq!(workload["throughput"]["against"].as_str(), fair_rival);
        let work = named(&workload["policies"][usize::from(fair_rival.is_none())]["shares"], "work");
        assert!(number(&work["cpus"]) > 0.99 && (number(&work["due"]) - 0.5).abs() < 0.01, "{work}");
    }
}

#[test]
fn an_option_leaves_out_the_workloads_that_it_does_not_fit() {
    let line = "suite suite/mutex suite/guest-barrier --only numa-dear --duration 20ms --seeds 1";
    let suite = lagvisor(&format!("{line} --vary vm.*.sched.halt_aware=true,false --json")).json();
    assert_eq!(
        (each(&suite["workloads"], "scenario"), &suite["policy"]),
        (vec![&json!("suite/guest-barrier")], &json!("vm.*.sched.halt_aware=false"))
    );
    assert!(
        suite["left_out"][0]["reason"].as_str().unwrap().contains("there is no [[vm]]"),
        "{}",
        suite["left_out"]
    );
    let command = suite["workloads"][0]["throughput"]["command"].as_str().unwrap();
    let points = &Scratch::with("s.toml", "").shell(&format!("{command} --json")).json()["points"];
    assert_eq!(points[1]["score"]["mean"], suite["workloads"][0]["policies"][1]["throughput"]["mean"]);
    assert!(lagvisor(&format!("{line} --set sched.psuh=false")).refusal().contains("did you mean `push`?"));
    assert!(lagvisor("suite --only nmua").refusal().contains("no workload"));
    assert!(lagvisor("suite suite/piars").refusal().contains("did you mean `suite/pairs`?"));
}

#[test]
fn ablation_names_the_workload_that_needs_a_mechanism() {
    let suite = Scratch::with("s.toml", SLEEPER)
        .lagvisor("suite s.toml --policy cfs,lagvisor --ablate --json")
        .json();
    let effect = |name| {
        &suite["ablation"].as_array().unwrap().iter().find(|it| it["mechanism"] == name).unwrap()["latency"]
    };
    assert!(
        number(&effect("wake_preemption")["worst"]["interval"]["low"]) > 1.1,
        "{}",
        effect("wake_preemption")
    );
    assert_eq!(
        (&effect("quota")["worst"], number(&effect("quota")["geometric_mean"]["ratio"])),
        (&Value::Null, 1.0)
    );
}

#[test]
fn the_halves_divide_the_built_in_suite() {
    let names = |half| {
        let suite =
            lagvisor(&format!("suite --policy fifo,fifo --duration 100us --seeds 1 --json {half}")).json();
        Vec::from_iter(each(&suite["workloads"], "name").into_iter().map(Value::to_string))
    };
    let (first, second) = (names("--half 1"), names("--half 2"));
    assert!(
        first.len() >= 15 * 3
            && first.len() == second.len()
            && first.iter().all(|name| !second.contains(name))
    );
}

/// A third of the suite with one seed. Its status also says that the default kept every promise.
#[test]
fn the_default_holds_its_own_on_two_sockets() {
    let suite = lagvisor("suite --only numa --seeds 1 --json").json();
    let throughput = &suite["summary"]["throughput"];
    assert_eq!(throughput["workloads"], 36);
    assert!(number(&throughput["geometric_mean"]["ratio"]) > 1.0, "{throughput:#}");
    assert!(number(&throughput["worst"]["ratio"]) > 0.9, "{throughput:#}");
    let latency = &suite["summary"]["latency"];
    assert!(number(&latency["geometric_mean"]["ratio"]) < 0.9, "{latency:#}");
    assert!(number(&latency["worst"]["ratio"]) < 2.0, "{latency:#}");
}
