//! Reads Linux's lines into small events, and gives them in order of time.
//!
//! It reads well ahead of what it gives. That sorts a trace that is slightly out of order, and tells
//! beforehand what kind of trace this is: which events were switched on, and which CPUs it covers.

use std::collections::HashMap;
use std::rc::Rc;

use lagvisor_report::TraceFacts;
use lagvisor_sched::Nanos;

use super::fields::{self, Named, State};
use super::line::{Line, Unread, is_prefix, unquoted};
use super::text::Text;

/// An event may be this many places later in the file than it should be.
pub const WINDOW: usize = 1 << 17;
/// The most names that are told apart, and the most characters of each.
const NAMES: usize = 1 << 17;
const NAME_LENGTH: usize = 96;
/// A mail's editor may have broken an event into this many more lines.
const WRAPS: u8 = 3;

/// A task, and its name as an index into [`Survey::names`]. Name 0 is unknown, and pid 0 is idle.
#[derive(Clone, Copy)]
pub struct Who {
    pub pid: u32,
    pub name: u32,
}

#[derive(Clone, Copy)]
pub struct Event {
    pub at: Nanos,
    pub cpu: u16,
    pub what: What,
}

#[derive(Clone, Copy)]
pub enum What {
    Switch {
        prev: Who,
        state: State,
        next: Who,
    },
    /// `by` is a pid, and 0 for an interrupt.
    Wake {
        stage: Stage,
        task: Who,
        cpu: u16,
        by: u32,
    },
    Migrate {
        task: Who,
        cpus: [u16; 2],
    },
    /// The CPU's events begin, or begin again. This task was running, if the line says.
    Begin(Option<Who>),
    /// Some of the CPU's next events are missing.
    Loss,
}

/// Which of Linux's three events tells of a wake-up.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// On the waker's CPU, before the wakee's is chosen.
    Waking,
    /// When the wakee is queued, which its own CPU may do.
    Queued,
    /// Likewise, for a new task.
    New,
}

/// What is known of the trace as far as it has been read.
#[derive(Default)]
pub struct Survey {
    pub facts: TraceFacts,
    pub names: Vec<Rc<str>>,
    /// The time of each CPU's latest line, by its number.
    pub cpus: Vec<Option<Nanos>>,
    pub has_switch: bool,
    pub has_waking: bool,
    pub has_wakeup: bool,
    pub is_lagvisors: bool,
    pub lost: u64,
    pub losses: u64,
    /// The first line that is the scheduler's and yet no event, with its number.
    pub unread: Option<(u64, Unread)>,
    pub first_damaged: Option<u64>,
}

#[derive(Default)]
pub struct Scanner {
    pub survey: Survey,
    events: Vec<Event>,
    numbers: HashMap<Rc<str>, u32>,
    /// For each CPU, whether it has had a line since the start or its last loss.
    begun: Vec<bool>,
    /// An event whose fields stop short, its line's number, and how many lines have been added to it.
    broken: Option<(String, u64, u8)>,
}

impl Scanner {
    /// Reads on, and moves the earliest events to `into`. Returns whether there may be more.
    pub fn fill(&mut self, text: &mut Text<'_>, into: &mut Vec<Event>) -> bool {
        if self.survey.names.is_empty() {
            self.name("<...>");
        }
        let mut number = text.number();
        while self.events.len() < 2 * WINDOW
            && let Some(line) = text.line()
        {
            number += 1;
            self.line(line, number);
        }
        let more = self.events.len() >= 2 * WINDOW;
        if !more {
            self.give_up();
        }
        self.events.sort_by_key(|event| event.at);
        into.extend(self.events.drain(..if more { WINDOW } else { self.events.len() }));
        more
    }

    /// Frees all but what it has learnt.
    pub fn finish(self) -> Survey {
        self.survey
    }

    fn line(&mut self, text: &str, number: u64) {
        match Line::parse(text) {
            Ok(line) => {
                self.give_up();
                self.survey.facts.switches += u64::from(line.event.eq_ignore_ascii_case("sched_switch"));
                if !self.event(&line) {
                    self.broken = Some((text.to_owned(), number, 0));
                }
            }
            Err(_) if text.is_empty() => {}
            Err(unread) => {
                let text = unquoted(text);
                if self.mend(text) {
                    return;
                }
                self.survey.facts.skipped_lines += 1;
                if let Some((cpu, count)) = fields::loss(text) {
                    self.lose(cpu, count);
                } else if unread != Unread::Other {
                    self.survey.unread.get_or_insert((number, unread));
                }
            }
        }
    }

    /// Whether `rest` completes the event before it.
    fn mend(&mut self, rest: &str) -> bool {
        let Some((text, number, wraps)) = self.broken.take_if(|(.., wraps)| *wraps < WRAPS) else {
            return false;
        };
        let text = format!("{text} {rest}");
        let is_whole = Line::parse(&text).is_ok_and(|line| self.event(&line));
        match is_whole {
            true => self.survey.facts.skipped_lines -= u64::from(wraps),
            false => self.broken = Some((text, number, wraps + 1)),
        }
        is_whole
    }

    fn give_up(&mut self) {
        if let Some((_, number, _)) = self.broken.take() {
            self.survey.facts.damaged_lines += 1;
            self.survey.first_damaged.get_or_insert(number);
        }
    }

    /// Takes `line`, unless its fields make no sense.
    fn event(&mut self, line: &Line<'_>) -> bool {
        let is = |name: &str| line.event.eq_ignore_ascii_case(name);
        let stages = [
            ("sched_waking", Stage::Waking),
            ("sched_wakeup", Stage::Queued),
            ("sched_wakeup_new", Stage::New),
        ];
        let what = if is("sched_switch") {
            let Some((prev, state, next)) = fields::switch(line.fields) else { return false };
            self.survey.has_switch = true;
            Some(What::Switch { prev: self.who(prev), state, next: self.who(next) })
        } else if let Some((_, stage)) = stages.into_iter().find(|(name, _)| is(name)) {
            let Some((task, cpu, woken)) = fields::wake(line.fields) else { return false };
            self.survey.has_waking |= stage == Stage::Waking;
            self.survey.has_wakeup |= stage == Stage::Queued;
            let by = line.pid.filter(|_| !line.in_interrupt).unwrap_or(0);
            woken.then(|| What::Wake { stage, task: self.who(task), cpu, by })
        } else if is("sched_migrate_task") {
            let Some((task, cpus)) = fields::migrate(line.fields) else { return false };
            Some(What::Migrate { task: self.who(task), cpus })
        } else if is("PERF_RECORD_LOST") {
            self.lose(line.cpu, line.fields.split(' ').find_map(|word| word.parse().ok()).unwrap_or(0));
            None
        } else {
            self.survey.is_lagvisors |= is_prefix("lagvisor_", line.event);
            None
        };

        let (&Line { at, cpu, .. }, index) = (line, self.index(line.cpu));
        if !std::mem::replace(&mut self.begun[index], true) {
            let running = match what {
                Some(What::Switch { prev, .. }) => Some(prev),
                _ => line.pid.map(|pid| self.who((line.comm, pid))),
            };
            self.events.push(Event { at, cpu, what: What::Begin(running) });
        }
        self.events.extend(what.map(|what| Event { at, cpu, what }));
        self.survey.cpus[index] = self.survey.cpus[index].max(Some(at));
        self.survey.facts.events += 1;
        true
    }

    /// Events of `cpu` are missing since its last line.
    fn lose(&mut self, cpu: u16, count: u64) {
        let index = self.index(cpu);
        self.begun[index] = false;
        self.events.push(Event { at: self.survey.cpus[index].unwrap_or_default(), cpu, what: What::Loss });
        self.survey.lost = self.survey.lost.saturating_add(count);
        self.survey.losses += 1;
    }

    fn index(&mut self, cpu: u16) -> usize {
        if usize::from(cpu) >= self.begun.len() {
            self.begun.resize(usize::from(cpu) + 1, false);
            self.survey.cpus.resize(usize::from(cpu) + 1, None);
        }
        cpu.into()
    }

    fn who(&mut self, (comm, pid): Named<'_>) -> Who {
        Who { pid, name: if pid == 0 || comm.is_empty() { 0 } else { self.name(comm) } }
    }

    fn name(&mut self, comm: &str) -> u32 {
        let comm = &comm[..comm.floor_char_boundary(NAME_LENGTH)];
        match self.numbers.get(comm) {
            Some(&number) => number,
            None if self.numbers.len() == NAMES => 0,
            None => {
                let (name, number) = (Rc::<str>::from(comm), self.numbers.len() as u32);
                self.survey.names.push(Rc::clone(&name));
                self.numbers.insert(name, number);
                number
            }
        }
    }
}
