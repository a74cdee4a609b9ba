//! The report of a trace that holds no scenario, such as Linux's.

use std::io::Write;

use lagvisor_analysis::story::Story;
use lagvisor_base::error::{Error, Result};
use lagvisor_base::units::{count, plural};
use lagvisor_report::{Cpu, Platform, Pool, Report, Stats, Task};
use lagvisor_sched::Nanos;
use lagvisor_views::Views;
use lagvisor_views::timeline::{Layout, TaskLabel};

use super::audience::Audience;
use super::follower::Follower;
use super::ids::{Labels, NAMED};
use super::line::Unread;
use super::scanner::{Scanner, Survey, WINDOW};
use super::text::Text;

/// Reads `text`, which messages call `name`, into a report, its stories and `views`.
pub fn read(
    name: &str,
    text: &mut Text<'_>,
    views: &mut Views<impl Write>,
) -> Result<(Report, Vec<Story>, Labels)> {
    let (mut scanner, mut events, mut more) = (Scanner::default(), Vec::new(), true);
    let mut follower = Follower::new(Audience::new(views.timeline(Layout::flat)));
    while more {
        more = scanner.fill(text, &mut events);
        let followed = events.drain(..).try_for_each(|event| follower.follow(event, &scanner.survey));
        followed.map_err(|error| error.at(name))?;
        follower.audience.timeline.as_mut().map_or(Ok(()), |timeline| timeline.check())?;
    }
    drop(events);
    let mut survey = scanner.finish();
    let (Some([start, _]), true) = (follower.span, survey.has_switch) else {
        return Err(refusal(name, &survey));
    };
    let end = survey.cpus.iter().flatten().fold(start, |end, &at| end.max(at));
    follower.end(end);
    let warnings = warnings(&survey, &follower);

    let Follower { audience: Audience { tally, witness, mut timeline }, roster, tasks, .. } = follower;
    let stories = witness.finish(end);
    let (labels, (stats, busy)) = (roster.into_labels(&survey.names), tally.finish(end, |_| Nanos::ZERO));
    let is_traced = |number: u16| survey.cpus.get(usize::from(number)).is_some_and(Option::is_some);
    let cpus = labels.cpus.iter().zip(busy).filter(|&(&number, _)| is_traced(number));
    let mut cpus: Vec<_> = cpus.map(|(&number, busy_ns)| Cpu { id: number.into(), busy_ns }).collect();
    cpus.sort_by_key(|cpu| cpu.id);
    let tasks = labels.tasks.iter().zip(stats).zip(tasks).map(|((label, stats), task)| Task {
        name: label.name.clone(),
        pid: label.pid,
        kind: label.kind,
        guest: None,
        pool: label.pool.clone(),
        stats: match (label.pid, task.born) {
            (Some(_), true) => stats,
            (Some(_), false) => Stats { response_ns: None, turnaround_ns: None, ..stats },
            (None, _) => Stats { response_ns: None, turnaround_ns: None, finished_ns: None, ..stats },
        },
    });
    let tasks: Vec<_> = tasks.collect();
    if let Some(Layout { tasks: actors, lanes, .. }) = timeline.as_mut().map(|timeline| &mut timeline.layout)
    {
        *actors =
            tasks.iter().map(|task| TaskLabel { name: task.name.clone(), pool: task.pool.clone() }).collect();
        lanes.iter_mut().zip(&labels.cpus).for_each(|(lane, &number)| lane.traced = is_traced(number));
    }

    survey.facts.start_ns = start;
    let machine = if survey.is_lagvisors { "lagvisor's host" } else { "Linux" };
    let report = Report {
        version: lagvisor_report::VERSION,
        name: name.to_owned(),
        platform: Platform { text: machine.into(), ..Platform::default() },
        elapsed_ns: end - start,
        cpus,
        pools: Pool::all(&tasks),
        tasks,
        unchecked: Some("the trace tells no weights".into()),
        lost_records: survey.lost,
        warnings,
        trace: Some(survey.facts),
        ..Report::default()
    };
    let recording = timeline.and_then(|timeline| timeline.finish(end, ""));
    views.add(&report, recording, &stories, &labels);
    Ok((report, stories, labels))
}

/// Why a trace with no switch has none, as far as can be told.
fn refusal(name: &str, survey: &Survey) -> Error {
    let at_line = |cause: &str, number| Error::input(cause).at(format_args!("{name}:{number}"));
    match (survey.unread, survey.first_damaged) {
        (Some((number, Unread::NoUnit)), _) => at_line("this trace's timestamps have no unit", number).help(
            "record with a clock that counts time, as after `echo mono > /sys/kernel/tracing/trace_clock`",
        ),
        (Some((number, _)), _) => at_line("this trace's events name no CPU", number)
            .help("record with `perf sched record`, and print with `perf script` and its usual fields"),
        (None, Some(number)) => at_line("this event's fields are cut short, and no switch is whole", number),
        (None, None) => {
            Error::input(format!("{name} has no sched_switch event")).help(match survey.facts.events {
                0 => "give the text of ftrace, `trace-cmd report`, `perf script` or `lagvisor run --trace`",
                _ => "record the scheduler's events too, as with `trace-cmd record -e sched`",
            })
        }
    }
}

/// What makes the figures less than the whole truth.
fn warnings(survey: &Survey, follower: &Follower<'_>) -> Vec<String> {
    let some = |number: u64, noun| (number > 0).then(|| plural(number as usize, noun));
    let lost = if survey.lost > 0 { format!(" ({} in all)", count(survey.lost)) } else { String::new() };
    let all = [
        (!survey.has_wakeup && !survey.has_waking)
            .then(|| "the trace has no wake-ups, so only the waits that follow a preemption are known".into()),
        some(survey.losses, "place").map(|places| {
            format!("the trace says that events are missing in {places}{lost}; waits there are left out")
        }),
        some(survey.facts.damaged_lines, "event").zip(survey.first_damaged).map(|(events, first)| {
            format!("left out {events} with fields that are cut short or garbled, the first on line {first}")
        }),
        survey.unread.map(|(first, _)| {
            format!("left out events that have no CPU or no unit of time, the first on line {first}")
        }),
        some(follower.late, "event").map(|events| {
            let window = count(WINDOW as u64);
            format!("left out {events} that came over {window} places too late; sort the trace by time")
        }),
        some(follower.mismatches, "time").map(|times| {
            format!("{times}, a task left a CPU that it was not seen to get: switches are missing, so times may be wrong")
        }),
        (follower.tasks.len() > NAMED)
            .then(|| format!("the tasks after the first {} are pooled as `later tasks`", count(NAMED as u64))),
    ];
    all.into_iter().flatten().collect()
}
