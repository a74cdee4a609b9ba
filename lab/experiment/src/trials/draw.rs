//! Random scenarios: any topology, settings, threads and VMs. A seed names one.
//!
//! Each lasts for about as many events as the next, so a scenario of slow steps and long slices runs for many
//! seconds, and one of fast steps for a few milliseconds. A few get many times more.

use toml::{Table, Value, toml};

use super::dice::{Dice, micros};
use super::threads::{Pace, Threads};
use super::{production, shapes};

/// About how many steps and turns an ordinary scenario has.
const EVENTS: f64 = 10_000.0;
/// What a second costs to simulate for each CPU, even with nothing but the balancer to do, in the same events.
const EVENTS_PER_CPU: f64 = 50.0;
const DEFAULT_SLICE: u32 = 3000;
/// One seed in this many names each of the [`shapes`].
const SHAPE_EVERY: u64 = 25;

/// A scenario for the promises that one run can check.
pub(super) fn scenario(seed: u64) -> Table {
    match SHAPE_EVERY - seed % SHAPE_EVERY {
        1 => return shapes::chain(seed),
        2 => return shapes::wide(seed),
        _ => {}
    }
    let mut dice = Dice::new(seed);
    let (topology, cpus) = topology(&mut dice);
    let pace = Pace::draw(&mut dice);
    let (sched, slice) = sched(&mut dice, pace);
    let mut host = Host { dice, pace, cpus, slice, events_per_second: EVENTS_PER_CPU * f64::from(cpus) };

    let (threads, mut vms) = (host.threads(), Vec::new());
    for index in 0..host.dice.pick(&[0, 0, 0, 1, 1, 2, 3]) {
        vms.push(host.vm(&format!("vm{index}-"), None));
    }
    if host.dice.one_in(40) {
        vms.extend(host.network());
    }
    let Host { mut dice, events_per_second, .. } = host;
    let length = match dice.number(0..=999) {
        0 => 100.0,
        1..=30 => 10.0,
        _ => 1.0,
    };
    let millis = (1e3 * length * EVENTS / events_per_second).ceil() as u32;
    let mut scenario = toml! {
        duration = (format!("{millis}ms"))
        until = "duration"
        seed = (seed as i64)
        thread = threads
        vm = vms
        sched = sched
        [host]
        topology = topology
    };
    if dice.one_in(8) {
        scenario.insert("warmup".into(), micros(millis * 100).into());
    }
    if dice.one_in(8) {
        let keys = ["switch", "kick", "exit", "cold_core", "cold_cache"];
        let costs = keys.map(|key| (key.to_owned(), Value::from(micros(dice.number(0..=5)))));
        scenario.insert("costs".into(), Table::from_iter(costs).into());
    }
    if dice.one_in(2) {
        // Each period has a few events on every CPU.
        let shortest_period = (millis / 2).clamp(1000, 100_000);
        production::add_to(&mut scenario, &mut dice, cpus, shortest_period);
    }
    if cpus >= 8 && dice.one_in(6) {
        production::add_wide_group(&mut scenario, &mut dice, cpus);
    }
    scenario
}

fn topology(dice: &mut Dice) -> (Value, u32) {
    if dice.one_in(8) {
        // Seven CPUs that share nothing evenly.
        let uneven = toml! {
            cpus = "0-6"
            cores = ["0-1", "2", "3-5", "6"]
            caches = ["0-2", "3-5", "6"]
            sockets = ["0-5", "6"]
            nodes = ["0-2", "3-6"]
        };
        return (uneven.into(), 7);
    }
    // The largest have more CPUs than fit in one word of a bitmap.
    let cores = if dice.one_in(100) { dice.number(5..=36) } else { dice.number(1..=4) };
    let (sockets, threads) = (dice.pick(&[1, 1, 2]), dice.pick(&[1, 1, 2]));
    (format!("{sockets}x{cores}x{threads}").into(), sockets * cores * threads)
}

/// A `[sched]` table, and its slice in microseconds. It leaves the switches to the policy under test.
fn sched(dice: &mut Dice, pace: Pace) -> (Table, u32) {
    let (mut sched, mut slice) = (Table::new(), DEFAULT_SLICE);
    if dice.one_in(3) {
        slice = pace.slice(dice);
        sched.insert("slice".into(), micros(slice).into());
    }
    let times = [
        ("min_turn_time", 10, 500),
        ("balance_interval", 2000, 10_000),
        ("halt_poll", 1, 1000),
        ("tick", 1000, 10_000),
    ];
    for (key, least, most) in times {
        if dice.one_in(12) {
            sched.insert(key.into(), micros(dice.spread(least, most)).into());
        }
    }
    (sched, slice)
}

/// Draws what runs on one host, and estimates what simulating it costs.
struct Host {
    dice: Dice,
    pace: Pace,
    cpus: u32,
    slice: u32,
    events_per_second: f64,
}

impl Host {
    fn threads(&mut self) -> Vec<Table> {
        let kinds = self.dice.number(1..=5);
        let threads = Threads::draw(&mut self.dice, self.pace, self.cpus, self.slice, kinds);
        self.events_per_second += threads.events_per_second;
        threads.tables
    }

    /// A VM. One that has an `end` of a connection also has a device, and a thread with that setup and those steps.
    fn vm(&mut self, name: &str, end: Option<[Vec<String>; 2]>) -> Table {
        let dice = &mut self.dice;
        let (vcpus, kinds) =
            (if dice.one_in(8) { dice.number(5..=16) } else { dice.number(1..=4) }, dice.number(1..=2));
        let (sched, guest_slice) = sched(dice, self.pace);
        let mut threads = Threads::draw(dice, self.pace, vcpus, guest_slice, kinds);
        let has_device = end.is_some();
        if let Some([setup, steps]) = end {
            let mut steps = Vec::from_iter(steps.into_iter().map(Value::from));
            steps.push(threads.sleep());
            threads.add(1, steps).insert("setup".into(), setup.into());
        }
        let Threads { tables, mut events_per_second, .. } = threads;

        let mut vm = toml! { name = name vcpus = vcpus sched = sched thread = tables };
        let mut set = |key: &str, value: Value| vm.insert(key.into(), value);
        match dice.number(0..=3) {
            0 => set("shares", dice.weight().into()),
            1 => set("shares", dice.pick(&[128, 3072, 8192]).into()),
            _ => None,
        };
        match dice.number(0..=7) {
            0 | 1 => set("cpus", dice.mask(self.cpus).into()),
            2 => set("pin", Vec::from_iter((0..vcpus).map(|_| dice.mask(self.cpus))).into()),
            _ => None,
        };
        if vcpus.is_multiple_of(2) && dice.one_in(4) {
            set("topology", format!("1x{}x2", vcpus / 2).into());
        }
        let mut turn = self.slice;
        if dice.one_in(5) {
            turn = self.pace.slice(dice);
            set("slice", micros(turn).into());
        }
        if dice.one_in(3) {
            // From a sliver of a CPU to just more than its vCPUs can use.
            let period = dice.spread(1000.max(4 * self.pace.shortest_slice), 200_000);
            let quota = if dice.one_in(6) {
                period * vcpus + period / 100
            } else {
                dice.spread(period / 50, period * vcpus)
            };
            set("period", micros(period).into());
            set("quota", micros(quota).into());
            turn = turn.min(period / 4);
        }
        events_per_second += f64::from(vcpus) * 1e6 / f64::from(turn);
        if has_device {
            let (queues, signal) = (dice.number(1..=2), dice.pick(&["direct", "deferred"]));
            set("net", toml! { queues = queues signal = signal }.into());
            events_per_second += 20.0 * 1e6 / f64::from(self.pace.step);
        } else if dice.one_in(6) {
            set("count", 2.into());
            events_per_second *= 2.0;
        }
        // A guest's event is the host's too.
        self.events_per_second += 2.0 * events_per_second;
        vm
    }

    /// Two VMs, one of which sends requests to the other. This puts I/O workers and helpers on the host.
    fn network(&mut self) -> [Table; 2] {
        let (protocol, size) = (self.dice.pick(&["tcp", "tcp", "udp", "raw"]), self.dice.spread(1, 1400));
        let (accept, connect) = (format!("accept {protocol}"), format!("connect server {protocol}"));
        let (send, recv) = (format!("send {size}"), format!("recv {size}"));
        let [server, client] = if protocol == "tcp" && self.dice.one_in(2) {
            let request = vec![connect, send, recv, "close".into()];
            [
                [Vec::new(), vec![accept, "echo".into(), "close".into()]],
                [vec!["connection 1".into()], request],
            ]
        } else {
            [[vec![accept], vec![recv.clone(), send.clone()]], [vec![connect], vec![send, recv]]]
        };
        [self.vm("server", Some(server)), self.vm("client", Some(client))]
    }
}
