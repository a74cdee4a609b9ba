//! Turns a thread's steps, as written, into a flat program.

use std::collections::HashMap;

use lagvisor_abi::{BarrierId, MutexId, Program, SemaphoreId, Span, Step};
use lagvisor_sched::Nanos;

use super::fields::Fields;
use super::machine::Machine;
use super::net::Peers;
use super::tree::{Node, Value};
use super::{limits, values};
use crate::error::{Error, Result};

/// Each step's word, and a use of it.
const EXAMPLES: [(&str, &str); 19] = [
    ("run", "run 1ms"),
    ("sleep", "sleep 1ms"),
    ("every", "every 10ms"),
    ("yield", "yield"),
    ("post", "post work"),
    ("wait", "wait work"),
    ("spin", "spin work"),
    ("lock", "lock table"),
    ("spinlock", "spinlock table"),
    ("unlock", "unlock table"),
    ("barrier", "barrier phase"),
    ("nice", "nice 5"),
    ("cpus", "cpus 0-3"),
    ("connect", "connect server"),
    ("accept", "accept"),
    ("close", "close"),
    ("send", "send 30k"),
    ("recv", "recv 30k"),
    ("echo", "echo"),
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
    pub barriers: Names,
}

/// A program, with where each step was written.
pub struct Listing<'a> {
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
    pub fn compile<'n>(mut self, table: &Fields<'n>) -> Result<Listing<'n>> {
        let mut listing = Listing { program: Program { steps: Vec::new(), setup: 0 }, sources: Vec::new() };
        self.block(table.items("setup"), 0, &mut listing)?;
        listing.program.setup = listing.sources.len() as u32;
        self.block(table.require("steps")?.items(), 0, &mut listing)?;
        if listing.sources.len() == listing.program.setup as usize {
            return Err(table.error("steps", "a thread needs at least one step"));
        }
        Ok(listing)
    }

    fn block<'n>(&mut self, nodes: &'n [Node], depth: usize, listing: &mut Listing<'n>) -> Result<()> {
        for node in nodes {
            let step = if let Value::Table(_) = node.value {
                limits::check(depth + 1, limits::NESTING, "nested repeats")
                    .map_err(|it| it.at(&node.place))?;
                let table = Fields::new(node, "a block of steps", &["repeat", "steps"])?;
                let (times, inner) =
                    (table.require("repeat")?.parse(repeat)?, table.require("steps")?.items());
                if times == Some(0) || inner.is_empty() {
                    continue;
                }
                listing.program.steps.push(Step::Repeat(times.unwrap_or(u64::MAX)));
                listing.sources.push(node);
                self.block(inner, depth + 1, listing)?;
                Step::End
            } else {
                node.parse(|text| self.step(text))?
            };
            listing.program.steps.push(step);
            listing.sources.push(node);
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
        let Objects { semaphores, mutexes, barriers } = self.objects;
        Ok(match (word.as_str(), &words[..]) {
            ("run", [word]) if word.eq_ignore_ascii_case("forever") => {
                Step::Run(Span { min: Nanos::MAX, max: Nanos::MAX })
            }
            ("run", [_, ..]) => Step::Run(values::span(argument)?),
            ("sleep", [_, ..]) => Step::Sleep(values::span(argument)?),
            ("every", [_, ..]) => match values::span(argument)? {
                Span { min: Nanos::ZERO, .. } => return Err(Error::input("a period cannot be 0")),
                period => Step::Every(period),
            },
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
            ("barrier", [name]) => Step::Barrier(BarrierId(barriers.number(name)?)),
            ("nice", [level]) => Step::Weight(values::nice(level)?),
            ("cpus", [_, ..]) => Step::Cpus(self.machine.list(argument)?.into_iter().collect()),
            _ => self.peers.step(&word, &words)?.ok_or_else(|| {
                Error::input(format!("`{text}` is not how `{word}` is used"))
                    .help(format!("an example: \"{example}\""))
            })?,
        })
    }
}

/// The value of a `repeat` key; `None` for ever.
pub fn repeat(text: &str) -> Result<Option<u64>> {
    match text.eq_ignore_ascii_case("forever") {
        true => Ok(None),
        false => {
            values::count(text).map(|times| Some(times as u64)).map_err(|it| it.help("or write \"forever\""))
        }
    }
}

/// Whether the steps in `nodes` differ from one instance to the next.
pub fn vary_by_instance(nodes: &[Node]) -> bool {
    nodes.iter().any(|node| match &node.value {
        Value::Text(text) => text.contains("{i}"),
        _ => node.get("steps").is_some_and(|inner| vary_by_instance(inner.items())),
    })
}
