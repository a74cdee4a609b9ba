//! A maximum flow from masks to CPUs: can the tasks of each mask have what they want of the CPUs in it?

use alloc::vec::Vec;

use crate::CpuId;

#[derive(Default)]
struct CpuNode {
    /// The time that it has yet to give, and what it gives to each mask.
    room: u64,
    flows: Vec<(usize, u64)>,
    /// Whether a search may still enter it.
    open: bool,
    /// The last search that reached it, and from which mask.
    search: u64,
    via: usize,
}

#[derive(Clone, Copy, Default)]
struct MaskNode {
    /// Whether it is behind the minimum cut: it, or a mask that it competes with, cannot have what it wants.
    short: bool,
    /// The last search that reached it, and from which CPU.
    search: u64,
    via: usize,
}

#[derive(Default)]
pub(super) struct Network {
    cpus: Vec<CpuNode>,
    masks: Vec<MaskNode>,
    search: u64,
    /// The masks that the last search reached, in that order.
    reached: Vec<usize>,
}

impl Network {
    pub fn reserve(&mut self, masks: usize, cpus: usize) {
        self.resize(masks, cpus);
        self.cpus.iter_mut().for_each(|cpu| cpu.flows.reserve(masks));
        self.reached.reserve(masks);
    }

    pub fn resize(&mut self, masks: usize, cpus: usize) {
        self.cpus.resize_with(cpus, CpuNode::default);
        self.masks.resize(masks, MaskNode::default());
    }

    /// Lets `cpu` give `capacity`, and forgets what it gave before.
    pub fn open(&mut self, cpu: usize, capacity: u64) {
        let cpu = &mut self.cpus[cpu];
        (cpu.room, cpu.open) = (capacity, true);
        cpu.flows.clear();
    }

    /// Takes `cpu` out of the network. Returns whether it was out already, because short masks had used it up.
    pub fn close(&mut self, cpu: usize) -> bool {
        !core::mem::take(&mut self.cpus[cpu].open)
    }

    pub fn is_short(&self, mask: usize) -> bool {
        self.masks[mask].short
    }

    /// Finds `wanted` for the mask `source`, if need be by moving other masks to other CPUs. `cpus_of` lists a mask.
    pub fn route<'a>(&mut self, source: usize, mut wanted: u64, cpus_of: impl Fn(usize) -> &'a [CpuId]) {
        self.masks[source].short = false;
        for cpu in cpus_of(source) {
            let node = &mut self.cpus[cpu.index()];
            let amount = wanted.min(node.room);
            if node.open && amount > 0 {
                (wanted, node.room) = (wanted - amount, node.room - amount);
                node.flows.push((source, amount));
            }
        }
        while wanted > 0 {
            match self.find_room(source, &cpus_of) {
                Some(end) => wanted -= self.augment(source, end, wanted),
                None => {
                    // No later search can get through these CPUs either, so each is searched in vain only once.
                    for &mask in &self.reached {
                        self.masks[mask].short = true;
                        cpus_of(mask).iter().for_each(|cpu| self.cpus[cpu.index()].open = false);
                    }
                    return;
                }
            }
        }
    }

    /// A breadth-first search for a CPU with room.
    fn find_room<'a>(&mut self, source: usize, cpus_of: impl Fn(usize) -> &'a [CpuId]) -> Option<usize> {
        self.search += 1;
        self.masks[source].search = self.search;
        self.reached.clear();
        self.reached.push(source);
        let mut next = 0;
        while let Some(&mask) = self.reached.get(next) {
            next += 1;
            for cpu in cpus_of(mask).iter().map(|cpu| cpu.index()) {
                let node = &mut self.cpus[cpu];
                if !node.open || node.search == self.search {
                    continue;
                }
                (node.search, node.via) = (self.search, mask);
                if node.room > 0 {
                    return Some(cpu);
                }
                for &(other, amount) in &node.flows {
                    if amount > 0 && self.masks[other].search != self.search {
                        (self.masks[other].search, self.masks[other].via) = (self.search, cpu);
                        self.reached.push(other);
                    }
                }
            }
        }
        None
    }

    /// Shifts as much as it can, up to `wanted`, along the path that the last search found. Returns how much.
    fn augment(&mut self, source: usize, end: usize, wanted: u64) -> u64 {
        let mut amount = wanted.min(self.cpus[end].room);
        let mut mask = self.cpus[end].via;
        while mask != source {
            let cpu = self.masks[mask].via;
            amount = amount.min(*self.flow(cpu, mask));
            mask = self.cpus[cpu].via;
        }
        self.cpus[end].room -= amount;
        let mut cpu = end;
        loop {
            let mask = self.cpus[cpu].via;
            *self.flow(cpu, mask) += amount;
            if mask == source {
                return amount;
            }
            cpu = self.masks[mask].via;
            *self.flow(cpu, mask) -= amount;
        }
    }

    fn flow(&mut self, cpu: usize, mask: usize) -> &mut u64 {
        let flows = &mut self.cpus[cpu].flows;
        let index = flows.iter().position(|&(other, _)| other == mask).unwrap_or_else(|| {
            flows.push((mask, 0));
            flows.len() - 1
        });
        &mut flows[index].1
    }
}
