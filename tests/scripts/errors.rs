//! A script that is wrong or runs away is stopped, and the error says why and where.

use super::{HOGS, MIXED, folder};

/// The error of a script that compiles, and fails while it runs.
#[track_caller]
fn failure(scenario: &str, script: &str) -> String {
    let output = folder(scenario, script).lagvisor("run s.toml --policy p.rhai");
    assert_eq!(output.status, Some(1), "{script}: {}", output.stderr);
    output.stderr
}

#[track_caller]
fn assert_fails(scenario: &str, cases: &[(&str, &str)]) {
    for (script, cause) in cases {
        let error = failure(scenario, script);
        assert!(error.contains(cause) && error.contains("--> p.rhai:1:"), "{script}: {error}");
    }
}

#[test]
fn an_error_has_the_line_the_time_and_the_queue() {
    let script = "fn added(task) { task.left = 2; }\nfn ran(task) { task.left -= 1; }\nfn order(task) {\n    6 / task.left\n}";
    let error = failure(HOGS, script);
    for part in [
        "error: the policy `p.rhai` failed: Division by zero",
        "--> p.rhai:4:",
        "4 |     6 / task.left",
        "at 12.0 ms of simulated time, on CPU 0:",
        "hog/0 waits, weight 1024, left 0\n    hog/1 waits, weight 1024, left 1",
    ] {
        assert!(error.contains(part), "{part}: {error}");
    }
}

#[test]
fn an_error_in_a_guest_names_the_guests_tasks() {
    let output = folder(MIXED, "fn ran(task) { task.level }").lagvisor("run s.toml --guest-policy p.rhai");
    assert_eq!(output.status, Some(1));
    assert!(
        output.stderr.contains("failed: v/t/") && output.stderr.contains("has no `level`"),
        "{}",
        output.stderr
    );
}

#[test]
fn a_wrong_answer_or_a_wrong_use_is_named() {
    assert_fails(
        MIXED,
        &[
            ("fn pick(cpu) {}", "`pick` must return one of `cpu.waiters`, and returned nothing"),
            ("fn order() { 1.5 }", "`order` must return a whole number"),
            ("fn turn() { true }", "`turn` must return a time"),
            ("fn select_cpu() { 3 }", "must return a CPU that the task may use, or nothing, and returned 3"),
            ("fn steal(victim) { victim }", "`steal` must return one of `victim.waiters`"),
            ("fn balance(tasks) { tasks[0].move_to(-1) }", "may not use CPU -1"),
            ("fn balance() { random(2) }", "`random` cannot be used in `balance`"),
            ("fn woke(task) { task.weight = 1; }", "`weight` is the scheduler's"),
            ("fn select_cpu(task, cpus) { cpus[0].n = 1; }", "`n` cannot be set on CPU 0"),
            ("fn values(task) { task.n = 1; #{} }", "`values` cannot change anything"),
            ("fn values(task) { #{ n: random(2) } }", "`random` cannot be used in `values`"),
            (r#"fn init() { throw "no good"; }"#, "failed: no good"),
        ],
    );
}

#[test]
fn limits_stop_a_script_that_runs_away() {
    assert_fails(
        HOGS,
        &[
            ("fn pick() { loop {} }", "too many operations"),
            ("fn pick() { loop { try { loop {} } catch {} } }", "too many operations"),
            ("fn turn() { for i in 0..200000 {} ms(1) }", "too many operations"),
            ("fn down(n) { down(n + 1) } fn pick() { down(0) }", "nested too deeply"),
            ("fn pick() { let a = [1]; loop { a += a; } }", "too much memory"),
            (r#"fn pick() { let s = "x"; loop { s += s; } }"#, "too much memory"),
            // Each of these values is within Rhai's own limits.
            ("fn init(cpu) { for i in 0..9999 { let a = []; a.pad(9999, 0); cpu[`n${i}`] = a; } }", "64 MiB"),
            ("fn pick() { let f = || 0; loop { let g = f; let a = blob(999); f = || [a, g]; } }", "64 MiB"),
            ("fn pick() { sleep(1000) }", "cannot sleep"),
        ],
    );
}

#[test]
fn a_script_has_no_way_to_a_file_or_the_real_clock() {
    let scratch = folder(HOGS, r#"import "other" as other;"#);
    std::fs::write(scratch.path("other.rhai"), "").unwrap();
    assert!(scratch.lagvisor("run s.toml --policy p.rhai").refusal().contains("import"));
    assert_fails(HOGS, &[("fn init() { timestamp() }", "Function not found: timestamp")]);
}

#[test]
fn a_script_that_cannot_be_right_is_refused_before_it_runs() {
    let deep = format!("fn order() {{ {}1{} }}", "(".repeat(5000), ")".repeat(5000));
    for (script, cause) in [
        ("\nfn order(task) { 1 + }", "--> p.rhai:2:"),
        ("fn preempt(a, b) { true }", "did you mean `preempts`?"),
        ("fn pick(a, b) { a }", "write fn pick(cpu)"),
        ("let count = 0;", "no function can see `count`"),
        ("const NEXT = { let n = 0; || n += 1 };", "`NEXT` holds a function"),
        ("const SCHED = #{ slise: ms(1) };", "did you mean `slice`?"),
        ("const T = now();", "`now` cannot be used outside a function"),
        (r#"fn init() { eval("1") }"#, "eval"),
        ("loop {}", "too many operations"),
        (&deep, "complexity"),
        (&" ".repeat(300_000), "over the limit of 256 KiB"),
    ] {
        let refusal = folder(HOGS, script).lagvisor("run s.toml --policy p.rhai").refusal();
        assert!(refusal.contains(cause), "{cause}: {refusal}");
    }
    let missing = folder(HOGS, "").lagvisor("run s.toml --policy q.rhai").refusal();
    assert!(missing.contains("cannot read q.rhai"), "{missing}");
}

#[test]
fn a_script_that_was_saved_on_windows_runs() {
    let scratch = folder(HOGS, "\u{feff}fn order(task) {\r\n    -task.id\r\n}\r\n");
    assert_eq!(scratch.lagvisor("run s.toml --policy p.rhai --json").json()["tasks"][0]["run_ns"], 0);
}
