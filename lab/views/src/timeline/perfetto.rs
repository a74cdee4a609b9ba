//! `--perfetto`: marks in the JSON trace event format, written as they come.
//!
//! Each socket and each VM is a process, with a thread for each lane. One more process has a thread for each
//! task's waits, and the counters. Several runs share a file, and so a time axis.

use std::fmt::{self, Display};
use std::io::{self, Write};

use lagvisor_base::error::{Error, Result};
use lagvisor_sched::Nanos;

use super::{Curve, Kind, Layout, Mark, Rates, Why};

/// A counter has at most about this many values.
const COUNTS: usize = 1024;

/// A file for ui.perfetto.dev.
pub struct Perfetto<W: ?Sized> {
    /// The first of this run's pids and tids, which come from one range as on Linux.
    base: u64,
    flows: u64,
    /// The first write that failed.
    failure: Option<Error>,
    out: W,
}

/// Where a run's ids lie, from its base. There is room for any scenario or trace within the limits.
const WAITS: u64 = 1;
const GROUPS: u64 = 2;
const LANES: u64 = 100_000;
const TASKS: u64 = 1_000_000;
const IDS: u64 = 10_000_000;

impl<W: Write> Perfetto<W> {
    pub fn new(mut out: W) -> Result<Self> {
        // Every event is written with a comma before it, so the list opens with one that says nothing new.
        let first = r#"{"ph":"M","name":"process_sort_index","pid":1,"args":{"sort_index":1}}"#;
        write!(out, "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{first}").map_err(Error::output)?;
        Ok(Self { base: 0, flows: 0, failure: None, out })
    }

    /// Shows `warning` at the start of the run, across all tracks.
    pub fn warn(&mut self, warning: &str) {
        let name = quoted(&format!("Warning: {warning}")).to_string();
        self.write(|out| write!(out, ",\n{{\"ph\":\"i\",\"s\":\"g\",\"name\":{name},\"ts\":0}}"));
    }

    /// Ends the list of events.
    pub fn finish(mut self) -> Result<W> {
        self.write(|out| out.write_all(b"\n]}\n"));
        self.check().map(|()| self.out)
    }
}

impl<W: Write + ?Sized> Perfetto<W> {
    /// Writes, and keeps a failure for `check` and `finish`.
    fn write(&mut self, produce: impl FnOnce(&mut W) -> io::Result<()>) {
        if self.failure.is_none() {
            self.failure = produce(&mut self.out).err().map(Error::output);
        }
    }

    /// Fails if any write has.
    pub(super) fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    pub(super) fn mark(&mut self, mark: &Mark, layout: &Layout) {
        self.flows += 1;
        let (base, flow) = (self.base, self.flows);
        self.write(|out| Events { out, layout, base }.mark(mark, flow));
    }

    /// Names the tracks and writes the counters. A later run gets other ids. `name` may be empty.
    pub(super) fn end_run(&mut self, name: &str, layout: &Layout, rates: &Rates) {
        let base = self.base;
        self.write(|out| {
            let mut events = Events { out, layout, base };
            events.names(name).and_then(|()| events.counters(rates))
        });
        self.base += IDS;
    }
}

struct Events<'a, W: ?Sized> {
    out: &'a mut W,
    layout: &'a Layout,
    base: u64,
}

/// A pid and a tid.
type Track = (u64, u64);

impl<W: Write + ?Sized> Events<'_, W> {
    fn lane(&self, lane: u32) -> Track {
        let group = self.layout.lanes[lane as usize].group;
        (self.base + GROUPS + u64::from(group), self.base + LANES + u64::from(lane))
    }

    fn waits(&self, task: u32) -> Track {
        (self.base + WAITS, self.base + TASKS + u64::from(task))
    }

    fn event(
        &mut self,
        phase: char,
        name: &str,
        (pid, tid): Track,
        rest: fmt::Arguments<'_>,
    ) -> io::Result<()> {
        write!(
            self.out,
            ",\n{{\"ph\":\"{phase}\",\"name\":{},\"pid\":{pid},\"tid\":{tid},{rest}}}",
            quoted(name)
        )
    }

    fn mark(&mut self, mark: &Mark, flow: u64) -> io::Result<()> {
        let layout = self.layout;
        let task_name = |task: u32| &*layout.tasks[task as usize].name;
        let lane_name = |lane: u32| &*layout.lanes[lane as usize].name;
        let [from, to, length] = [mark.from, mark.to, mark.to - mark.from].map(micros);
        let (name, lane, waits) = (task_name(mark.task), self.lane(mark.lane), self.waits(mark.task));
        let args = fmt::from_fn(|f| {
            write!(f, "\"args\":{{\"cpu\":{}", quoted(lane_name(mark.lane)))?;
            for (key, why) in
                [("why", mark.why), ("end", mark.end)].into_iter().filter(|it| it.1 != Why::Unknown)
            {
                write!(f, ",\"{key}\":{}", quoted(&why.to_string()))?;
            }
            let key = if mark.kind == Kind::Turn { "donor" } else { "waker" };
            mark.other.iter().try_for_each(|&task| write!(f, ",\"{key}\":{}", quoted(task_name(task))))?;
            mark.other_lane
                .iter()
                .try_for_each(|&lane| write!(f, ",\"from\":{}", quoted(lane_name(lane))))?;
            f.write_str("}")
        });
        let slice = |category| format!("\"cat\":\"{category}\",\"ts\":{from},\"dur\":{length},{args}");
        match mark.kind {
            Kind::Move => {
                let rest = format_args!("\"cat\":\"migration\",\"s\":\"t\",\"ts\":{from},{args}");
                return self.event('i', "migration", waits, rest);
            }
            Kind::Stolen => return Ok(()),
            Kind::Turn => self.event('X', name, lane, format_args!("{}", slice("turn")))?,
            _ if mark.to > mark.from => {
                self.event('X', "waiting", waits, format_args!("{}", slice("wait")))?
            }
            _ => {}
        }
        if let (Some(waker), Why::Served) = (mark.other_lane, mark.end) {
            // Each end is bound to the turn that encloses it, and a turn does not enclose its own last instant.
            // The waker's turn often ends with the wake-up, so the flow starts a nanosecond earlier.
            let start = micros(if mark.waker_just_began { mark.from } else { mark.from - Nanos(1) });
            let id = format_args!("\"cat\":\"wakeup\",\"id\":{flow}");
            self.event('s', "wake-up", self.lane(waker), format_args!("{id},\"ts\":{start}"))?;
            self.event('f', "wake-up", lane, format_args!("{id},\"bp\":\"e\",\"ts\":{to}"))?;
        }
        for (at, lag) in [(from, mark.lag[0]), (to, mark.lag[1])] {
            if mark.kind == Kind::Turn && lag.is_finite() {
                let rest = format_args!("\"ts\":{at},\"args\":{{\"us\":{:.3}}}", lag / 1e3);
                self.event('C', &format!("lag of {name}"), (waits.0, waits.0), rest)?;
            }
        }
        Ok(())
    }

    fn names(&mut self, run: &str) -> io::Result<()> {
        let (layout, base) = (self.layout, self.base);
        let of_run = |name: &str| if run.is_empty() { name.to_owned() } else { format!("{run}: {name}") };
        let groups = (base + GROUPS..).zip(layout.groups.iter().map(|group| &*group.name));
        for (pid, name) in groups.chain([(base + WAITS, "Tasks")]) {
            self.name("process_name", (pid, pid), &of_run(name))?;
        }
        (0..)
            .zip(&layout.lanes)
            .try_for_each(|(index, it)| self.name("thread_name", self.lane(index), &it.name))?;
        (0..)
            .zip(&layout.tasks)
            .try_for_each(|(index, it)| self.name("thread_name", self.waits(index), &it.name))
    }

    fn name(&mut self, what: &str, track: Track, name: &str) -> io::Result<()> {
        self.event('M', what, track, format_args!("\"args\":{{\"name\":{}}}", quoted(name)))
    }

    fn counters(&mut self, rates: &Rates) -> io::Result<()> {
        let pid = self.base + WAITS;
        for Curve { name, unit, scale, series, .. } in rates.curves(self.layout.cpus()) {
            let size = series.bins.len().div_ceil(COUNTS);
            for (index, bins) in (0..).zip(series.bins.chunks(size)) {
                let at = micros(series.start() + series.width() * (index * size as u64));
                let rate = bins.iter().sum::<f64>() / (series.width().0 as f64 * bins.len() as f64) * scale;
                self.event(
                    'C',
                    &name,
                    (pid, pid),
                    format_args!("\"ts\":{at},\"args\":{{\"{unit}\":{rate:.3}}}"),
                )?;
            }
        }
        Ok(())
    }
}

/// The format's unit, to the nanosecond.
fn micros(time: Nanos) -> impl Display {
    fmt::from_fn(move |f| write!(f, "{}.{:03}", time.0 / 1000, time.0 % 1000))
}

fn quoted(text: &str) -> serde_json::Value {
    text.into()
}
