//! `lagvisor report` of traces as real tracing leaves them: with events missing, early, or numbered otherwise.
//! The crate `lagvisor-trace` also damages random traces.

use serde_json::{Value, json};

use crate::support::{Scratch, named, number};
use crate::traces::{BUSY, line, longest, report, switch};

/// The figure at `pointer` of the task with this pid, in microseconds.
#[track_caller]
fn micros(report: &Value, pid: u32, pointer: &str) -> f64 {
    let task = report["tasks"].as_array().unwrap().iter().find(|task| task["pid"] == pid).unwrap();
    number(task.pointer(pointer).unwrap()) / 1e3
}

fn waking(running: u32, cpu: u32, micros: u64, task: u32, last_cpu: u32) -> String {
    line(running, cpu, micros, &format!("sched_waking: comm=t pid={task} prio=120 target_cpu={last_cpu:03}"))
}

#[test]
fn states_that_are_one_too_high_are_told_by_the_idle_task() {
    let lines = [
        switch(0, 0, 0, "S", 1),
        switch(0, 100, 1, "S", 2),
        switch(0, 170, 2, "D", 1),
        switch(0, 200, 1, "D", 0),
    ];
    let shifted = report(lines.concat().replace("t:0", "swapper/0:0")).json();
    assert_eq!((micros(&shifted, 1, "/wait_ns/max"), micros(&shifted, 2, "/wait_ns/max")), (70.0, 0.0));
    assert!(shifted["warnings"].to_string().contains("one too high"));
}

#[test]
fn no_wait_counts_until_every_ring_has_begun_however_late_the_trace_says_so() {
    // The second is more than the reader looks ahead.
    for turns in [2, 280_000] {
        let turn = |turn: u64| switch(0, turn * 10, 1 + turn as u32 % 2, "R", 2 - turn as u32 % 2);
        let (early, end): (String, _) = ((0..turns).map(turn).collect(), turns * 10);
        let late = [switch(1, end, 3, "S", 0), switch(0, end + 1, 1, "R", 2), switch(0, end + 5, 2, "S", 1)]
            .concat();
        let report = report(format!("{early}##### CPU 1 buffer started ####\n{late}")).json();
        assert_eq!(
            (longest(&report), number(&report["cpus"][1]["unknown_ns"])),
            (("t:1", 4e3), end as f64 * 1e3)
        );
        assert_eq!(number(&report["pools"][0]["wait_ns"]["count"]), 1.0);
        assert!(report["warnings"].to_string().contains("whole only from 10"), "{}", report["warnings"]);
    }
}

#[test]
fn a_turn_whose_end_is_missing_lasts_until_its_last_line_and_the_rest_is_unknown() {
    let lines = [
        switch(0, 0, 0, "R", 1),
        line(1, 0, 30, "irq: 4"),
        switch(0, 900, 0, "R", 1),
        switch(0, 1000, 1, "S", 0),
    ];
    let json = report(lines.concat()).json();
    assert_eq!(["/run_ns", "/unknown_ns"].map(|figure| micros(&json, 1, figure)), [130.0, 870.0]);
    assert_eq!(json["cpus"], json!([{ "id": 0, "busy_ns": 130_000, "unknown_ns": 870_000 }]));
    let table = Scratch::with("t.txt", lines.concat()).lagvisor("report t.txt").stdout;
    assert!(table.contains("unknown    87.0%") && table.contains("13.0%   870 us"), "{table}");
}

#[test]
fn a_turn_whose_start_is_missing_is_as_long_as_the_kernel_says() {
    let turn = |at| {
        let runtime =
            line(1, 1, at + 450, "sched_stat_runtime: comm=t pid=1 runtime=400000 [ns] vruntime=9 [ns]");
        [waking(2, 0, at, 1, 1), runtime, switch(1, at + 450, 1, "S", 0)].concat()
    };
    assert_eq!(micros(&report([0, 1000, 2000].map(turn).concat()).json(), 1, "/run_ns"), 1200.0);
}

#[test]
fn sched_waking_may_come_before_the_sleep_and_names_the_last_cpu() {
    let start = [switch(0, 0, 0, "R", 1), switch(1, 0, 0, "R", 2)].concat();
    let early = [waking(2, 1, 10, 1, 0), switch(0, 12, 1, "S", 3)].concat();
    let woken = report([&start[..], &early, &switch(0, 92, 3, "S", 1)].concat()).json();
    assert_eq!(longest(&woken), ("t:1", 80e3));
    // If it never runs again, that wake-up only kept it from an earlier sleep.
    let asleep = report([&start[..], &early, &line(3, 0, 92, "irq: 4")].concat()).json();
    assert_eq!(["/wait_ns/max", "/unknown_ns"].map(|figure| micros(&asleep, 1, figure)), [0.0; 2]);

    let moved = line(1, 0, 11, "sched_migrate_task: comm=t pid=3 prio=120 orig_cpu=5 dest_cpu=1");
    let report = report([start, waking(1, 0, 10, 3, 5), moved, switch(1, 70, 2, "S", 3)].concat()).json();
    assert_eq!(
        (longest(&report), &report["trace"]["longest_waits"][0]["cpu"]),
        (("t:3", 60e3), &json!("CPU 1"))
    );
    assert_eq!(named(&report["tasks"], "t:3")["migrations"], 1);
}

#[test]
fn perf_in_a_container_gives_each_task_once_and_cannot_tell_an_interrupt() {
    let trace = "
        web 5 [000] 9.000: sched:sched_waking: comm=log pid=7002 prio=120 target_cpu=000
        web 5 [000] 9.003: sched:sched_switch: web:7001 [120] S ==> log:7002 [120]
        log 6 [000] 9.004: sched:sched_switch: log:7002 [120] S ==> swapper/0:0 [120]";
    let report = report(trace).json();
    assert_eq!((report["tasks"].as_array().unwrap().len(), micros(&report, 7001, "/run_ns")), (2, 3000.0));
    let story = report["trace"]["longest_waits"][0]["story"][0].as_str().unwrap();
    assert!(
        story.starts_with("Who woke it: web, or an interrupt") && report["warnings"] == json!([]),
        "{story}"
    );
}

#[test]
fn a_thread_that_enters_a_guest_is_a_vcpu() {
    let pair =
        |at| [line(1, 0, at, "kvm_entry: vcpu 0"), line(1, 0, at + 5, "kvm_exit: reason HLT")].concat();
    let report =
        report([switch(0, 0, 2, "S", 1), pair(10), pair(20), switch(0, 30, 1, "S", 0)].concat()).json();
    let [vcpu, thread] = ["t:1", "t:2"].map(|name| named(&report["tasks"], name));
    assert_eq!(
        json!([vcpu["kind"], vcpu["exits"], thread["kind"], thread["exits"]]),
        json!(["vcpu", 2, "thread", null])
    );
}

#[test]
fn no_wait_spans_the_records_that_lagvisors_own_trace_has_lost() {
    let scratch = Scratch::with("s.toml", BUSY);
    let run = scratch.lagvisor("run s.toml --platform sim --set warmup=0 --json --trace t.txt").json();
    let trace = scratch.read("t.txt");
    // As a full ring did: the host's records from 20 ms to 40 ms become one line that counts them.
    let (mut lost, mut text) = (false, String::new());
    for line in trace.split_inclusive('\n') {
        if !line.contains(" 0.02") && !line.contains(" 0.03")
            || line.starts_with('#')
            || line.contains("guest")
        {
            text += line;
        } else if !std::mem::replace(&mut lost, true) {
            text += "t-0 [000] d..2. 0.020000000: lagvisor_lost: count=9\n";
        }
    }
    let lossy = report(text).json();
    for (whole, part) in run["tasks"].as_array().unwrap().iter().zip(lossy["tasks"].as_array().unwrap()) {
        for figure in ["/run_ns", "/wait_ns/max"] {
            assert!(
                number(part.pointer(figure).unwrap()) <= number(whole.pointer(figure).unwrap()),
                "{part}"
            );
        }
    }
    assert!(lossy["cpus"].as_array().unwrap().iter().all(|cpu| number(&cpu["unknown_ns"]) >= 20e6));
}
