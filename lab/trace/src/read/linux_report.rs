//! The report of a trace that holds no scenario, such as Linux's.

use std::io::Write;

use lagvisor_analysis::Selection;
use lagvisor_base::error::{Error, Result};
use lagvisor_base::units::{count, plural};
use lagvisor_report::{Platform, Pool, Report, Stats, Task};
use lagvisor_scenario::cpu_list;
use lagvisor_sched::{CpuId, CpuSet, Nanos};
use lagvisor_views::Views;
use lagvisor_views::timeline::{Layout, TaskLabel};

use super::TraceReport;
use super::event::What;
use super::gaps::GapFinder;
use super::ids::{Labels, NAMED, timestamp};
use super::line::NotAnEvent;
use super::line_reader::LineReader;
use super::linux_analysis::LinuxAnalysis;
use super::scanner::{Scanner, TraceInfo, WINDOW};

/// Reads the selected part of `text`, which messages call `name`, and draws it in `views`.
pub fn read(
    name: &str,
    text: &mut LineReader<'_>,
    selection: &Selection,
    views: &mut Views<impl Write>,
) -> Result<TraceReport> {
    let (from, to) = (selection.from.unwrap_or_default(), selection.to.unwrap_or(Nanos::MAX));
    let wanted_cpus = match &selection.cpus[..] {
        [] => None,
        lists => Some(cpu_list(&lists.join(","), None).map_err(|error| error.at("--cpu"))?),
    };
    let (mut scanner, mut gaps) = (Scanner::new(&selection.tasks), GapFinder::default());
    let (mut analysis, mut more) =
        (LinuxAnalysis::new(from, wanted_cpus, views.timeline(Layout::flat)), true);
    while more {
        let mut events = Vec::new();
        more = scanner.fill(text, &mut events);
        let info = &scanner.info;
        check_one_machine(name, info)?;
        let events = gaps.complete(&mut events, !more, !info.has_other_ids);
        analysis.start = gaps.span.unwrap_or_default()[0];
        for event in events.filter(|event| event.at <= to && !matches!(event.what, What::Other)) {
            analysis.follow(event, info).map_err(|error| error.at(name))?;
        }
        analysis.timeline.as_mut().map_or(Ok(()), |timeline| timeline.check())?;
    }
    let mut info = scanner.finish();
    let (Some([first, last]), true) = (gaps.span, info.has_switch) else {
        return Err(refusal(name, &info));
    };
    check_selection(selection, &info, [first, last])?;
    let (start, end) = (first.max(from), last.min(to));
    for cpu in (0..=u16::MAX).take(info.cpus.len()).filter(|&cpu| info.is_traced(cpu)) {
        analysis.cpu(cpu, &info).map_err(|error| error.at(name))?;
    }
    analysis.finish(end);
    let warnings = warnings(&info, &gaps, &analysis);

    let LinuxAnalysis { statistics, stories, mut timeline, ids, tasks, .. } = analysis;
    let labels = ids.into_labels(&info.names, |task| tasks[task].runs_guest);
    let (stats, mut cpus) = statistics.finish();
    cpus.retain(|cpu| info.is_traced(cpu.id as u16));
    cpus.sort_by_key(|cpu| cpu.id);
    let tasks = report_tasks(&labels, stats);
    if let Some(Layout { tasks: drawn, lanes, .. }) = timeline.as_mut().map(|timeline| &mut timeline.layout) {
        *drawn = tasks
            .iter()
            .map(|task| TaskLabel { name: task.name.clone(), pool: task.pool.clone(), pick: None })
            .collect();
        lanes.iter_mut().for_each(|lane| lane.traced = info.is_traced(lane.number as u16));
    }

    info.facts.start_ns = start;
    let machine = if info.is_lagvisors { "lagvisor's host" } else { "Linux" };
    let mut report = Report {
        version: lagvisor_report::VERSION,
        name: name.to_owned(),
        platform: Platform { text: machine.into(), ..Platform::default() },
        elapsed_ns: end - start,
        cpus,
        pools: Pool::all(&tasks),
        tasks,
        unchecked: Some("the trace tells no weights".into()),
        lost_records: info.lost,
        warnings,
        trace: Some(info.facts),
        ..Report::default()
    };
    let (wanted, stories) = (stories.focus.tasks[0].clone(), stories.finish());
    let recording = timeline.and_then(|timeline| timeline.finish(""));
    views.add(&report, recording, &stories, &labels);
    super::keep_tasks(&mut report, selection, wanted);
    Ok(TraceReport::new(report, &stories, &labels))
}

fn report_tasks(labels: &Labels, stats: Vec<Stats>) -> Vec<Task> {
    let tasks = labels.tasks.iter().zip(stats).map(|(label, stats)| Task {
        name: label.name.clone(),
        pid: label.pid,
        kind: label.kind,
        guest: None,
        pool: label.pool.clone(),
        class: None,
        group: None,
        linux: None,
        stats: match label.pid {
            Some(_) => stats,
            // Several tasks have shared this entry.
            None => Stats { response_ns: None, turnaround_ns: None, finished_ns: None, ..stats },
        },
    });
    tasks.collect()
}

/// A host and its guest both have a CPU 0 and a pid 1, so their events cannot be read as one machine's.
fn check_one_machine(name: &str, info: &TraceInfo) -> Result<()> {
    let mut recordings = info.recordings.iter();
    let Some((first, second)) = recordings.next().zip(recordings.next()) else { return Ok(()) };
    let error =
        Error::input(format!("{name} mixes the recordings {first} and {second}, each with CPUs of its own"));
    Err(error.help("give one at a time: `trace-cmd report -i FILE | lagvisor report -`"))
}

/// Fails if an option selects what is not in the trace, which lasts from `first` to `last`.
fn check_selection(selection: &Selection, info: &TraceInfo, [first, last]: [Nanos; 2]) -> Result<()> {
    if selection.from.is_some_and(|from| from > last) || selection.to.is_some_and(|to| to < first) {
        let help = format!("the trace lasts from {} to {}", timestamp(first), timestamp(last));
        return Err(Error::input("no part of the trace lies between --from and --to").help(help));
    }
    if let Some((pattern, _)) = info.patterns.iter().find(|(_, has_matched)| !has_matched) {
        return Err(
            Error::input(format!("the trace has no task `{pattern}`")).suggest(pattern, &info.names[1..])
        );
    }
    let traced = || (0..=u16::MAX).filter(|&cpu| info.is_traced(cpu));
    for list in &selection.cpus {
        if !cpu_list(list, None)?.into_iter().any(|cpu| info.is_traced(cpu as u16)) {
            let help = format!("its CPUs are {}", traced().map(CpuId).collect::<CpuSet>());
            return Err(Error::input(format!("the trace has no events of CPU {list}")).help(help));
        }
    }
    Ok(())
}

/// Why a trace with no switch has none, as far as can be told.
fn refusal(name: &str, info: &TraceInfo) -> Error {
    let at_line = |cause: &str, number| Error::input(cause).at(format_args!("{name}:{number}"));
    match (info.unread, info.first_damaged) {
        (Some((number, NotAnEvent::NoUnit)), _) => at_line("this trace's timestamps have no unit", number).help(
            "record with a clock that counts time, as after `echo mono > /sys/kernel/tracing/trace_clock`",
        ),
        (Some((number, _)), _) => at_line("this trace's events name no CPU", number)
            .help("record with `perf sched record`, and print with `perf script` and its usual fields"),
        (None, Some(number)) => at_line("this event's fields are cut short, and no switch is whole", number),
        (None, None) => {
            Error::input(format!("{name} has no sched_switch event")).help(match info.facts.events {
                0 => "give the text of ftrace, `trace-cmd report`, `perf script` or `lagvisor run --trace`",
                _ => "record the scheduler's events too, as with `trace-cmd record -e sched`",
            })
        }
    }
}

/// What the trace lacks, or what was left out of it.
fn warnings(info: &TraceInfo, gaps: &GapFinder, analysis: &LinuxAnalysis<'_>) -> Vec<String> {
    let some = |number: u64, noun| (number > 0).then(|| plural(number as usize, noun));
    let lost = if info.lost > 0 { format!(" ({} in all)", count(info.lost)) } else { String::new() };
    let all = [
        (!info.has_wakeup && !info.has_waking)
            .then(|| "the trace has no wake-ups, so only the waits that follow a preemption are known".into()),
        some(info.losses, "place").map(|places| {
            format!("the trace says that events are missing in {places}{lost}; waits during those are left out")
        }),
        analysis.whole_from.map(|from| {
            let from = timestamp(from);
            format!("the trace is whole only from {from}, as older events were overwritten; earlier waits are left out")
        }),
        info.has_shifted_states().then(|| {
            "the trace's task states are one too high, as Linux 4.15 to 4.19.8 gave them, so S is read as runnable".into()
        }),
        some(info.facts.damaged_lines, "event").zip(info.first_damaged).map(|(events, first)| {
            format!("left out {events} with fields that are cut short or garbled, the first on line {first}")
        }),
        info.unread.map(|(first, _)| {
            format!("left out events that have no CPU or no unit of time, the first on line {first}")
        }),
        some(gaps.late, "event").map(|events| {
            let window = count(WINDOW as u64);
            format!("left out {events} that came over {window} places too late; sort the trace by time")
        }),
        some(gaps.missing_switches, "place").map(|places| {
            format!("switches are missing in {places}, where a task leaves a CPU that it was not seen to get; \
                 that time is unknown, and waits there are left out")
        }),
        (analysis.tasks.len() > NAMED)
            .then(|| format!("the tasks after the first {} are pooled as `later tasks`", count(NAMED as u64))),
    ];
    all.into_iter().flatten().collect()
}
