//! Conditions, timers, busy waits and timed blocks, in the simulator.

use serde_json::Value;

use crate::support::{named, number, run, simulate};

/// A scenario of threads called `a`, `b` and so on, each with these keys, on two CPUs.
fn threads(tables: &[&str]) -> String {
    let table = |(name, keys)| format!("[[thread]]\nname = '{name}'\n{keys}\n");
    format!("host.topology = 2\n{}", String::from_iter(('a'..).zip(tables).map(table)))
}

fn end_ms(report: &Value, task: &str) -> f64 {
    (number(&named(&report["tasks"], task)["finished_ns"]) / 1e6).round()
}

#[test]
fn a_signal_wakes_one_waiter_a_broadcast_all_and_neither_is_remembered() {
    let waiters = "count = 3\nstart = '1ms'\nstagger = '100us'\nrepeat = 1\nsteps = ['lock m', 'await c m', 'unlock m']";
    let waker = "repeat = 1\nsteps = ['signal c', 'sleep 5ms', 'lock m', 'signal c', 'sleep 2ms', 'unlock m', 'sleep 3ms', 'broadcast c']";
    let report = simulate(&threads(&[waiters, waker]), "");
    assert_eq!(["a/0", "a/1", "a/2"].map(|task| end_ms(&report, task)), [7.0, 10.0, 10.0]);
}

#[test]
fn a_condition_that_nobody_signals_is_a_deadlock() {
    let output = run(&threads(&["steps = ['await c', 'run 1ms']"]), "--platform sim");
    assert_eq!(output.status, Some(1));
    assert!(output.stderr.contains("the condition `c`, signalled by no thread"), "{}", output.stderr);
}

#[test]
fn a_late_timer_starts_afresh_unless_it_is_absolute() {
    for (timer, end) in [("timer 10 ms", 66.0), ("timer 10ms absolute", 51.0)] {
        let keys = format!("start = '1ms'\nrepeat = 5\nsetup = ['run 25ms']\nsteps = ['{timer}']");
        assert_eq!(end_ms(&simulate(&threads(&[&keys]), ""), "a"), end, "{timer}");
    }
}

#[test]
fn threads_that_share_a_timer_take_turns_at_its_periods() {
    let report = simulate(&threads(&["count = 2\nrepeat = 2\nsteps = ['timer 10ms tick']"]), "");
    assert_eq!(end_ms(&report, "a/0") + end_ms(&report, "a/1"), 30.0 + 40.0);
}

#[test]
fn a_busy_wait_counts_time_on_the_clock_and_a_run_time_on_a_cpu() {
    for (step, ends) in [("busy 60ms", 60.0..67.0), ("run 60ms", 114.0..124.0)] {
        let keys = format!("cpus = '0'\nrepeat = 1\nsteps = ['{step}']");
        let report = simulate(&threads(&[&keys, "cpus = '0'\nsteps = ['run forever']"]), "");
        assert!(ends.contains(&end_ms(&report, "a")), "{step}");
    }
}

#[test]
fn a_timed_block_cuts_a_sleep_short_and_leaves_the_blocks_inside_it() {
    let steps = "{ repeat = 2, steps = [{ for = '10ms', steps = [{ repeat = 9, steps = ['sleep 4ms'] }] }, 'run 1ms'] }";
    assert_eq!(end_ms(&simulate(&threads(&[&format!("repeat = 1\nsteps = [{steps}]")]), ""), "a"), 22.0);
}

#[test]
fn steps_that_cannot_work_are_refused() {
    let cases = [
        ("'await c m'", "does not hold this mutex"),
        ("{ for = '1s', steps = ['lock m', 'run 1ms', 'unlock m'] }", "cannot take or release a mutex"),
        ("{ for = '1s', steps = [{ for = '1ms', steps = ['run 1us'] }] }", "inside another"),
        ("{ for = '1s', steps = ['yield'] }", "without taking time"),
        ("'timer 10'", "has no unit"),
        ("'signal c', 'await c'", "without taking time"),
    ];
    for (steps, cause) in cases {
        let refusal = run(&threads(&[&format!("steps = [{steps}]")]), "--platform sim").refusal();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
