//! The lines of a trace. The host's switches, wake-ups and migrations are Linux's events, field for field.
//! Each record is also one event whose name starts with `lagvisor_`, from which `read::replay` restores it.

use std::cell::Cell;
use std::fmt::{self, Arguments};
use std::io::{self, Write};

use lagvisor_abi::{Entry, NetEvent, Record, Role, Source};
use lagvisor_analysis::{describe, ending_name};
use lagvisor_scenario::Setup;
use lagvisor_sched::{Block, Class, CpuId, Event, Nanos, TaskId, Weight};
use serde_json::json;

/// What a line must know of the ones before it.
pub struct Lines<'a> {
    setup: &'a Setup,
    /// The host, then each guest.
    kernels: Vec<Kernel<'a>>,
    /// For each VM, the host's task of each vCPU.
    vcpus: Vec<Vec<TaskId>>,
    /// How many records have been written.
    records: Cell<u64>,
}

struct Kernel<'a> {
    numbers: &'a [u32],
    /// Each CPU's task.
    current: Vec<Option<TaskId>>,
    tasks: Vec<Task<'a>>,
}

#[derive(Clone, Copy)]
struct Task<'a> {
    comm: &'a str,
    /// Unique in the run. A kernel's idle task is 0.
    pid: usize,
    prio: i32,
    /// Linux's letter; `None` before its first wake-up.
    state: Option<char>,
    /// Where it last ran.
    cpu: CpuId,
}

impl<'a> Lines<'a> {
    pub fn new(setup: &'a Setup) -> Self {
        let (mut kernels, mut pids) = (Vec::new(), 1..);
        for (_, plan, labels) in setup.kernels() {
            let tasks = plan.tasks.iter().zip(&mut pids).map(|(task, pid)| Task {
                comm: &task.name,
                pid,
                prio: match task.spec.class {
                    Class::Fifo(priority) | Class::RoundRobin(priority) => 99 - i32::from(priority.get()),
                    _ => prio(task.spec.weight),
                },
                state: None,
                cpu: CpuId(0),
            });
            kernels.push(Kernel {
                numbers: &labels.cpus,
                current: vec![None; labels.cpus.len()],
                tasks: tasks.collect(),
            });
        }
        let mut vcpus = vec![Vec::new(); setup.plan.vms.len()];
        for (index, task) in setup.plan.host.tasks.iter().enumerate() {
            if let Role::Vcpu { vm, .. } = task.role {
                vcpus[vm.index()].push(TaskId::from_index(index));
            }
        }
        Self { setup, kernels, vcpus, records: Cell::new(0) }
    }

    /// The lines of one valid record.
    pub fn record(&mut self, out: &mut impl Write, source: Source, record: &Record) -> io::Result<()> {
        let (index, cpu) = (source.index(), record.cpu);
        let kernel = &self.kernels[index];
        let number = kernel.numbers[cpu.index()];
        let mut line = Line { out, lines: self, source, at: record.at, cpu };
        match record.entry {
            Entry::Sched(event) => line.sched(kernel, event)?,
            Entry::Loop { task, took } => line.own("loop", task, format_args!(" took_ns={}", took.0))?,
            Entry::Step { task, index } => line.own("step", task, format_args!(" index={index}"))?,
            Entry::CpusOf { task, holder } => {
                line.own("cpus_of", task, format_args!(" holder={}", holder.0))?
            }
            Entry::Accounted { task, run, switches } => {
                line.own("accounted", task, format_args!(" run_ns={} switches={switches}", run.0))?
            }
            Entry::Spun { task, time } => line.own("spun", task, format_args!(" time_ns={}", time.0))?,
            Entry::Deadlocked(Some(task)) => line.own("deadlocked", task, format_args!(""))?,
            Entry::Deadlocked(None) => line.record("deadlocked", format_args!("pid=0"))?,
            Entry::Stuck { task, time } => line.own("stuck", task, format_args!(" time_ns={}", time.0))?,
            Entry::Exits { task, count } => line.own("exits", task, format_args!(" count={count}"))?,
            Entry::Net { task, event } => line.net(task, event)?,
            Entry::Late(late) => line.record("late", format_args!("time_ns={}", late.0))?,
            Entry::Paused { time, for_reader } => {
                line.record("paused", format_args!("time_ns={} for_reader={for_reader}", time.0))?
            }
            Entry::Console { vm, text } => {
                let (vm, text) =
                    (&self.setup.plan.vms[vm.index()].name, text.split(|&byte| byte == 0).next());
                // Bytes in hex, because a guest could otherwise write what looks like an event.
                let hex: String = text.unwrap_or_default().iter().map(|byte| format!("{byte:02x}")).collect();
                line.record("console", format_args!("vm={vm} hex={hex}"))?;
            }
            Entry::Fault { vm, vcpu, fault } => {
                let vm = &self.setup.plan.vms[vm.index()].name;
                line.record(
                    "fault",
                    format_args!("vm={vm} vcpu={} raw={} cause={:?}", vcpu.0, json!(fault), describe(fault)),
                )?;
            }
            Entry::Lost(lost) => {
                if source == Source::Host {
                    writeln!(line.out, "CPU:{number} [LOST {lost} EVENTS]")?;
                }
                line.record("lost", format_args!("count={lost}"))?;
            }
            Entry::End(ending) => {
                line.write("lagvisor_count", format_args!("records={}", self.records.get()))?;
                line.record("end", format_args!("ending={}", ending_name(Some(ending))))?
            }
        }
        if let Entry::Sched(event) = record.entry {
            self.kernels[index].follow(cpu, event);
        }
        Ok(())
    }
}

impl Kernel<'_> {
    fn follow(&mut self, cpu: CpuId, event: Event) {
        match event {
            Event::Wake { task, .. } => self.tasks[task.index()].state = Some('R'),
            Event::Block { task, cause: Block::Sleep } => self.tasks[task.index()].state = Some('S'),
            Event::Block { task, cause: Block::Exit } => self.tasks[task.index()].state = Some('X'),
            Event::Switch { next, .. } => {
                self.current[cpu.index()] = next;
                next.into_iter().for_each(|next| self.tasks[next.index()].cpu = cpu);
            }
            _ => {}
        }
    }
}

/// Where and when a line is written.
struct Line<'a, W> {
    out: &'a mut W,
    lines: &'a Lines<'a>,
    source: Source,
    at: Nanos,
    cpu: CpuId,
}

impl<W: Write> Line<'_, W> {
    /// Writes an event. A guest's is shown as its vCPU's doing, on the host CPU where that last ran.
    fn write(&mut self, event: impl fmt::Display, fields: Arguments<'_>) -> io::Result<()> {
        let host = &self.lines.kernels[0];
        let (cpu, task) = match self.source {
            Source::Host => (self.cpu, host.current[self.cpu.index()]),
            Source::Guest(vm) => {
                let vcpu = self.lines.vcpus[vm.index()][self.cpu.index()];
                (host.tasks[vcpu.index()].cpu, Some(vcpu))
            }
        };
        let (comm, pid) =
            task.map_or(("<idle>", 0), |task| (host.tasks[task.index()].comm, task.index() + 1));
        let (cpu, seconds, nanos) =
            (host.numbers[cpu.index()], self.at.0 / 1_000_000_000, self.at.0 % 1_000_000_000);
        writeln!(self.out, "{comm:>16}-{pid:<7} [{cpu:03}] d..2. {seconds:5}.{nanos:09}: {event}: {fields}")
    }

    /// Writes the event that stands for a record.
    fn record(&mut self, event: &str, fields: Arguments<'_>) -> io::Result<()> {
        self.lines.records.update(|records| records + 1);
        let event = format_args!("lagvisor_{event}");
        match self.source {
            Source::Host => self.write(event, fields),
            Source::Guest(vm) => {
                let vm = &self.lines.setup.plan.vms[vm.index()].name;
                self.write(event, format_args!("guest={vm} {fields}"))
            }
        }
    }

    /// Likewise, for a record about `task`.
    fn own(&mut self, event: &str, task: TaskId, fields: Arguments<'_>) -> io::Result<()> {
        let Task { comm, pid, .. } = self.lines.kernels[self.source.index()].tasks[task.index()];
        self.record(event, format_args!("comm={comm} pid={pid}{fields}"))
    }

    /// Writes one of Linux's events, or its copy for a guest.
    fn linux(&mut self, [on_host, in_guest]: [&str; 2], fields: Arguments<'_>) -> io::Result<()> {
        self.write(if self.source == Source::Host { on_host } else { in_guest }, fields)
    }

    fn sched(&mut self, kernel: &Kernel<'_>, event: Event) -> io::Result<()> {
        let cpu = kernel.numbers[self.cpu.index()];
        let task = |task: TaskId| kernel.tasks[task.index()];
        let pid = |id: Option<TaskId>| id.map_or(0, |id| task(id).pid);
        match event {
            Event::Wake { task: id, by, placement } => {
                let (Task { comm, pid: wakee, prio, state, .. }, here) = (task(id), self.cpu);
                if state != Some('R') {
                    // As in Linux, the line belongs to the waker.
                    self.cpu = by.map_or(here, |by| task(by).cpu);
                    let fields = format_args!("comm={comm} pid={wakee} prio={prio} target_cpu={cpu:03}");
                    if self.source == Source::Host {
                        // Perfetto takes a task for runnable from this event, and not from the next.
                        self.write("sched_waking", fields)?;
                    }
                    self.linux(["sched_wakeup", "lagvisor_guest_wakeup"], fields)?;
                    self.cpu = here;
                }
                let fields = format_args!(" target_cpu={cpu:03} waker_pid={} reason={placement:?}", pid(by));
                self.own(if state == Some('R') { "release" } else { "placement" }, id, fields)
            }
            Event::Switch { prev, next, donor, reason } => {
                let [a, b, donor] = [prev, next, donor].map(pid);
                self.record("pick", format_args!("prev={a} next={b} donor={donor} reason={reason:?}"))?;
                if prev != next {
                    let swapper = format!("swapper/{cpu}");
                    let idle = Task { comm: &swapper, pid: 0, prio: 120, state: None, cpu: self.cpu };
                    let [a, b] = [prev, next].map(|id| id.map_or(idle, |id| kernel.tasks[id.index()]));
                    let prev = format_args!("prev_comm={} prev_pid={} prev_prio={}", a.comm, a.pid, a.prio);
                    let next = format_args!("next_comm={} next_pid={} next_prio={}", b.comm, b.pid, b.prio);
                    let fields = format_args!("{prev} prev_state={} ==> {next}", a.state.unwrap_or('R'));
                    self.linux(["sched_switch", "lagvisor_guest_switch"], fields)?;
                }
                Ok(())
            }
            Event::Arrive { task: id, from, cause } => {
                let (Task { comm, pid, prio, state, .. }, from) = (task(id), kernel.numbers[from.index()]);
                if state.is_some() {
                    let fields =
                        format_args!("comm={comm} pid={pid} prio={prio} orig_cpu={from} dest_cpu={cpu}");
                    self.linux(["sched_migrate_task", "lagvisor_guest_migrate"], fields)?;
                }
                self.own("moved", id, format_args!(" orig_cpu={from} reason={cause:?}"))
            }
            Event::Depart { task } => self.own("depart", task, format_args!("")),
            Event::Block { task, cause } => self.own("block", task, format_args!(" reason={cause:?}")),
            Event::Yield { task } => self.own("yield", task, format_args!("")),
            Event::Carry { task, femtos } => self.own("carry", task, format_args!(" lag_fs={femtos}")),
            Event::Credit { task, lag } => self.own("credit", task, format_args!(" lag_ns={}", lag.0)),
            Event::Forfeit { task } => self.own("forfeit", task, format_args!("")),
            Event::Reweight { task, weight } => self.own(
                "reweight",
                task,
                format_args!(" weight={:.3} raw={}", weight.to_f64(), json!(weight)),
            ),
            Event::Acted { mechanism, task } => {
                self.own("mechanism", task, format_args!(" name={}", mechanism.name()))
            }
            Event::Value { task, name, value } => {
                self.own("value", task, format_args!(" name={name} value={value}"))
            }
            Event::Stolen { time } => self.record("stolen", format_args!("time_ns={}", time.0)),
            _ => Ok(()),
        }
    }

    fn net(&mut self, task: TaskId, event: NetEvent) -> io::Result<()> {
        match event {
            NetEvent::Received { bytes, verified, corrupt } => self.own(
                "net_received",
                task,
                format_args!(" bytes={bytes} verified={verified} corrupt={corrupt}"),
            ),
            NetEvent::Moved(moved) => {
                let counters = json!(moved);
                let counters = counters.as_object().into_iter().flatten();
                let fields = counters.map(|(name, count)| format!(" {name}={count}"));
                self.own("virtqueue", task, format_args!("{}", fields.collect::<String>()))
            }
            NetEvent::Broken { vm, fault } => {
                let vm = self.lines.setup.plan.vms.get(vm.index()).map_or("", |vm| &vm.name);
                self.own("net_broken", task, format_args!(" vm={vm} cause={fault:?}"))
            }
            NetEvent::Port { port, event } => {
                let port =
                    self.lines.setup.plan.switch.ports.get(usize::from(port)).map_or("", |it| &it.name);
                self.own("port", task, format_args!(" port={port} event={}", json!(event)))
            }
            _ => Ok(()),
        }
    }
}

/// Linux's priority of the nice level whose weight is nearest.
fn prio(weight: Weight) -> i32 {
    let distance = |nice: &i32| {
        Weight::from_nice(*nice).map_or(f64::MAX, |it| (it.to_f64() / weight.to_f64()).ln().abs())
    };
    120 + (-20..20).min_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap_or(0)
}
