//! What a run prints and writes: its tables, its JSON and its trace.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};
use std::{fs, thread, time};

use serde_json::{Value, json};

use crate::support::{Scratch, command, lagvisor, named, number, output, run, simulate};

const MIXED: &str = r#"
    duration = "100ms"
    host.topology = 3
    thread = [{ name = "t", count = 5, steps = ["run 100us..2ms", "sleep 100us..2ms"] }]
    vm = [{ name = "v", vcpus = 2, thread = [{ name = "t", count = 3, steps = ["run 0..1ms", "sleep 0..3ms"] }] }]
"#;

/// The time in nanoseconds, the event and the fields of each line of a trace.
pub fn events(trace: &str) -> impl Iterator<Item = (u64, &str, HashMap<&str, &str>)> {
    trace.lines().filter(|line| !line.starts_with('#')).map(|line| {
        let [head, event, fields] = line.splitn(3, ": ").collect::<Vec<_>>()[..] else { panic!("{line}") };
        let at = head.rsplit(' ').next().unwrap().replace('.', "").parse().unwrap();
        (at, event, fields.split(' ').filter_map(|field| field.split_once('=')).collect())
    })
}

#[test]
fn the_same_seed_gives_the_same_bytes_and_another_does_not() {
    let outputs = ["7", "7", "8"].map(|seed| {
        let scratch = Scratch::with("s.toml", MIXED);
        let json =
            scratch.lagvisor(&format!("run s.toml --platform sim --json --trace t.txt --seed {seed}")).text();
        (json, scratch.read("t.txt"))
    });
    assert!(outputs[0] == outputs[1]);
    assert_ne!(events(&outputs[0].1).count(), events(&outputs[2].1).count());
}

#[test]
fn the_trace_alone_gives_the_reports_figures() {
    let scratch = Scratch::with("s.toml", MIXED);
    let report = scratch.lagvisor("run s.toml --platform sim --json --trace t.txt").json();
    let trace = scratch.read("t.txt");
    let (mut totals, mut running, mut waiting) = (HashMap::new(), HashMap::new(), HashMap::new());
    let mut add = |task, key, more: u64| *totals.entry((task, key)).or_insert(0) += more;
    let (mut longest, mut now) = (0, 0);
    for (at, event, fields) in events(&trace) {
        assert!(at >= now);
        now = at;
        match event {
            "sched_waking" => assert_eq!(waiting.insert(fields["comm"], at), None),
            "sched_wakeup" => assert_eq!(waiting[fields["comm"]], at),
            "sched_migrate_task" => add(fields["comm"], "migrations", 1),
            "sched_switch" => {
                let (prev, next) = (fields["prev_comm"], fields["next_comm"]);
                if fields["prev_pid"] != "0" {
                    add(prev, "run_ns", at - running.remove(prev).unwrap());
                    if fields["prev_state"] == "R" {
                        add(prev, "preemptions", 1);
                        waiting.insert(prev, at);
                    }
                }
                if fields["next_pid"] != "0" {
                    longest = longest.max(at - waiting.remove(next).unwrap());
                    add(next, "switches", 1);
                    running.insert(next, at);
                }
            }
            _ => assert!(event.starts_with("lagvisor_"), "{event}"),
        }
    }
    running.into_iter().for_each(|(task, since)| add(task, "run_ns", now - since));
    assert!(totals.len() > 20 && now == 100_000_000);
    for ((task, key), total) in totals {
        assert_eq!(named(&report["tasks"], task)[key], total, "{key} of {task}");
    }
    let reported =
        ["t", "v/vcpu*"].map(|pool| number(&named(&report["pools"], pool)["wait_ns"]["max"]) as u64);
    assert_eq!(reported.into_iter().max(), waiting.values().map(|since| now - since).chain([longest]).max());
}

#[test]
fn what_a_scenario_lacks_is_null() {
    let report = simulate(MIXED, "");
    assert!(
        [&report["net"], &report["score"], &report["arch"], &report["tasks"][0]["finished_ns"]]
            .iter()
            .all(|it| it.is_null())
    );
    let unfinished =
        run(MIXED, "--platform sim --json --set score.metric=end-time --set thread.t.repeat=1000");
    assert!(unfinished.stderr.contains("5 threads had not ended"), "{}", unfinished.stderr);
    assert_eq!(unfinished.json()["score"], Value::Null);
}

#[test]
fn thousands_of_tasks_make_a_short_page() {
    let options = "--platform sim --duration 5ms --set thread.t.count=3000 --set vm.v.count=40";
    let page = run(MIXED, options).text();
    assert!(
        page.lines().count() < 70 && page.contains("t (3,000)") && page.contains("v/vcpu* (80)"),
        "{page}"
    );
    assert!(run(MIXED, &format!("{options} --all-tasks")).text().contains("\nt/2999 "));
}

#[test]
fn the_engineers_tables_show_a_known_wait() {
    let scenario = r#"
        sched.policy = "fifo"
        costs = { switch = 0, kick = 0, step = 0 }
        thread = [
          { name = "first", steps = ["run 3ms"], repeat = 1 },
          { name = "second", start = "1ms", steps = ["run 1ms"], repeat = 1 },
        ]"#;
    let page = run(scenario, "--platform sim --latency --percentiles --histograms").text();
    let page = page
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n")
        .collect::<String>();
    for expected in [
        "second | 1.000 ms | 1 | avg: 2.000 ms | max: 2.000 ms | max start: 0.001000 s | max end: 0.003000 s\nfirst |",
        "TOTAL: | 4.000 ms | 2 |",
        "50.0th: 2000 (1 samples)\n75.0th: 2000 (0 samples)",
        "second: wait\nnsecs : count distribution\n1048576 -> 2097151 : 1 |****",
    ] {
        assert!(page.contains(expected), "{expected}\n{page}");
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let mut command = command("run three-hogs --platform sim --json --set thread.hog.count=2000");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stderr)), (Some(0), ""));
}

const OLD_TRACE: &str = include_str!("fixtures/v1/trace.txt");

#[test]
fn a_trace_that_cannot_be_written_whole_leaves_the_old_one() {
    let scratch = Scratch::with("t.txt", OLD_TRACE);
    let output = scratch.limited("-f 8", "run three-hogs --platform sim --duration 100s --trace t.txt");
    assert!(output.status == Some(1) && output.stderr.contains("cannot write t.txt"), "{output:?}");
    assert_eq!(
        (scratch.read("t.txt").as_str(), fs::read_dir(scratch.path("")).unwrap().count()),
        (OLD_TRACE, 1)
    );
}

/// Runs `lagvisor LINE` in `scratch` until it has opened a named pipe and exported `bytes` to it, and then
/// interrupts it as `timeout` does: twice at once.
fn interrupted(scratch: &Scratch, line: &str, bytes: usize) -> std::process::Output {
    scratch.shell("mkfifo pipe").text();
    let mut command = command(&format!("{line} --perfetto pipe"));
    let child =
        command.current_dir(scratch.path("")).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (pipe, (sender, exported)) = (scratch.path("pipe"), std::sync::mpsc::channel());
    thread::spawn(move || sender.send(fs::File::open(pipe).unwrap().read_exact(&mut vec![0; bytes])));
    exported.recv_timeout(time::Duration::from_secs(60)).unwrap().unwrap();
    Command::new("sh").args(["-c", "kill -INT $0 $0", &child.id().to_string()]).status().unwrap();
    child.wait_with_output().unwrap()
}

#[test]
fn an_interrupted_comparison_says_so_and_replaces_no_file() {
    let scratch = Scratch::with("t.txt", "");
    let output = interrupted(&scratch, "compare three-hogs --duration 300d --html t.txt", 0);
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && said.contains("error: interrupted"), "{output:?}");
    assert_eq!(scratch.read("t.txt"), "");
}

#[test]
fn an_interrupted_run_reports_what_it_has_and_replaces_no_file() {
    let scratch = Scratch::with("t.txt", OLD_TRACE);
    let output =
        interrupted(&scratch, "run three-hogs --platform sim --duration 300d --json --trace t.txt", 1000);
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((output.status.code(), report["ending"].as_str()), (Some(1), Some("interrupted")));
    assert!(number(&report["tasks"][0]["run_ns"]) > 0.0);
    assert_eq!(scratch.read("t.txt"), OLD_TRACE);
    assert!(scratch.read("t.txt.partial").ends_with("lagvisor_end: ending=interrupted\n"));
}

#[test]
fn a_promise_that_the_policy_does_not_make_is_a_warning() {
    let kept = lagvisor("run three-hogs --platform sim");
    assert_eq!((kept.stdout.matches("  kept  ").count(), kept.stderr.as_str()), (5, ""), "{}", kept.stdout);

    let starved = lagvisor("run three-hogs --platform sim --policy fifo");
    assert!(starved.stderr.starts_with("warning: bounded lag: at 900 ms, hog/"), "{}", starved.stderr);
    assert!(starved.text().contains("not kept     100%  at 900 ms, hog/0 was 600 ms ahead of its share"));
    let report = lagvisor("run three-hogs --platform sim --policy fifo --json").json();
    assert_eq!(
        report["promises"][0],
        json!({ "name": "bounded lag", "made": false, "kept": false, "checked": 1.0 })
    );
    assert_eq!(report["violations"][0]["binding"], false);
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_standard_output_fails_the_command() {
    for line in ["run three-hogs --platform sim", "compare three-hogs --json", "list", "show stream"] {
        let output = output(command(line).stdout(fs::File::create("/dev/full").unwrap()));
        assert!(output.status == Some(1) && output.stderr.contains("No space left"), "{line}: {output:?}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_long_run_takes_no_more_memory_with_or_without_a_trace() {
    // Keeping 64 bytes for each of 200,000 switches would take the whole of this limit.
    let (scratch, limit) = (Scratch::with("s.toml", MIXED), "-d 12288");
    let line = "run s.toml --platform sim --json --duration 4s --set sched.slice=20us";
    for trace in ["", "--trace /dev/null"] {
        let report = scratch.limited(limit, &format!("{line} {trace}")).json();
        let switches: f64 =
            report["pools"].as_array().unwrap().iter().map(|pool| number(&pool["switches"])).sum();
        assert!(switches > 200_000.0, "{switches}");
    }
}

#[test]
fn what_to_try_next_can_be_pasted_into_a_shell() {
    let scratch = Scratch::with("it's $(x).toml", MIXED);
    let mut command = command("run --platform sim");
    command.arg("it's $(x).toml").current_dir(scratch.path("")).env("LAGVISOR_COMMAND", "cargo xtask");
    let page = output(&mut command).text();
    assert!(page.contains("\n  cargo xtask compare 'it'\\''s $(x).toml'\n"), "{page}");
}

#[test]
fn a_run_that_records_nothing_can_still_be_interrupted() {
    let scratch = Scratch::with(
        "t.txt",
        "thread = [{ name = 'quiet', steps = [{ repeat = 'forever', steps = ['run 1us'] }] }]",
    );
    let output = interrupted(&scratch, "run t.txt --platform sim --duration 300d --json", 0);
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((output.status.code(), report["ending"].as_str()), (Some(1), Some("interrupted")));
}

#[test]
fn other_tasks_cost_a_score_no_precision_and_those_that_never_start_cost_none_at_all() {
    let report = |others: u32, start: &str| {
        let scenario = format!(
            r#"duration = "300ms"
            score = {{ metric = "loop-p50", tasks = "x" }}
            host.topology = 2
            thread = [
              {{ name = "x", cpus = 0, steps = ["run 10us..20us", "sleep 1050us..1300us"] }},
              {{ name = "other", count = {others}, cpus = 1, start = "{start}", steps = ["sleep 1s"] }},
            ]"#
        );
        let report = simulate(&scenario, "");
        (report["score"].clone(), report["tasks"][0]["turn_ns"].clone())
    };
    let alone = report(0, "0");
    assert_eq!(report(5000, "10s"), alone);
    assert_eq!(report(5000, "0").0, alone.0);
}
