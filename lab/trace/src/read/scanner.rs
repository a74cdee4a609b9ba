//! Reads Linux's lines into small events, and gives them in order of time.
//!
//! It reads well ahead of what it gives. That sorts a trace that is slightly out of order, and tells
//! beforehand what kind of trace this is: which events were switched on, and which CPUs it covers.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use lagvisor_report::TraceFacts;
use lagvisor_scenario::names_task;
use lagvisor_sched::Nanos;

use super::event::{Event, Stage, Thread, What};
use super::fields::{self, Named, State};
use super::line::{Line, NotAnEvent, is_prefix, number, unquoted};
use super::line_reader::LineReader;

/// An event may be this many places later in the file than it should be.
pub const WINDOW: usize = 1 << 17;
/// The most names that are told apart, and the most characters of each.
const NAMES: usize = 1 << 17;
const NAME_LENGTH: usize = 96;
/// A mail's editor may have broken an event into this many more lines.
const WRAPS: u8 = 3;
/// The most characters that Linux keeps of a task's name.
const COMM_LENGTH: usize = 15;

/// What is known of the trace as far as it has been read.
#[derive(Default)]
pub struct TraceInfo {
    pub facts: TraceFacts,
    pub names: Vec<Rc<str>>,
    /// The time of each CPU's latest line, by its number.
    pub cpus: Vec<Option<Nanos>>,
    pub has_switch: bool,
    pub has_waking: bool,
    pub has_wakeup: bool,
    pub is_lagvisors: bool,
    /// Whether some switch has another pid at the head of its line than in its fields.
    pub has_other_ids: bool,
    /// How many more times the idle task has left its CPU as `S` than as `R`.
    idle_sleeps: i64,
    /// The recordings whose names trace-cmd has put before its lines.
    pub recordings: BTreeSet<String>,
    /// The values of `--task`, each with whether any task has matched it, and the pids that have.
    pub patterns: Vec<(String, bool)>,
    pub selected: HashSet<u32>,
    pub lost: u64,
    /// The places where events were lost, but for those where a ring only begins.
    pub losses: u64,
    /// The first line that is the scheduler's and yet no event, with its number.
    pub unread: Option<(u64, NotAnEvent)>,
    pub first_damaged: Option<u64>,
}

impl TraceInfo {
    /// Linux 4.15 to 4.19.8 numbered the states one too high. The idle task, which is always runnable, shows it.
    pub fn has_shifted_states(&self) -> bool {
        self.idle_sleeps > 0
    }

    /// Whether any line is of the CPU with this number.
    pub fn is_traced(&self, cpu: u16) -> bool {
        self.cpus.get(usize::from(cpu)).is_some_and(Option::is_some)
    }
}

#[derive(Default)]
pub struct Scanner {
    pub info: TraceInfo,
    events: Vec<Event>,
    numbers: HashMap<Rc<str>, u32>,
    /// For each CPU, the task at the head of its last line, or the one that it last switched to.
    heads: Vec<Thread>,
    /// An event whose fields stop short, its line's number, and how many lines have been added to it.
    broken: Option<(String, u64, u8)>,
}

impl Scanner {
    /// A scanner that also notes which pids the values of `--task` stand for.
    pub fn new(tasks: &[String]) -> Self {
        let mut scanner = Self::default();
        scanner.name("<...>");
        scanner.info.patterns = tasks.iter().map(|pattern| (pattern.clone(), false)).collect();
        scanner
    }

    /// Reads on, and moves the earliest events to `into`. Returns whether there may be more.
    pub fn fill(&mut self, text: &mut LineReader<'_>, into: &mut Vec<Event>) -> bool {
        let mut number = text.number();
        while self.events.len() < 2 * WINDOW
            && let Some(line) = text.line()
        {
            number += 1;
            self.line(line, number);
        }
        let more = self.events.len() >= 2 * WINDOW;
        if !more {
            self.count_damaged();
        }
        self.events.sort_by_key(|event| event.at);
        into.extend(self.events.drain(..if more { WINDOW } else { self.events.len() }));
        more
    }

    /// Frees its buffers, and returns what it has learnt of the trace.
    pub fn finish(self) -> TraceInfo {
        self.info
    }

    fn line(&mut self, text: &str, number: u64) {
        match Line::parse(text) {
            Ok(line) => {
                self.count_damaged();
                self.info.facts.switches += u64::from(line.event.eq_ignore_ascii_case("sched_switch"));
                if !self.event(&line) {
                    self.broken = Some((text.to_owned(), number, 0));
                }
            }
            Err(_) if text.is_empty() => {}
            Err(unread) => {
                let text = unquoted(text);
                if self.join_wrapped(text) {
                    return;
                }
                self.info.facts.skipped_lines += 1;
                if let Some((cpu, count)) = fields::loss(text) {
                    self.lose(cpu, count);
                } else if unread != NotAnEvent::Other {
                    self.info.unread.get_or_insert((number, unread));
                } else if let Some((recording, _)) = text.split_once(": cpus=") {
                    self.note_recording(recording);
                }
            }
        }
    }

    /// Adds `rest` to the incomplete event before it, if there is one. Returns whether that completes it.
    fn join_wrapped(&mut self, rest: &str) -> bool {
        let Some((text, number, wraps)) = self.broken.take_if(|(.., wraps)| *wraps < WRAPS) else {
            return false;
        };
        let text = format!("{text} {rest}");
        let is_whole = Line::parse(&text).is_ok_and(|line| self.event(&line));
        match is_whole {
            true => self.info.facts.skipped_lines -= u64::from(wraps),
            false => self.broken = Some((text, number, wraps + 1)),
        }
        is_whole
    }

    /// No more of the incomplete event will come.
    fn count_damaged(&mut self) {
        if let Some((_, number, _)) = self.broken.take() {
            self.info.facts.damaged_lines += 1;
            self.info.first_damaged.get_or_insert(number);
        }
    }

    /// Takes `line`, unless its fields make no sense.
    fn event(&mut self, line: &Line<'_>) -> bool {
        let Some(what) = self.fields(line) else { return false };
        let (&Line { at, cpu, comm, .. }, index) = (line, self.index(line.cpu));
        if comm.len() > COMM_LENGTH
            && let Some((recording, _)) = comm.split_once(".dat: ")
        {
            self.note_recording(&format!("{recording}.dat"));
        }
        let head = match (line.pid, what) {
            // A guest's events stand on its vCPU's line, wherever that last ran.
            (_, What::Other) if is_prefix("lagvisor_", line.event) => {
                self.info.is_lagvisors = true;
                None
            }
            (None, _) => None,
            (Some(pid), What::Switch { prev, .. }) => {
                self.info.has_other_ids |= pid != prev.pid;
                Some(Thread { pid, name: prev.name })
            }
            (Some(pid), _) if pid == self.heads[index].pid => Some(self.heads[index]),
            (Some(pid), _) => Some(self.thread((comm, pid))),
        };
        match (what, head) {
            (What::Switch { next: task, .. }, _) | (_, Some(task)) => self.heads[index] = task,
            _ => {}
        }
        self.events.push(Event { at, cpu, head, what });
        self.info.cpus[index] = self.info.cpus[index].max(Some(at));
        self.info.facts.events += 1;
        true
    }

    fn fields(&mut self, line: &Line<'_>) -> Option<What> {
        let is = |name: &str| line.event.eq_ignore_ascii_case(name);
        let stages = [
            ("sched_waking", Stage::Waking),
            ("sched_wakeup", Stage::Queued),
            ("sched_wakeup_new", Stage::New),
        ];
        Some(if is("sched_switch") {
            let (prev, state, next) = fields::switch(line.fields)?;
            self.info.has_switch = true;
            if prev.1 == 0 && is_prefix("swapper", prev.0) {
                self.info.idle_sleeps += if state == State::Interruptible { 1 } else { -1 };
            }
            What::Switch { prev: self.thread(prev), state, next: self.thread(next) }
        } else if let Some((_, stage)) = stages.into_iter().find(|(name, _)| is(name)) {
            let (task, target, woken) = fields::wake(line.fields)?;
            self.info.has_waking |= stage == Stage::Waking;
            self.info.has_wakeup |= stage == Stage::Queued;
            if !woken {
                return Some(What::Other);
            }
            let last = (stage == Stage::Waking).then_some(target);
            What::Wake { stage, task: self.thread(task), target, last, in_interrupt: line.in_interrupt }
        } else if is("sched_migrate_task") {
            let (task, [from, to]) = fields::migrate(line.fields)?;
            What::Migrate { task: self.thread(task), from, to }
        } else if is("sched_stat_runtime") {
            // One CPU may also bring another's task up to date.
            let is_own = |(comm, pid): Named<'_>| {
                line.pid == Some(pid) || self.info.has_other_ids && comm == line.comm
            };
            let own = fields::runtime(line.fields).filter(|&(task, _)| is_own(task));
            own.map_or(What::Other, |(_, time)| What::Runtime(time))
        } else if is("kvm_entry") || is("kvm_s390_sie_enter") {
            What::Guest { is_exit: false }
        } else if is("kvm_exit") || is("kvm_s390_sie_exit") {
            What::Guest { is_exit: true }
        } else {
            if is("PERF_RECORD_LOST") {
                self.lose(line.cpu, line.fields.split(' ').find_map(|word| word.parse().ok()).unwrap_or(0));
            }
            What::Other
        })
    }

    /// Events of `cpu` are missing since its last line.
    fn lose(&mut self, cpu: u16, count: u64) {
        let index = self.index(cpu);
        self.events.push(Event {
            at: self.info.cpus[index].unwrap_or_default(),
            cpu,
            head: None,
            what: What::Lost,
        });
        self.info.lost = self.info.lost.saturating_add(count);
        self.info.losses += u64::from(count > 0 || self.info.cpus[index].is_some());
    }

    fn note_recording(&mut self, name: &str) {
        if self.info.recordings.len() < 2 {
            self.info.recordings.insert(name.to_owned());
        }
    }

    fn index(&mut self, cpu: u16) -> usize {
        if usize::from(cpu) >= self.heads.len() {
            self.heads.resize(usize::from(cpu) + 1, Thread { pid: 0, name: 0 });
            self.info.cpus.resize(usize::from(cpu) + 1, None);
        }
        cpu.into()
    }

    fn thread(&mut self, (comm, pid): Named<'_>) -> Thread {
        for (pattern, has_matched) in self.info.patterns.iter_mut().filter(|_| pid != 0) {
            // As a report names it: `db`, `db:12` or `12`.
            let (name, digits) = pattern.rsplit_once(':').unwrap_or((comm, pattern));
            let by_pid = name == comm && number(digits) == Some(pid);
            if by_pid || names_task(pattern, comm, comm) {
                *has_matched = true;
                self.info.selected.insert(pid);
            }
        }
        Thread { pid, name: if pid == 0 || comm.is_empty() { 0 } else { self.name(comm) } }
    }

    fn name(&mut self, comm: &str) -> u32 {
        let comm = &comm[..comm.floor_char_boundary(NAME_LENGTH)];
        match self.numbers.get(comm) {
            Some(&number) => number,
            None if self.numbers.len() == NAMES => 0,
            None => {
                let (name, number) = (Rc::<str>::from(comm), self.numbers.len() as u32);
                self.info.names.push(Rc::clone(&name));
                self.numbers.insert(name, number);
                number
            }
        }
    }
}
