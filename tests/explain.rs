//! `lagvisor explain`: its numbers are the scheduler's, its filters hold, and its stories agree with `run`.

use crate::support::{Scratch, lagvisor, number, simulate};

/// A latecomer that is bound to a hog's CPU, beside an idle one.
const BEHIND_A_HOG: &str = r#"
    duration = "50ms"
    host.topology = 2
    thread = [
        { name = "hog", cpus = "0", steps = ["run 1ms", "post go", "run 20ms"], repeat = 1 },
        { name = "late", cpus = "0", setup = ["wait go"], steps = ["run 1ms"], repeat = 1 },
    ]
    [sched]
    wake_preemption = false
    slice = "10ms"
"#;

/// A busy guest, whose vCPUs compete with host threads.
const CROWDED: &str = r#"
    duration = "200ms"
    host.topology = 2
    thread = [{ name = "hog", count = 2, steps = ["run 1ms..9ms", "sleep 100us"] }]
    [[vm]]
    name = "db"
    vcpus = 2
    thread = [{ name = "query", count = 3, steps = ["run 5us..20us", "sleep 10us..50us"] }]
"#;

/// What `explain` prints, with single spaces between the words.
fn explain(scenario: &str, options: &str) -> String {
    squeezed(&Scratch::with("s.toml", scenario).lagvisor(&format!("explain s.toml {options}")).text())
}

fn squeezed(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "no `{phrase}` in: {text}"));
}

#[test]
fn a_pick_shows_the_lags_of_the_textbook_example() {
    let text = squeezed(&lagvisor("explain three-hogs --from 30ms --to 31ms --set costs.switch=0").text());
    assert_says(
        &text,
        &[
            "30.000 ms CPU 0 hog/1 runs: it has the earliest deadline of those that are eligible",
            "virtual time is 10.000 ms",
            "hog/1 1024 0.000 +10.0 ms yes 30.000 <- wins",
            "hog/0 1024 30.000 -20.0 ms no 60.000",
        ],
    );
    assert_eq!(text.matches(" runs: ").count(), 1);
    assert_says(&lagvisor("explain three-hogs --policy cfs").text(), &["it has the least vruntime"]);
}

#[test]
fn a_wake_up_shows_the_cpus_that_were_considered() {
    let scenario = r#"
        host.topology = 3
        thread = [
            { name = "napper", steps = ["sleep 1ms"], repeat = 1 },
            { name = "hog", cpus = "0", start = "500us", steps = ["run forever"] },
        ]"#;
    let text = explain(scenario, "--task napper --from 1ms");
    assert_says(&text, &["CPU 1 napper wakes, and is queued here, not on CPU 0", "considered CPU 1 (idle"]);
    assert!(!text.contains("hog"), "{text}");
}

#[test]
fn filters_choose_the_kernel_and_the_limit_says_how_to_go_on() {
    let (host, guest) = (explain(CROWDED, "--cpu 0-1"), explain(CROWDED, "--cpu db/vcpu1"));
    assert!(host.contains("db/vcpu0 runs") && !host.contains("query"), "{host}");
    assert!(guest.contains("db/vcpu1 db/query/") && !guest.contains("hog"), "{guest}");

    let output = lagvisor("explain three-hogs --from 10ms --limit 2");
    assert_says(&output.stderr, &["stopped after 2 decisions; --from 90"]);
    assert_eq!(output.text().matches(" runs: ").count(), 2);
}

#[test]
fn the_longest_wait_names_its_waker_its_obstacle_and_the_idle_cpus() {
    assert_says(&explain(BEHIND_A_HOG, "--worst --task late --from 11ms"), &["No task waited"]);
    let woken = BEHIND_A_HOG.replace("name = \"hog\",", "name = \"hog\", start = \"1ms\",");
    assert_says(
        &explain(&woken, "--worst"),
        &[
            "late waited 9.00 ms for CPU 0",
            "Who woke it hog. It was queued on CPU 0: it may use no other CPU.",
            "It was held by hog for 9.00 ms.",
            "it does not preempt",
            "None that it may use. Of those that it may not, 1.0 on average.",
            "It ran when the running task's slice was over.",
        ],
    );
}

#[test]
fn explaining_does_not_change_the_run_and_a_guests_story_reaches_the_host() {
    let (report, text) = (simulate(CROWDED, ""), explain(CROWDED, "--worst --task db/query"));
    let threads = report["pools"].as_array().unwrap().iter().find(|pool| pool["name"] == "db/query");
    let wait = &threads.unwrap()["longest_wait"];
    let [from, to] = ["from_ns", "to_ns"].map(|key| (number(&wait[key]) / 1e3).floor() / 1e3);
    assert_says(&text, &[&format!("from {from:.3} ms to {to:.3} ms"), "itself waited", "for a host CPU"]);
}

#[test]
fn a_filter_that_can_match_nothing_is_refused() {
    for (options, cause) in [
        ("--task hgo", "did you mean `hog`?"),
        ("--cpu 1", "there is no CPU 1"),
        ("--cpu db/vcpu0", "there is no vCPU"),
        ("--from 2ms --to 1ms", "is before --from"),
        ("--from 1s", "is after the run"),
        ("--to soon", "--to soon"),
    ] {
        assert_says(&lagvisor(&format!("explain three-hogs {options}")).refusal(), &[cause]);
    }
}
