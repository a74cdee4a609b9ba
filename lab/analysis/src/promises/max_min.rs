//! Weighted max-min shares by progressive filling: raise one level for everybody until somebody's CPUs
//! are full, leave those tasks there, and go on with the rest.

use std::collections::BTreeMap;

use lagvisor_sched::CpuSet;

/// Less than this part of a CPU is rounding.
const TRACE: f64 = 1e-10;

/// Tasks with the same mask.
#[derive(Default)]
struct Class {
    /// How many there are of each weight, by the weight's bits.
    weights: BTreeMap<u64, f64>,
    regions: Vec<usize>,
    level: Option<f64>,
}

impl Class {
    fn demand(&self, level: f64) -> f64 {
        let level = self.level.unwrap_or(level);
        self.weights.iter().map(|(&weight, count)| count * (level * f64::from_bits(weight)).min(1.0)).sum()
    }
}

/// The part of a CPU that each claim, a weight and a mask, is due.
pub(super) fn rates(claims: &[(f64, &CpuSet)], cpus: usize) -> Vec<f64> {
    let mut masks = BTreeMap::<&CpuSet, Class>::new();
    for &(weight, mask) in claims {
        *masks.entry(mask).or_default().weights.entry(weight.to_bits()).or_default() += 1.0;
    }
    // CPUs that the same classes may use are one region.
    let mut users = vec![Vec::new(); cpus];
    for (class, mask) in masks.keys().enumerate() {
        mask.iter().for_each(|cpu| users[cpu.index()].push(class));
    }
    users.sort();
    let (masks, mut classes): (Vec<_>, Vec<_>) = masks.into_iter().unzip();
    let mut sizes = Vec::new();
    for region in users.chunk_by(|a, b| a == b) {
        region[0].iter().for_each(|&class| classes[class].regions.push(sizes.len()));
        sizes.push(region.len() as f64);
    }

    // No weight is so large that the first level fills a CPU, or so small that the second leaves it short.
    let (mut low, top): (f64, f64) = (1e-13, 1e9);
    while let Some(mut stuck) = Network::stuck(&classes, &sizes, top) {
        let mut high = top;
        while high > low * (1.0 + 1e-9) {
            let middle = (low * high).sqrt();
            match Network::stuck(&classes, &sizes, middle) {
                Some(classes) => (high, stuck) = (middle, classes),
                None => low = middle,
            }
        }
        // A little lower still, so that rounding does not make them stuck again.
        stuck.into_iter().for_each(|class| _ = classes[class].level.get_or_insert(low * (1.0 - 1e-8)));
    }
    let level = |mask| masks.binary_search(mask).ok().and_then(|class| classes[class].level).unwrap_or(top);
    claims.iter().map(|(weight, mask)| (weight * level(mask)).min(1.0)).collect()
}

/// An attempt to give every class its demand.
struct Network<'a> {
    classes: &'a [Class],
    room: Vec<f64>,
    /// What each region gives to each class.
    given: Vec<BTreeMap<usize, f64>>,
    visited: Vec<usize>,
}

impl<'a> Network<'a> {
    /// Classes that cannot all have their demand at `level`, if there are any.
    fn stuck(classes: &'a [Class], sizes: &[f64], level: f64) -> Option<Vec<usize>> {
        let given = vec![BTreeMap::new(); sizes.len()];
        let mut network = Self { classes, room: sizes.to_vec(), given, visited: Vec::new() };
        for (index, class) in classes.iter().enumerate() {
            let mut lack = class.demand(level);
            while lack > TRACE {
                network.visited.clear();
                match network.find(index, lack) {
                    0.0 => return Some(network.visited),
                    found => lack -= found,
                }
            }
        }
        None
    }

    /// Finds up to `wanted` for a class, if need be by making others look elsewhere.
    fn find(&mut self, class: usize, wanted: f64) -> f64 {
        self.visited.push(class);
        let regions = &self.classes[class].regions;
        if let Some(&region) = regions.iter().find(|&&region| self.room[region] > TRACE / 1e3) {
            let found = wanted.min(self.room[region]);
            self.room[region] -= found;
            *self.given[region].entry(class).or_default() += found;
            return found;
        }
        for &region in regions {
            for (other, has) in self.given[region].clone() {
                if has > TRACE / 1e3 && !self.visited.contains(&other) {
                    let found = self.find(other, wanted.min(has));
                    if found > 0.0 {
                        *self.given[region].entry(other).or_default() -= found;
                        *self.given[region].entry(class).or_default() += found;
                        return found;
                    }
                }
            }
        }
        0.0
    }
}
