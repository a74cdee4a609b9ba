//! A policy and a guest program of one's own run unchanged on every platform, and the watchdog works there.

use crate::support::{Scratch, run};

fn calling(program: &str) -> String {
    format!(
        r#"
        host.topology = 1
        [[vm]]
        name = "app"
        vcpus = 1
        thread = [
            {{ name = "hog", steps = ["run 5ms"], repeat = 1 }},
            {{ name = "main", steps = ["call {program}"], repeat = 1 }},
        ]"#
    )
}

/// Under the example policy, the example program gives the right answer.
fn examples_run(platform: &str) {
    let report = run(&calling("primes"), &format!("{platform} --policy example --json")).json();
    let counts = "1229 primes up to 10000\n2262 primes up to 20000\n3245 primes up to 30000\n";
    assert_eq!(report["vms"][0]["console"], counts);
    assert_eq!(report["vms"][0]["sched"]["policy"], "example");
}

/// A policy with state and a timer keeps its values, in the host and in a guest.
fn a_policy_has_state(platform: &str) {
    let scenario = r#"
        duration = "400ms"
        host.topology = 1
        thread = [{ name = "hog", steps = ["run forever"] }]
        vm = [{ name = "app", vcpus = 1, thread = [{ name = "hog", count = 2, steps = ["run forever"] }] }]"#;
    let scratch = Scratch::with("s.toml", scenario);
    scratch.lagvisor(&format!("run s.toml {platform} --policy decay --trace t.txt")).text();
    let trace = scratch.read("t.txt");
    for start in ["lagvisor_value: comm=hog ", "lagvisor_value: guest=app comm=app/hog/0 "] {
        let values =
            trace.lines().filter(|line| line.contains(start)).filter_map(|line| line.split_once("value="));
        let usage: Vec<u64> = values.map(|(_, value)| value.parse().unwrap()).collect();
        // Only the timer lowers it.
        assert!(usage.iter().any(|&us| us > 4000) && !usage.is_sorted(), "{start}: {usage:?}");
    }
}

fn a_greedy_thread_is_named(platform: &str) {
    let output = run(&calling("greedy"), platform);
    assert_eq!(output.status, Some(1));
    assert!(output.stderr.contains("ran a thread that never awaits: app/main"), "{}", output.stderr);
}

#[test]
fn in_the_simulator() {
    examples_run("--platform sim");
    a_policy_has_state("--platform sim");
    a_greedy_thread_is_named("--platform sim");
}

#[test]
#[cfg(feature = "images")]
fn under_qemu() {
    for platform in ["--arch x86_64 --clock real", "--arch s390x --clock virtual"] {
        examples_run(platform);
        a_policy_has_state(platform);
        a_greedy_thread_is_named(platform);
    }
}

#[cfg(all(feature = "images", target_os = "linux", target_arch = "x86_64"))]
mod kvm {
    #[test]
    fn the_examples_and_the_watchdog_work() {
        super::examples_run("--platform kvm");
        super::a_policy_has_state("--platform kvm");
        super::a_greedy_thread_is_named("--platform kvm");
    }
}

#[test]
fn the_example_policy_decides_by_its_own_rule() {
    let text = Scratch::with("s.toml", calling("primes")).lagvisor("explain s.toml --policy example").text();
    assert!(text.contains("app/main runs: it has had the least CPU time for its weight"), "{text}");
    assert!(include_str!("../policies/example.rs").lines().count() < 80);
}

#[test]
fn a_call_needs_a_guest_and_a_program() {
    assert!(run(&calling("prime"), "").refusal().contains("did you mean `primes`?"));
    let on_host = run(r#"thread = [{ name = "a", steps = ["call primes"] }]"#, "").refusal();
    assert!(on_host.contains("only a guest's thread"), "{on_host}");
}
