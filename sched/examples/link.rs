//! EEVDF for something other than CPUs: three flows of packets share a link of 1 Gb/s.
//!
//! A flow is a task, its packet's time on the wire is its slice, and sending is running. The call has a
//! tenth of the backup's weight and gets a tenth of its bytes, yet never waits much longer than one big packet.

use lagvisor_sched::{Entity, Nanos, Policy, RunQueue, TaskId, Weight};

/// A name, a weight, and the bytes of a packet.
const FLOWS: [(&str, u32, u64); 3] = [("backup", 1000, 64_000), ("video", 500, 9000), ("call", 100, 1250)];

fn on_wire(bytes: u64) -> Nanos {
    Nanos(8 * bytes)
}

fn main() {
    let mut link = RunQueue::new(&Policy::LAGVISOR, on_wire(64_000));
    for (id, (_, weight, bytes)) in FLOWS.into_iter().enumerate() {
        let slot = link.add(Entity::new(TaskId::from_index(id), Weight::new(weight), on_wire(bytes)));
        link.wake(slot);
    }

    let (mut now, mut sent, mut last, mut gap) = (Nanos::ZERO, [0; 3], [Nanos::ZERO; 3], [Nanos::ZERO; 3]);
    while now < Nanos::secs(1) {
        let flow = link.pick().expect("every flow has packets").task().index();
        let bytes = FLOWS[flow].2;
        gap[flow] = gap[flow].max(now - last[flow]);
        link.charge(on_wire(bytes));
        now += on_wire(bytes);
        (sent[flow], last[flow]) = (sent[flow] + bytes, now);
    }

    for (flow, (name, weight, _)) in FLOWS.into_iter().enumerate() {
        println!("{name:6}  weight {weight:4}  {:3} Mb/s  longest gap {}", sent[flow] / 125_000, gap[flow]);
    }
}
