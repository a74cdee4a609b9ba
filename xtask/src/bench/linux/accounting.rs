//! Holds `lagvisor report` against Linux's own accounting of the same tasks, as each of three tools records them.

use std::fs;

use lagvisor_images::Result;
use xshell::{Shell, cmd};

use crate::bench::compare::Report;
use crate::lagvisor;
use crate::linux::{COMMAND_LINE, Initramfs};
use crate::shell::target_dir;

const TASKS: [&str; 5] = ["hog0", "hog1", "hog2", "napper0", "napper1"];

/// Time is counted in instructions. On the real clock, a pause of QEMU's can fall between the kernel's reading
/// of its clock and its event.
const COUNTED_TIME: &str = "-accel tcg -icount shift=3,sleep=off";

/// Makes each task a script, so that it has that name, and then `work`. That starts them, stops them after
/// a second, and saves the kernel's figures of their whole lives.
const WORK: &str = r#"
    cd /tmp; mkfifo never; echo 1 > /proc/sys/kernel/sched_schedstats
    mount -t tracefs tracefs /sys/kernel/tracing; mount -t debugfs debugfs /sys/kernel/debug
    # With this on, Linux 6.12 counts a sleep as a wait if it migrates the sleeper while that is still queued.
    echo NO_DELAY_DEQUEUE > /sys/kernel/debug/sched/features
    for task in $TASKS; do
        case $task in
            hog*) body=':' ;;
            *) body='i=0; while [ $i -lt 20 ]; do i=$((i + 1)); done; read -t 0.03 line <> never' ;;
        esac
        printf '#!/bin/sh\nwhile :; do %s; done\n' "$body" > $task
    done
    echo '#!/bin/sh
        for task in $TASKS; do ./$task & pids="$pids $!"; done
        sleep 1; kill -STOP $pids; sleep 1
        for pid in $pids; do
            echo $(cat /proc/$pid/comm /proc/$pid/schedstat) \
                $(awk "/nr_migrations |nr_involuntary|wait_max/ { print \$3 }" /proc/$pid/sched)
        done > figures
        echo $pids > pids' > work
    chmod +x work $TASKS
    events='sched_switch sched_waking sched_wakeup sched_wakeup_new sched_migrate_task'
    options=$(for event in $events; do printf " -e sched:$event"; done)"#;

/// Each tool, and the commands with which it records `work` and prints the trace.
const TOOLS: [(&str, &str); 3] = [
    (
        "ftrace",
        "t=/sys/kernel/tracing; echo $events > $t/set_event; ./work; echo > $t/set_event; cat $t/trace",
    ),
    ("trace-cmd", "trace-cmd record $options ./work > /dev/null 2>&1; trace-cmd report"),
    ("perf", "perf record -q -a $options ./work; perf script"),
];

/// The figures in the order of `work`'s, with how far each may differ: by this part, and this much besides.
/// The kernel reads its clock once for a whole switch or wake-up, a little before it writes the event.
const FIGURES: [(&str, f64, f64); 6] = [
    ("ran, ms", 0.01, 1.0),
    ("waited, ms", 0.01, 1.0),
    ("turns", 0.0, 0.0),
    ("migrations", 0.0, 0.0),
    ("longest wait, ms", 0.01, 0.1),
    ("preemptions", 0.0, 0.0),
];

pub fn check(sh: &Shell) -> Result {
    let (lagvisor, root) = (lagvisor::build(sh)?, Initramfs::new(sh, "accounting", &["trace-cmd", "perf"])?);
    let mut script = format!("export TASKS='{}'{WORK}", TASKS.join(" "));
    for (_, record) in TOOLS {
        script += &format!(
            "\n{{ {record}; }} > trace; kill -9 $(cat pids); echo @@; cat figures; echo @@; cat trace"
        );
    }
    let printed = root.pack("", &script)?.boot_with(2, COUNTED_TIME, COMMAND_LINE)?.replace('\r', "");
    let mut parts = printed.split("@@\n").skip(1);
    let mut misses = 0;
    for (tool, _) in TOOLS {
        let (kernels, trace) =
            parts.next().zip(parts.next()).ok_or_else(|| format!("Linux said:\n{printed}"))?;
        let path = target_dir()?.join(format!("bench/accounting-{tool}.txt"));
        fs::write(&path, kernels.lines().map(|line| format!("# {line}\n")).collect::<String>() + trace)?;
        let report = Report::of(&cmd!(sh, "{lagvisor} report --json {path}"))?;
        println!("\n{tool:<9}{}", FIGURES.map(|(name, ..)| format!("{name:>20}")).concat());
        for task in TASKS {
            misses += compare(task, kernels, &report)?;
        }
    }
    println!("\nEach pair is Linux's figure, then lagvisor's from the trace.");
    if misses > 0 { Err(format!("{misses} figures differ by too much").into()) } else { Ok(()) }
}

/// Prints the figures of `task`, and returns how many differ.
fn compare(task: &str, kernels: &str, report: &Report) -> Result<usize> {
    let line = kernels.lines().find_map(|line| line.strip_prefix(task)).ok_or("a task has no figures")?;
    let theirs = line.split_whitespace().map(str::parse).collect::<std::result::Result<Vec<f64>, _>>()?;
    let [ran, waited, turns, migrations, longest, preemptions] = theirs[..] else {
        return Err(format!("Linux gave other figures for {task}:{line}").into());
    };
    let theirs = [ran / 1e6, waited / 1e6, turns, migrations, longest, preemptions];
    let entry = report.task(task)?;
    let ours = [
        entry.number("/run_ns")? / 1e6,
        entry.number("/wait_ns/mean")? * entry.number("/wait_ns/count")? / 1e6,
        entry.number("/switches")?,
        entry.number("/migrations")?,
        entry.number("/wait_ns/max")? / 1e6,
        entry.number("/preemptions")?,
    ];
    let (mut row, mut misses) = (format!("{task:<9}"), 0);
    for ((theirs, ours), (_, part, besides)) in theirs.into_iter().zip(ours).zip(FIGURES) {
        let (is_miss, places) = ((ours - theirs).abs() > part * theirs + besides, usize::from(part > 0.0));
        row += &format!(
            "{:>20}",
            format!("{}{theirs:.places$} {ours:.places$}", if is_miss { "! " } else { "" })
        );
        misses += usize::from(is_miss);
    }
    println!("{row}");
    Ok(misses)
}
