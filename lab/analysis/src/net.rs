//! Counts the network's events. A guest may claim to have received any amount, so the sums saturate.

use std::collections::BTreeMap;

use lagvisor_abi::{Moved, NetEvent, Role, Source, VmId};
use lagvisor_report::Report;
use lagvisor_report::net::{Connection, Net, Port, Series};
use lagvisor_scenario::Setup;
use lagvisor_sched::{Nanos, TaskId};

use crate::ports;

/// The most intervals of the series. When they run out, each two become one.
const INTERVALS: usize = 32;
/// The first length of one, from which doubling reaches 100 ms.
const SHORTEST: Nanos = Nanos(100_000_000 >> 8);

pub struct NetStatistics<'a> {
    setup: &'a Setup,
    net: Net,
    kicks: u64,
    interrupts: u64,
    /// The bytes and the frames that came after the warm-up but during the set-up, which rates leave out.
    early: (u64, u64),
    receivers: BTreeMap<(VmId, TaskId), Receiver>,
    interval: Nanos,
    /// The payload in each.
    series: [u64; INTERVALS],
}

#[derive(Default)]
struct Receiver {
    /// What it last said: bytes, verified bytes, corrupt pieces.
    totals: [u64; 3],
    /// The bytes after the warm-up.
    measured: u64,
    /// Those of them that came during the set-up.
    early: u64,
}

impl<'a> NetStatistics<'a> {
    /// `None` if there is no network.
    pub fn new(setup: &'a Setup) -> Option<Self> {
        let (kicks, interrupts, early, receivers, series) = Default::default();
        let net = Net {
            ports: setup.plan.switch.ports.iter().map(|port| Port::called(&port.name)).collect(),
            has_guests: setup.plan.vms.iter().any(|vm| vm.guest.net.is_some()),
            ..Net::default()
        };
        let statistics = Self { setup, net, kicks, interrupts, early, receivers, interval: SHORTEST, series };
        setup.plan.has_network().then_some(statistics)
    }

    /// Takes an event of a task that exists.
    pub fn observe(&mut self, source: Source, at: Nanos, task: TaskId, event: NetEvent) {
        match (source, event) {
            (Source::Guest(vm), NetEvent::Received { bytes, verified, corrupt }) => {
                self.received((vm, task), at, [bytes, verified, corrupt.into()]);
            }
            (Source::Host, NetEvent::Moved(moved)) => self.moved(at, moved),
            (Source::Host, NetEvent::Port { port, event }) => {
                if let Some(port) = self.net.ports.get_mut(usize::from(port)) {
                    ports::count(port, at, event, at >= self.setup.warmup);
                }
            }
            _ => {}
        }
    }

    /// The set-up has ended, later than the warm-up.
    pub fn start_rates(&mut self) {
        self.early = (self.net.bytes, self.net.frames);
        self.receivers.values_mut().for_each(|receiver| receiver.early = receiver.measured);
    }

    fn received(&mut self, by: (VmId, TaskId), at: Nanos, totals: [u64; 3]) {
        let add = |sum: &mut u64, more: u64| *sum = sum.saturating_add(more);
        let receiver = self.receivers.entry(by).or_default();
        let before = std::mem::replace(&mut receiver.totals, totals);
        let [bytes, verified, corrupt] = [0, 1, 2].map(|index| totals[index].saturating_sub(before[index]));
        if at >= self.setup.warmup {
            add(&mut receiver.measured, bytes);
            add(&mut self.net.bytes, bytes);
            add(&mut self.net.verified_bytes, verified);
        }
        add(&mut self.net.corrupt, corrupt);
        self.reach(at);
        add(&mut self.series[(at.0 / self.interval.0) as usize], bytes);
    }

    /// Lengthens the intervals until one of them holds `at`.
    fn reach(&mut self, at: Nanos) {
        while at.0 / self.interval.0 >= INTERVALS as u64 {
            let pairs = self.series.as_chunks::<2>().0;
            self.series =
                std::array::from_fn(|index| pairs.get(index).map_or(0, |[a, b]| a.saturating_add(*b)));
            self.interval = self.interval * 2;
        }
    }

    fn moved(&mut self, at: Nanos, moved: Moved) {
        self.net.dropped += u64::from(moved.dropped);
        self.net.skipped += u64::from(moved.skipped);
        if at >= self.setup.warmup {
            self.net.frames += u64::from(moved.frames);
            self.net.held += u64::from(moved.held);
            self.kicks += u64::from(moved.kicks);
            self.interrupts += u64::from(moved.interrupts);
        }
    }

    /// The result, for a report that has its tasks. It has no rates if there is a reason for that, `unmeasured`.
    pub fn finish(mut self, report: &Report, unmeasured: Option<String>) -> Net {
        self.reach(report.elapsed_ns);
        let (plan, net) = (&self.setup.plan, self.net);
        let rate = |count: u64| report.rate(count).filter(|_| unmeasured.is_none());
        let gbps = |bytes: u64| rate(bytes).filter(|_| net.has_guests).map(|bytes| bytes * 8.0 / 1e9);
        let ratio = |part: u64, whole: u64| (whole > 0).then(|| part as f64 / whole as f64);
        let serves = |role| match role {
            Role::Vcpu { vm, .. } => plan.vms[vm.index()].guest.net.is_some(),
            _ => matches!(role, Role::Worker { .. } | Role::Helper { .. } | Role::Uplink),
        };
        let servers = plan.host.tasks.iter().zip(&report.tasks).filter(|(task, _)| serves(task.role));
        let (cpu, exits) = servers.fold((0, 0), |(cpu, exits), (_, task)| {
            (cpu + task.stats.run_ns.0, exits + task.stats.exits.unwrap_or(0))
        });
        let connection = |(&(vm, task), receiver): (&(VmId, TaskId), &Receiver)| Connection {
            name: plan.vms[vm.index()].guest.kernel.tasks[task.index()].name.clone(),
            bytes: receiver.measured,
            gbps: gbps(receiver.measured - receiver.early),
        };
        let whole = &self.series[..(report.elapsed_ns.0 / self.interval.0) as usize];
        let rates = whole.iter().map(|&bytes| bytes as f64 * 8.0 / self.interval.0 as f64);
        Net {
            gbps: gbps(net.bytes - self.early.0),
            frames_per_second: rate(net.frames - self.early.1),
            kicks_per_frame: ratio(self.kicks, net.frames),
            interrupts_per_frame: ratio(self.interrupts, net.frames),
            exits_per_frame: ratio(exits, net.frames),
            cpu_ns_per_byte: ratio(cpu, net.bytes)
                .filter(|_| unmeasured.is_none() && !report.has_long_setup()),
            over_time: Series { interval_ns: self.interval, gbps: rates.collect() },
            connections: self.receivers.iter().map(connection).collect(),
            unmeasured: unmeasured
                .or_else(|| (!net.has_guests).then(|| "only lagvisor's own guests count payload".into())),
            ..net
        }
    }
}
