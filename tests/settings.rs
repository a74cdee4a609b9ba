//! A setting takes effect, or the user is told which key to use.

use crate::support::{Scratch, lagvisor, run, simulate};

const MACHINE: &str = r#"
    duration = "2ms"
    thread = [{ name = "hog", steps = ["run 1ms"] }, { name = "off", count = 0, steps = ["run 1ms"] }]
    vm = [{ name = "a", net = {}, quota = "50ms" }, { name = "b" }]
"#;

#[test]
fn an_option_that_can_have_no_effect_is_refused_with_the_key_to_use() {
    for (options, help) in [
        ("--set sched.halt_aware=false", "use vm.*.sched.halt_aware"),
        ("--set Sched.Spin-Yield=true", "use vm.*.sched.spin_yield"),
        ("--set vm.a.sched.halt_poll=1ms", "use sched.halt_poll"),
        ("--set vm.*.sched.vm_shares=false", "use sched.vm_shares"),
        ("--set vm.b.period=10ms", "vm.NAME.quota"),
        ("--set thread.hog.stagger=1ms", "use `start`"),
        ("--set thread.off.nice=5", "count is 0"),
        ("--set vm.a.net.helper_slice=1ms", "signal=deferred"),
        ("--set vm.a.net.signal_wait=1ms", "signal=deferred"),
        ("--set vm.a.net.mergeable=false --set vm.a.net.rx_buffer=4k", "without `mergeable`"),
        ("--set score.metric=throughput --set score.tasks=a", "whole network"),
        ("--set vm.*.count=0 --guest-policy cfs", "use --policy"),
    ] {
        let message = run(MACHINE, &format!("--platform sim {options}")).refusal();
        assert!(message.contains("has no effect") && message.contains(help), "{options}: {message}");
    }
    for command in ["run", "show", "explain", "compare", "sweep --vary seed=1"] {
        let message = lagvisor(&format!("{command} three-hogs --set sched.busy_halt=false")).refusal();
        assert!(message.contains("use vm.*.sched.busy_halt"), "{command}: {message}");
    }
    let message = lagvisor("run three-hogs --platform kvm --set costs.switch=5us").refusal();
    assert!(message.contains("on the real clock") && message.contains("--platform sim"), "{message}");
}

#[test]
fn an_option_that_has_an_effect_somewhere_passes_in_silence() {
    let scratch = Scratch::with("s.toml", MACHINE);
    for line in [
        "run s.toml --platform sim --set vm.*.period=10ms --set thread.*.nice=5 --set costs.exit=2us",
        "run s.toml --platform sim --policy cfs --set sched.tick=250us --set sched.slice=3ms --set vm.b.count=0",
        "sweep s.toml --vary thread.hog.count=1,2 --set thread.hog.stagger=1ms",
        "compare s.toml --policy lagvisor,lagvisor --ablate --set thread.hog.slice=1ms",
    ] {
        let output = scratch.lagvisor(line);
        assert_eq!((output.status, output.stderr.as_str()), (Some(0), ""), "{line}");
    }
}

#[test]
fn a_setting_that_only_this_policy_ignores_is_warned_of() {
    for (options, help) in [
        ("--policy cfs --set thread.hog.slice=1ms", "sched.task_slices=true"),
        ("--set sched.task_slices=false --set vm.a.net.worker_slice=1ms", "sched.task_slices=true"),
        ("--set vm.a.sched.tick=1ms", "vm.*.sched.tickless=false"),
        ("--policy global-rr --set vm.b.shares=2", "sched.vm_shares=true"),
        ("--policy global-rr --set thread.hog.nice=5", "no weights"),
        ("--policy cfs --set sched.adaptive_slice=true", "own pick"),
        ("--policy fifo --set sched.slice=1ms", "no slices"),
        ("--set vm.a.sched.policy=fifo --policy cfs", "--policy cfs replaces it"),
        ("--set sched.quota=false", "s.toml:4: `quota` has no effect"),
    ] {
        let warnings = simulate(MACHINE, options)["warnings"].clone();
        assert!(warnings[0].as_str().is_some_and(|it| it.contains(help)), "{options}: {warnings}");
    }
    let line = "compare s.toml --policy cfs --set thread.hog.slice=1ms";
    let stderr = Scratch::with("s.toml", MACHINE).lagvisor(line).stderr;
    assert_eq!(stderr.matches("`slice` has no effect under cfs").count(), 1, "{stderr}");
}

#[test]
fn a_stored_scenario_with_such_a_key_still_runs_and_so_does_its_trace() {
    let scratch = Scratch::with("s.toml", format!("sched.halt_aware = false\n{MACHINE}"));
    let report = scratch.lagvisor("run s.toml --platform sim --json --trace t.txt").json();
    let warning = report["warnings"][0].as_str().unwrap();
    assert!(warning.starts_with("s.toml:1: ") && warning.ends_with("use vm.*.sched.halt_aware"), "{warning}");
    assert_eq!(scratch.lagvisor("report t.txt --json").json()["scenario"], report["scenario"]);
}
