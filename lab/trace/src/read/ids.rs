//! Gives each pid and each CPU of a trace an index as it is met, and at the end a name.

use std::collections::HashMap;
use std::rc::Rc;

use lagvisor_abi::Source;
use lagvisor_analysis::story::Names;
use lagvisor_base::error::{Error, Result};
use lagvisor_report::Kind;
use lagvisor_sched::{CpuId, Nanos, TaskId};

use super::event::Thread;

/// This many tasks are told apart. Later ones share entries, each of which serves one task until it exits.
pub const NAMED: usize = 20_000;
const TASKS: usize = 2 * NAMED;
const CPUS: usize = 4096;
/// What those later ones are called.
const LATER: &str = "later tasks";

/// The tasks and CPUs so far.
#[derive(Default)]
pub struct Ids {
    /// Each task's pid and latest name.
    pub tasks: Vec<Thread>,
    alive: HashMap<u32, TaskId>,
    /// Shared entries whose last task has exited.
    spare: Vec<TaskId>,
    /// Each CPU's number, and the reverse.
    pub cpus: Vec<u16>,
    indices: Vec<Option<CpuId>>,
}

impl Ids {
    /// The task that has this pid now, if it has been met.
    pub fn known(&self, pid: u32) -> Option<TaskId> {
        self.alive.get(&pid).copied()
    }

    /// The task that `thread` is; `None` for idle.
    pub fn task(&mut self, thread: Thread) -> Result<Option<TaskId>> {
        let task = match self.known(thread.pid) {
            _ if thread.pid == 0 => return Ok(None),
            Some(task) => task,
            None => {
                let task = self.spare.pop().unwrap_or(TaskId::from_index(self.tasks.len()));
                if task.index() == TASKS {
                    let cause = format!("over {NAMED} tasks that have not exited follow its first {NAMED}");
                    return Err(Error::input(cause).help("give a part of the trace, as with `head`"));
                }
                if task.index() == self.tasks.len() {
                    self.tasks.push(thread);
                }
                self.alive.insert(thread.pid, task);
                task
            }
        };
        let entry = &mut self.tasks[task.index()];
        *entry = Thread { pid: thread.pid, name: if thread.name == 0 { entry.name } else { thread.name } };
        Ok(Some(task))
    }

    /// `task` exited, so its pid may come back as another's.
    pub fn retire(&mut self, task: TaskId) {
        self.alive.remove(&self.tasks[task.index()].pid);
        if task.index() >= NAMED {
            self.spare.push(task);
        }
    }

    /// The CPU that has this number.
    pub fn cpu(&mut self, number: u16) -> Result<CpuId> {
        let at = usize::from(number);
        self.indices.resize(self.indices.len().max(at + 1), None);
        if self.indices[at].is_none() && self.cpus.len() == CPUS {
            return Err(Error::input(format!("its CPUs are over the limit of {CPUS}")));
        }
        Ok(*self.indices[at].get_or_insert_with(|| {
            self.cpus.push(number);
            CpuId::from_index(self.cpus.len() - 1)
        }))
    }

    /// The latest name of `task`, from the trace's `names`. Others may have it too.
    pub fn comm<'a>(&self, task: TaskId, names: &'a [Rc<str>]) -> &'a str {
        if task.index() < NAMED { &names[self.tasks[task.index()].name as usize] } else { LATER }
    }

    /// Names each task: as the trace does, and with its pid, as perf does, if another shares that name.
    pub fn into_labels(self, names: &[Rc<str>], runs_guest: impl Fn(usize) -> bool) -> Labels {
        let comms = || (0..self.tasks.len()).map(|task| self.comm(TaskId::from_index(task), names));
        let mut namesakes: HashMap<&str, usize> = HashMap::new();
        comms().for_each(|comm| *namesakes.entry(comm).or_default() += 1);
        let label = |(index, comm): (usize, &str)| {
            let pid = (index < NAMED).then_some(self.tasks[index].pid);
            let name = match pid {
                Some(_) if namesakes[comm] == 1 && self.tasks[index].name != 0 => comm.to_owned(),
                Some(pid) => format!("{comm}:{pid}"),
                None => format!("{comm}/{}", index - NAMED),
            };
            match kind(comm) {
                // Firecracker's vCPUs, and QEMU's without debug-threads, have names that do not say so.
                Kind::Thread if runs_guest(index) => {
                    Label { name, pool: format!("{comm} (vCPUs)"), pid, kind: Kind::Vcpu }
                }
                kind => Label { name, pool: comm.to_owned(), pid, kind },
            }
        };
        Labels { tasks: comms().enumerate().map(label).collect(), cpus: self.cpus }
    }
}

/// What Linux and QEMU call vCPUs, and the threads that do their I/O.
fn kind(comm: &str) -> Kind {
    match comm {
        _ if comm.starts_with("CPU ") && comm.ends_with("/KVM") => Kind::Vcpu,
        _ if comm.starts_with("vhost-") || comm.starts_with("kworker/") => Kind::Worker,
        _ => Kind::Thread,
    }
}

/// What a report calls each task and CPU of a trace.
pub struct Labels {
    pub tasks: Vec<Label>,
    pub cpus: Vec<u16>,
}

pub struct Label {
    pub name: String,
    pub pool: String,
    pub pid: Option<u32>,
    pub kind: Kind,
}

impl Names for Labels {
    fn task(&self, _: Source, task: TaskId) -> String {
        self.tasks[task.index()].name.clone()
    }

    fn cpu(&self, _: Source, cpu: CpuId) -> String {
        format!("CPU {}", self.cpus[cpu.index()])
    }

    /// As the trace has it, so that a search finds the line.
    fn instant(&self, at: Nanos) -> String {
        timestamp(at)
    }
}

/// An instant as Linux's traces print it.
pub fn timestamp(at: Nanos) -> String {
    format!("{}.{:06}", at.0 / 1_000_000_000, at.0 / 1000 % 1_000_000)
}
