//! Turns a thread's steps, as written, into a flat program.

use std::collections::HashMap;

use lagvisor_abi::{BarrierId, ConditionId, MutexId, Overrun, Program, SemaphoreId, Span, Step, TimerId};
use lagvisor_base::error::{Error, Result};
use lagvisor_sched::Nanos;

use super::fields::Fields;
use super::machine::Machine;
use super::net::Peers;
use super::tree::{Node, Value};
use super::{limits, values};

/// Each step's word, and a use of it.
const EXAMPLES: [(&str, &str); 27] = [
    ("run", "run 1ms"),
    ("busy", "busy 1ms"),
    ("sleep", "sleep 1ms"),
    ("every", "every 10ms"),
    ("timer", "timer 10ms tick absolute"),
    ("yield", "yield"),
    ("post", "post work"),
    ("wait", "wait work"),
    ("spin", "spin work"),
    ("lock", "lock table"),
    ("spinlock", "spinlock table"),
    ("unlock", "unlock table"),
    ("await", "await ready table"),
    ("signal", "signal ready"),
    ("broadcast", "broadcast ready"),
    ("barrier", "barrier phase"),
    ("nice", "nice 5"),
    ("weight", "weight 2048"),
    ("cpus", "cpus 0-3"),
    ("connect", "connect server"),
    ("accept", "accept"),
    ("connection", "connection 1"),
    ("close", "close"),
    ("send", "send 30k"),
    ("recv", "recv 30k"),
    ("echo", "echo"),
    ("call", "call primes"),
];

/// The names of one kind of object, which are numbered as they are first met.
#[derive(Default)]
pub struct Names(HashMap<String, u32>);

impl Names {
    fn number(&mut self, name: &str) -> Result<u32> {
        let next = self.0.len() as u32;
        Ok(*self.0.entry(values::name(name)?).or_insert(next))
    }

    /// The names, by number.
    pub fn into_list(self) -> Vec<String> {
        let mut names: Vec<_> = self.0.into_iter().collect();
        names.sort_unstable_by_key(|&(_, number)| number);
        names.into_iter().map(|(name, _)| name).collect()
    }
}

/// What the threads of one kernel share.
#[derive(Default)]
pub struct Objects {
    pub semaphores: Names,
    pub mutexes: Names,
    pub conditions: Names,
    pub barriers: Names,
    pub timers: Names,
}

/// A program, with where each step was written.
pub struct Compiled<'a> {
    pub program: Program,
    pub sources: Vec<&'a Node>,
}

/// What the steps of one thread refer to.
pub struct Compiler<'a> {
    pub machine: &'a Machine,
    pub peers: Peers<'a>,
    pub objects: &'a mut Objects,
    /// What `{i}` stands for.
    pub instance: usize,
    /// What `{v}` stands for.
    pub vm_instance: usize,
}

impl Compiler<'_> {
    /// The program of a `[[thread]]` table.
    pub fn compile<'n>(mut self, table: &Fields<'n>) -> Result<Compiled<'n>> {
        let mut compiled = Compiled { program: Program { steps: Vec::new(), setup: 0 }, sources: Vec::new() };
        self.block(table.items("setup"), 0, &mut compiled)?;
        compiled.program.setup = compiled.sources.len() as u32;
        self.block(table.require("steps")?.items(), 0, &mut compiled)?;
        if compiled.sources.len() == compiled.program.setup as usize {
            return Err(table.error("steps", "a thread needs at least one step"));
        }
        Ok(compiled)
    }

    fn block<'n>(&mut self, nodes: &'n [Node], depth: usize, compiled: &mut Compiled<'n>) -> Result<()> {
        for node in nodes {
            let step = if let Value::Table(_) = node.value {
                limits::check(depth + 1, limits::NESTING, "nested repeats")
                    .map_err(|it| it.at(&node.place))?;
                let table = Fields::new(node, "a block of steps", &["repeat", "for", "steps"])?;
                table.at_most_one(["repeat", "for"])?;
                let opening = match table.read("for", values::time)? {
                    Some(time) => Step::For(time),
                    None => Step::Repeat(table.require("repeat")?.parse(repeat)?.unwrap_or(u64::MAX)),
                };
                let (inner, start) = (table.require("steps")?.items(), compiled.sources.len());
                if matches!(opening, Step::Repeat(0) | Step::For(Nanos::ZERO)) {
                    continue;
                }
                compiled.program.steps.push(opening);
                compiled.sources.push(node);
                self.block(inner, depth + 1, compiled)?;
                if compiled.sources.len() == start + 1 {
                    compiled.program.steps.pop();
                    compiled.sources.pop();
                    continue;
                }
                check_timed(compiled, start)?;
                Step::End
            } else {
                node.parse(|text| self.step(text))?
            };
            compiled.program.steps.push(step);
            compiled.sources.push(node);
        }
        Ok(())
    }

    fn step(&mut self, text: &str) -> Result<Step> {
        let text =
            text.replace("{i}", &self.instance.to_string()).replace("{v}", &self.vm_instance.to_string());
        let (word, argument) = text.split_once(char::is_whitespace).unwrap_or((&text, ""));
        let (word, argument) = (word.to_lowercase(), argument.trim());
        let Some((_, example)) = EXAMPLES.into_iter().find(|&(known, _)| known == word) else {
            let error = Error::input(format!("there is no step `{word}`"));
            return Err(error.suggest(&word, EXAMPLES.map(|(word, _)| word)));
        };
        let words: Vec<&str> = argument.split_whitespace().collect();
        let Objects { semaphores, mutexes, conditions, barriers, timers } = self.objects;
        Ok(match (word.as_str(), &words[..]) {
            ("run", [word]) if word.eq_ignore_ascii_case("forever") => {
                Step::Run(Span { min: Nanos::MAX, max: Nanos::MAX })
            }
            ("run", [_, ..]) => Step::Run(values::span(argument)?),
            ("busy", [_, ..]) => Step::Busy(values::span(argument)?),
            ("sleep", [_, ..]) => Step::Sleep(values::span(argument)?),
            ("every", [_, ..]) => match values::span(argument)? {
                Span { min: Nanos::ZERO, .. } => return Err(Error::input("a period cannot be 0")),
                period => Step::Every(period),
            },
            ("timer", [_, ..]) => timer(&words, timers)?,
            ("yield", []) => Step::Yield,
            ("post", [name]) => Step::Post(SemaphoreId(semaphores.number(name)?), 1),
            ("post", [name, count]) => {
                Step::Post(SemaphoreId(semaphores.number(name)?), values::integer(1..=u32::MAX)(count)?)
            }
            ("wait", [name]) => Step::Wait(SemaphoreId(semaphores.number(name)?)),
            ("spin", [name]) => Step::Spin(SemaphoreId(semaphores.number(name)?)),
            ("lock", [name]) => Step::Lock(MutexId(mutexes.number(name)?)),
            ("spinlock", [name]) => Step::Spinlock(MutexId(mutexes.number(name)?)),
            ("unlock", [name]) => Step::Unlock(MutexId(mutexes.number(name)?)),
            ("await", [name, mutex @ ..]) if mutex.len() <= 1 => {
                let mutex = mutex.first().map(|name| mutexes.number(name)).transpose()?;
                Step::Await(ConditionId(conditions.number(name)?), mutex.map(MutexId))
            }
            ("signal", [name]) => Step::Signal(ConditionId(conditions.number(name)?)),
            ("broadcast", [name]) => Step::Broadcast(ConditionId(conditions.number(name)?)),
            ("barrier", [name]) => Step::Barrier(BarrierId(barriers.number(name)?)),
            ("nice", [level]) => Step::Weight(values::nice(level)?),
            ("weight", [weight]) => Step::Weight(values::weight(weight)?),
            ("cpus", [_, ..]) => Step::Cpus(self.machine.list(argument)?.into_iter().collect()),
            ("call", [_]) if self.peers.own.is_none() => {
                return Err(
                    Error::input("only a guest's thread can call a program").help("make it a [[vm.thread]]")
                );
            }
            ("call", [name]) => {
                let programs: Vec<_> = lagvisor_guest::programs().zip(0..).collect();
                Step::Call(values::choice("program", &programs)(name)?)
            }
            _ => self.peers.step(&word, &words)?.ok_or_else(|| {
                Error::input(format!("`{text}` is not how `{word}` is used"))
                    .help(format!("an example: \"{example}\""))
            })?,
        })
    }
}

/// `PERIOD [NAME] [absolute]`, where the period may have a space before its unit.
fn timer(words: &[&str], timers: &mut Names) -> Result<Step> {
    let (words, overrun) = match words {
        [rest @ .., last] if last.eq_ignore_ascii_case("absolute") => (rest, Overrun::CatchUp),
        _ => (words, Overrun::Restart),
    };
    let (period, name) = match (values::time(&words.join(" ")), words) {
        (Err(_), [period @ .., name]) if !period.is_empty() => (values::time(&period.join(" "))?, Some(name)),
        (period, _) => (period?, None),
    };
    Ok(Step::Timer(period, name.map(|name| timers.number(name)).transpose()?.map(TimerId), overrun))
}

/// If the block at `start` is a `for` block, which may end after any step, refuses a mutex or another such block.
fn check_timed(compiled: &Compiled<'_>, start: usize) -> Result<()> {
    let [Step::For(_), inner @ ..] = &compiled.program.steps[start..] else { return Ok(()) };
    let cause = |step: &Step| match step {
        Step::For(_) => Some("one `for` block cannot be inside another"),
        Step::Lock(_) | Step::Spinlock(_) | Step::Unlock(_) => {
            Some("a `for` block may end after any step, so it cannot take or release a mutex")
        }
        _ => None,
    };
    let fault = inner
        .iter()
        .zip(&compiled.sources[start + 1..])
        .find_map(|(step, node)| Some(node.error(cause(step)?)));
    fault.map_or(Ok(()), Err)
}

/// The value of a `repeat` key; `None` for ever.
pub fn repeat(text: &str) -> Result<Option<u64>> {
    if text.eq_ignore_ascii_case("forever") {
        return Ok(None);
    }
    values::count(text).map(|times| Some(times as u64)).map_err(|it| it.help("or write \"forever\""))
}

/// Whether the steps in `nodes` differ from one instance to the next.
pub fn vary_by_instance(nodes: &[Node]) -> bool {
    nodes.iter().any(|node| match &node.value {
        Value::Text(text) => text.contains("{i}"),
        _ => node.get("steps").is_some_and(|inner| vary_by_instance(inner.items())),
    })
}
