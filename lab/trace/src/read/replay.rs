//! Turns the `lagvisor_` lines of a trace back into the records that they were written from.
//!
//! A trace may have been edited. So each record is checked, and any that are missing are reported as lost,
//! which keeps the promises from being judged on a part of the run.

use std::collections::HashMap;

use lagvisor_abi::{Ending, Entry, NetEvent, Record, Role, Source, VmId};
use lagvisor_analysis::ending_name;
use lagvisor_report::TraceFacts;
use lagvisor_scenario::{Setup, Sink};
use lagvisor_sched::{CpuId, Event, Label, Mechanism, Nanos, TaskId};
use serde::de::value::{Error as BadValue, MapDeserializer, StrDeserializer};
use serde::de::{Deserialize, DeserializeOwned};

use super::line::{Line, number};
use super::line_reader::LineReader;

/// On the real clock, a run may end this long after its duration.
const OVERRUN: Nanos = Nanos::secs(600);
/// A guest's copies of Linux's events. Like Linux's, they repeat what other lines say.
const GUEST_COPIES: [&str; 3] = ["guest_switch", "guest_wakeup", "guest_migrate"];

/// Reads the records of one run.
pub struct Replay<'a> {
    setup: &'a Setup,
    /// The host's CPUs, by their numbers.
    cpus: HashMap<u32, CpuId>,
    /// Each kernel's first pid.
    pids: Vec<u32>,
    pub facts: TraceFacts,
    /// Events of lagvisor's that follow the end of the run.
    pub after_end: u64,
}

impl<'a> Replay<'a> {
    pub fn new(setup: &'a Setup) -> Self {
        let cpus =
            setup.kernel(Source::Host).1.cpus.iter().zip(0..).map(|(&number, cpu)| (number, CpuId(cpu)));
        let pids = setup
            .kernels()
            .scan(1, |pid, (_, plan, _)| Some(std::mem::replace(pid, *pid + plan.tasks.len() as u32)));
        Self { setup, cpus: cpus.collect(), pids: pids.collect(), facts: TraceFacts::default(), after_end: 0 }
    }

    /// Gives `sink` each record of `text`. The run ends at the time `until`, unless it has ended before.
    pub fn run(&mut self, text: &mut LineReader<'_>, until: Nanos, sink: &mut Sink<'_>) {
        let (mut records, mut ended, mut now) = (0u64, false, Nanos::ZERO);
        let host = |at, entry| (Source::Host, Record { at, cpu: CpuId(0), entry });
        while let Some(text) = text.line() {
            let Ok(line) = Line::parse(text) else {
                self.facts.skipped_lines += u64::from(!text.is_empty());
                continue;
            };
            self.facts.events += 1;
            self.facts.switches += u64::from(line.event == "sched_switch");
            let Some(event) = line.event.strip_prefix("lagvisor_").filter(|it| !GUEST_COPIES.contains(it))
            else {
                continue;
            };
            let next = match self.record(event, &line) {
                _ if ended => {
                    self.after_end += 1;
                    None
                }
                _ if event == "count" => {
                    let written = Fields(line.fields).number("records").unwrap_or(0);
                    let missing = records.abs_diff(written).saturating_sub(self.facts.damaged_lines);
                    (missing > 0).then(|| host(now, Entry::Lost(missing)))
                }
                Some((_, record)) if record.at > until => {
                    _ = sink(Source::Host, &[host(until, Entry::End(Ending::Duration)).1]);
                    return;
                }
                Some(record) => {
                    (records, ended, now) = (records + 1, event == "end", record.1.at);
                    Some(record)
                }
                None => {
                    (self.facts.events, self.facts.damaged_lines) =
                        (self.facts.events - 1, self.facts.damaged_lines + 1);
                    // The line may no longer say whose record it was.
                    for (guest, ..) in self.setup.kernels().skip(1) {
                        _ = sink(guest, &[host(now, Entry::Lost(0)).1]);
                    }
                    Some(host(now, Entry::Lost(1)))
                }
            };
            if next.is_some_and(|(source, record)| sink(source, &[record]).is_break()) {
                return;
            }
        }
    }

    fn record(&self, event: &str, line: &Line<'_>) -> Option<(Source, Record)> {
        let (source, cpu) = match line.fields.starts_with("guest=") {
            false => (Source::Host, *self.cpus.get(&line.cpu.into())?),
            true => match self.setup.plan.host.tasks.get((line.pid? as usize).checked_sub(1)?)?.role {
                Role::Vcpu { vm, index } => (Source::Guest(vm), index),
                _ => return None,
            },
        };
        let entry = self.entry(event, source, Fields(line.fields))?;
        (line.at <= self.setup.plan.duration + OVERRUN)
            .then_some((source, Record { at: line.at, cpu, entry }))
    }

    fn entry(&self, event: &str, source: Source, fields: Fields<'_>) -> Option<Entry> {
        let (first, tasks) = (self.pids[source.index()], self.setup.kernel(source).0.tasks.len());
        let maybe = |key| match fields.number::<u32>(key)? {
            0 => Some(None),
            pid => Some(Some(TaskId(pid.checked_sub(first).filter(|&task| (task as usize) < tasks)?))),
        };
        let task = || maybe("pid")?;
        let time = |key| fields.number(key).map(Nanos);
        let vm = || {
            let name = fields.text("vm")?;
            self.setup.plan.vms.iter().position(|vm| vm.name == name).map(VmId::from_index)
        };
        let net = |event| Some(Entry::Net { task: task()?, event });
        Some(match event {
            "placement" | "release" => Entry::Sched(Event::Wake {
                task: task()?,
                by: maybe("waker_pid")?,
                placement: fields.word("reason")?,
            }),
            "pick" => Entry::Sched(Event::Switch {
                prev: maybe("prev")?,
                next: maybe("next")?,
                donor: maybe("donor")?,
                reason: fields.word("reason")?,
            }),
            "block" => Entry::Sched(Event::Block { task: task()?, cause: fields.word("reason")? }),
            "depart" => Entry::Sched(Event::Depart { task: task()? }),
            "moved" => {
                let from = fields.number("orig_cpu")?;
                let from = if source == Source::Host {
                    *self.cpus.get(&from)?
                } else {
                    CpuId(from.try_into().ok()?)
                };
                Entry::Sched(Event::Arrive { task: task()?, from, cause: fields.word("reason")? })
            }
            "yield" => Entry::Sched(Event::Yield { task: task()? }),
            "carry" => Entry::Sched(Event::Carry { task: task()?, femtos: fields.json("lag_fs")? }),
            "credit" => Entry::Sched(Event::Credit { task: task()?, lag: time("lag_ns")? }),
            "forfeit" => Entry::Sched(Event::Forfeit { task: task()? }),
            "reweight" => Entry::Sched(Event::Reweight { task: task()?, weight: fields.json("raw")? }),
            "mechanism" => Entry::Sched(Event::Acted {
                task: task()?,
                mechanism: Mechanism::named(fields.text("name")?)?,
            }),
            "value" => Entry::Sched(Event::Value {
                task: task()?,
                name: Label::new(fields.text("name")?),
                value: fields.json("value")?,
            }),
            "stolen" => Entry::Sched(Event::Stolen { time: time("time_ns")? }),
            "loop" => Entry::Loop { task: task()?, took: time("took_ns")? },
            "step" => Entry::Step { task: task()?, index: fields.number("index")? },
            "cpus_of" => Entry::CpusOf { task: task()?, holder: TaskId(fields.number("holder")?) },
            "accounted" => {
                Entry::Accounted { task: task()?, run: time("run_ns")?, switches: fields.number("switches")? }
            }
            "spun" => Entry::Spun { task: task()?, time: time("time_ns")? },
            "stuck" => Entry::Stuck { task: task()?, time: time("time_ns")? },
            "exits" => Entry::Exits { task: task()?, count: fields.number("count")? },
            "deadlocked" => Entry::Deadlocked(maybe("pid")?),
            "late" => Entry::Late(time("time_ns")?),
            "paused" => Entry::Paused { time: time("time_ns")?, for_reader: fields.json("for_reader")? },
            "lost" => Entry::Lost(fields.number("count")?),
            "net_received" => net(NetEvent::Received {
                bytes: fields.number("bytes")?,
                verified: fields.number("verified")?,
                corrupt: fields.number("corrupt")?,
            })?,
            "virtqueue" => net(NetEvent::Moved(fields.counters()?))?,
            "net_broken" => net(NetEvent::Broken { vm: vm()?, fault: fields.word("cause")? })?,
            "port" => {
                let (name, ports) = (fields.text("port")?, &self.setup.plan.switch.ports);
                let port = ports.iter().position(|port| port.name == name)? as u16;
                net(NetEvent::Port { port, event: fields.json("event")? })?
            }
            "console" => {
                let mut text = [0; _];
                for (byte, digits) in text.iter_mut().zip(fields.text("hex")?.as_bytes().chunks(2)) {
                    *byte = u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?;
                }
                Entry::Console { vm: vm()?, text }
            }
            "fault" => {
                Entry::Fault { vm: vm()?, vcpu: CpuId(fields.number("vcpu")?), fault: fields.json("raw")? }
            }
            "end" => {
                let (name, all) = (
                    fields.text("ending")?,
                    [Ending::Duration, Ending::Done, Ending::Deadlock, Ending::Interrupted],
                );
                Entry::End(all.into_iter().find(|&ending| ending_name(Some(ending)) == name)?)
            }
            _ => return None,
        })
    }
}

/// `key=value` words. No name in a scenario holds a space or `=`.
#[derive(Clone, Copy)]
struct Fields<'a>(&'a str);

impl<'a> Fields<'a> {
    fn text(self, key: &str) -> Option<&'a str> {
        self.0.split_ascii_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
    }

    fn number<T: TryFrom<u64>>(self, key: &str) -> Option<T> {
        number(self.text(key)?)
    }

    /// A variant of an enum, by its name.
    fn word<T: Deserialize<'a>>(self, key: &str) -> Option<T> {
        T::deserialize(StrDeserializer::<BadValue>::new(self.text(key)?)).ok()
    }

    fn json<T: DeserializeOwned>(self, key: &str) -> Option<T> {
        serde_json::from_str(self.text(key)?).ok()
    }

    /// A struct of numbers, by their names.
    fn counters<T: Deserialize<'a>>(self) -> Option<T> {
        let pairs = self.0.split_ascii_whitespace().filter_map(|word| word.split_once('='));
        let pairs = pairs.filter_map(|(key, digits)| Some((key, number::<u64>(digits)?)));
        T::deserialize(MapDeserializer::<_, BadValue>::new(pairs)).ok()
    }
}
