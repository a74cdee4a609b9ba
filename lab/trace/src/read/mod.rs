//! Reads a trace in one pass and bounded memory. Any bytes at all give a report or an error.

mod event;
mod fields;
mod gaps;
mod ids;
mod line;
mod line_reader;
mod linux_analysis;
mod linux_report;
mod replay;
mod scanner;
#[cfg(test)]
mod tests;

use std::io::{Read, Write};

use lagvisor_analysis::Selection;
use lagvisor_analysis::story::{Names, Story};
use lagvisor_base::error::{Error, Result};
use lagvisor_base::units::plural;
use lagvisor_experiment::Experiment;
use lagvisor_report::{LongWait, Pool, Report};
use lagvisor_scenario::values;
use lagvisor_sched::Nanos;
use lagvisor_views::Views;

use self::line::{Line, NotAnEvent, unquoted};
use self::line_reader::LineReader;
use self::replay::Replay;
use super::header::Header;

/// A trace is lagvisor's own if it has its header, and one of its events within this many lines of the first.
const LOOK_AHEAD: usize = 16;

/// What files that are not text begin with, what each is, and the command that prints it.
const BINARIES: [(&[u8], &str, &str); 5] = [
    (b"\x17\x08\x44tracing", "a recording of trace-cmd", "trace-cmd report -i"),
    (b"PERFILE2", "a recording of perf", "perf script -i"),
    (b"\x1f\x8b", "compressed", "zcat"),
    (b"\xfd7zXZ", "compressed", "xzcat"),
    (b"\x28\xb5\x2f\xfd", "compressed", "zstdcat"),
];

/// A part of the heading of each table that perf makes of a trace, and its command.
const SUMMARIES: [(&str, &str); 2] =
    [("sch delay", "perf sched timehist"), ("| Switches |", "perf sched latency")];

/// The result of reading a trace.
pub struct TraceReport {
    pub report: Report,
    /// The stories of its longest waits, for a terminal.
    pub stories: Vec<String>,
    /// What kept it from being read to its end.
    pub error: Option<Error>,
}

/// Reads the selected part of the trace in `source` and draws it in `views`.
pub fn read(
    name: &str,
    source: &mut dyn Read,
    selection: &Selection,
    views: &mut Views<impl Write>,
) -> Result<TraceReport> {
    let cannot_read = |error| format!("cannot read {name}: {error}");
    let mut start = Vec::new();
    source.take(16).read_to_end(&mut start).map_err(|error| Error::input(cannot_read(error)))?;
    if let Some((_, what, command)) = BINARIES.iter().find(|(magic, ..)| start.starts_with(magic)) {
        let error = Error::input(format!("{name} is {what}, not text"));
        return Err(error.help(format!("try `{command} FILE | lagvisor report -`")));
    }
    if matches!(start[..], [1..=255, 0, 1..=255, 0, ..] | [0, 1..=255, 0, 1..=255, ..]) {
        let error = Error::input(format!("{name} looks like UTF-16, but has no byte order mark"));
        return Err(error.help("try `iconv -f UTF-16LE -t UTF-8 FILE | lagvisor report -`, or UTF-16BE"));
    }
    let mut source = start.chain(source);
    let mut text = LineReader::new(&mut source);
    let preamble = Preamble::read(&mut text);
    if let Some(command) = preamble.summary_of {
        let error =
            Error::input(format!("{name} is the table that `{command}` makes of a trace, not the trace"));
        return Err(error.help("give the events themselves: `perf script --ns | lagvisor report -`"));
    }
    let reading = match preamble.experiment {
        Some(Ok(experiment)) => own(experiment, &mut text, selection, views),
        unusable => linux_report::read(name, &mut text, selection, views).map(|mut reading| {
            if let Some(Err(error)) = unusable {
                let warning =
                    format!("only the host's switches are read, since the trace's header cannot be: {error}");
                reading.report.warnings.push(warning);
            }
            reading
        }),
    };
    let mut reading = match (reading, text.error) {
        (Err(_), Some(error)) => return Err(Error::input(cannot_read(error))),
        (Ok(reading), Some(error)) => {
            TraceReport { error: Some(Error::failed(cannot_read(error))), ..reading }
        }
        (reading, None) => reading?,
    };
    if text.decoder.has_replacements {
        let warning = "some bytes are not UTF-8, and names show them as \u{fffd}; if the trace is in Latin-1, \
                       convert it with `iconv -f LATIN1 -t UTF-8`";
        reading.report.warnings.push(warning.into());
    }
    reading.report.trace.iter_mut().for_each(|facts| facts.skipped_lines += preamble.lines);
    Ok(reading)
}

/// What the lines before the first event say.
struct Preamble {
    /// The run that lagvisor's header describes, if the trace is its own.
    experiment: Option<Result<Experiment>>,
    /// If no event follows: the command of perf's whose table this is, if it is one.
    summary_of: Option<&'static str>,
    /// How many of them are not blank.
    lines: u64,
}

impl Preamble {
    fn read(text: &mut LineReader<'_>) -> Self {
        let (mut header, mut summary_of, mut lines) = (Header::default(), None, 0);
        let (mut ahead, mut is_own) = (Vec::new(), false);
        while !is_own
            && ahead.len() < LOOK_AHEAD
            && let Some(line) = text.line()
        {
            match Line::parse(line) {
                Err(NotAnEvent::Other) if ahead.is_empty() && fields::loss(unquoted(line)).is_none() => {
                    header.note(line);
                    lines += u64::from(!line.is_empty());
                    if let Some(&(_, command)) = SUMMARIES.iter().find(|(heading, _)| line.contains(heading))
                    {
                        summary_of = Some(command);
                    }
                }
                event => {
                    is_own = event.is_ok_and(|line| line.event.starts_with("lagvisor_"));
                    summary_of = None;
                    ahead.push(line.to_owned());
                }
            }
        }
        text.unread(ahead);
        Self { experiment: if is_own { header.experiment() } else { None }, summary_of, lines }
    }
}

fn own(
    mut experiment: Experiment,
    text: &mut LineReader<'_>,
    selection: &Selection,
    views: &mut Views<impl Write>,
) -> Result<TraceReport> {
    let focus = selection.focus(&experiment.setup)?;
    experiment.setup.warmup = focus.window.start;
    let (setup, mut replay) = (&experiment.setup, Replay::new(&experiment.setup));
    let (outcome, stories) = views.watch(setup, &focus, |observers| {
        experiment.analyse(&focus, observers, |sink| {
            replay.run(text, focus.window.end, sink);
            Ok(())
        })
    })?;
    let mut report = outcome.report;
    if replay.after_end > 0 {
        let events = plural(replay.after_end as usize, "event");
        report.warnings.push(format!("left out {events} after the end of the run"));
    }
    if let Some(from) = selection.from.filter(|&from| from > report.elapsed_ns) {
        return Err(Error::input(format!(
            "--from {from} is after the run, which ends at {}",
            report.elapsed_ns
        )));
    }
    if !selection.cpus.is_empty() {
        // These are made of the tasks' statistics, which now leave out other CPUs.
        (report.score, report.figures, report.vms) = Default::default();
    }
    keep_tasks(&mut report, selection, focus.tasks.concat());
    report.trace = Some(replay.facts);
    Ok(TraceReport { error: outcome.error, ..TraceReport::new(report, &stories, setup) })
}

/// Leaves in `report` the tasks that are `wanted`, and that were on the selected CPUs.
fn keep_tasks(report: &mut Report, selection: &Selection, wanted: Vec<bool>) {
    let (is_narrowed, count) = (!selection.cpus.is_empty(), report.tasks.len());
    let mut wanted = wanted.into_iter();
    report.tasks.retain(|task| {
        let was_there = task.stats.turn_ns.count() + task.stats.wait_ns.count() > 0;
        wanted.next() == Some(true) && (was_there || !is_narrowed)
    });
    if report.tasks.len() < count {
        report.pools = Pool::all(&report.tasks);
    }
}

/// The value of `--from` or `--to`: a timestamp as traces print it, in seconds, or a time with its unit.
pub fn instant(text: &str) -> Result<Nanos> {
    let seconds = if text.contains('.') { line::time(text) } else { line::time(&format!("{text}.0")) };
    seconds.map_or_else(|| values::time(text), Ok)
}

impl TraceReport {
    fn new(mut report: Report, stories: &[Story], names: &dyn Names) -> Self {
        let waits = stories.iter().map(|story| LongWait {
            task: names.task(story.source, story.task),
            cpu: names.cpu(story.source, story.cpu),
            from_ns: story.from,
            to_ns: story.to,
            wait_ns: story.to - story.from,
            story: story
                .parts(names)
                .into_iter()
                .map(|(question, answer)| format!("{question}: {answer}"))
                .collect(),
        });
        report.trace.get_or_insert_default().longest_waits = waits.collect();
        Self { report, stories: stories.iter().map(|story| story.text(names)).collect(), error: None }
    }
}
