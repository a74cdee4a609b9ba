//! Weighted max-min shares of CPUs, by divide and conquer.
//!
//! A task at the level `x` demands `min(limit, x × weight)`. Take the level at which the tasks demand all that
//! their CPUs have, and try to meet those demands with a maximum flow. If that works, the level is theirs. If not,
//! the tasks that fall short and the CPUs that they can reach are one smaller problem, and the rest is another.

use super::state::Mask;

/// Less than this part of a CPU is rounding.
const NEGLIGIBLE: f64 = 1e-9;

/// What one task asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Claim {
    pub weight: f64,
    /// The most that it can use, as a part of a CPU.
    pub limit: f64,
    pub mask: usize,
    /// What it has had elsewhere, which counts towards its level.
    pub had: f64,
}

impl Claim {
    pub fn new(weight: f64, limit: f64, mask: usize) -> Self {
        Self { weight, limit, mask, had: 0.0 }
    }

    fn demand(&self, level: f64) -> f64 {
        self.limit.min(level * self.weight - self.had).max(0.0)
    }
}

/// The part of a CPU that each claim is due. `claims` are sorted by mask, and each has a positive weight.
pub(super) fn rates(claims: &[Claim], masks: &[Mask], capacities: &[f64]) -> Vec<f64> {
    let mut network = Network::new(claims, masks, capacities);
    // In this order, masks that are ranges of CPUs are served without undoing anything.
    let mut all = Vec::from_iter(0..network.classes.len());
    all.sort_by_key(|&class| {
        let cpus = network.classes[class].cpus;
        (cpus.last().copied(), cpus.len())
    });
    let mut problems = vec![all];
    while let Some(classes) = problems.pop() {
        problems.extend(network.solve(classes).into_iter().flatten());
    }
    let classes = network.classes.iter();
    classes.flat_map(|class| class.claims.iter().map(|claim| claim.demand(class.level))).collect()
}

/// The claims that have one mask.
struct Class<'a> {
    claims: &'a [Claim],
    cpus: &'a [usize],
    /// The problem that it is in. It can use only the CPUs that are in the same one.
    problem: usize,
    level: f64,
    /// The last search that reached it, the CPU that this came from, and its place among that CPU's users.
    search: usize,
    reached_by: (usize, usize),
}

#[derive(Clone, Default)]
struct Cpu {
    capacity: f64,
    problem: usize,
    spare: f64,
    /// The classes that it gives time to, and how much.
    users: Vec<(usize, f64)>,
    /// The last search that reached it, and the class that this came from.
    search: usize,
    reached_by: usize,
}

struct Network<'a> {
    classes: Vec<Class<'a>>,
    cpus: Vec<Cpu>,
    /// How many problems and searches there have been, which gives each a number.
    problems: usize,
    searches: usize,
}

impl<'a> Network<'a> {
    fn new(claims: &'a [Claim], masks: &'a [Mask], capacities: &[f64]) -> Self {
        let class = |claims: &'a [Claim]| {
            let cpus = &masks[claims[0].mask].cpus;
            Class { claims, cpus, problem: 0, level: 0.0, search: 0, reached_by: (0, 0) }
        };
        Self {
            classes: claims.chunk_by(|a, b| a.mask == b.mask).map(class).collect(),
            cpus: capacities.iter().map(|&capacity| Cpu { capacity, ..Cpu::default() }).collect(),
            problems: 0,
            searches: 0,
        }
    }

    /// Gives all `classes` one level, or returns the two problems into which they fall.
    fn solve(&mut self, classes: Vec<usize>) -> Option<[Vec<usize>; 2]> {
        let capacity = self.reset_cpus(&classes);
        let level = level(classes.iter().flat_map(|&class| self.classes[class].claims), capacity);
        classes.iter().for_each(|&class| self.classes[class].level = level);

        let problem = self.classes[*classes.first()?].problem;
        self.problems += 1;
        for &class in &classes {
            let demand = self.classes[class].claims.iter().map(|claim| claim.demand(level)).sum();
            self.serve(class, demand);
        }
        let (rest, short): (Vec<_>, Vec<_>) =
            classes.into_iter().partition(|&class| self.classes[class].problem == problem);
        // Only rounding can make all fall short, since they demand no more than there is.
        if short.is_empty() || rest.is_empty() { None } else { Some([short, rest]) }
    }

    /// Takes back all that the CPUs of `classes` have given, and returns their capacity.
    fn reset_cpus(&mut self, classes: &[usize]) -> f64 {
        self.searches += 1;
        let mut capacity = 0.0;
        for class in classes.iter().map(|&class| &self.classes[class]) {
            for &cpu in class.cpus {
                let cpu = &mut self.cpus[cpu];
                if cpu.problem == class.problem && cpu.search != self.searches {
                    (cpu.search, cpu.spare) = (self.searches, cpu.capacity);
                    cpu.users.clear();
                    capacity += cpu.capacity;
                }
            }
        }
        capacity
    }

    /// Gives `class` what it lacks, from its own CPUs and then by moving other classes elsewhere.
    fn serve(&mut self, class: usize, mut lack: f64) {
        let Class { cpus, problem, .. } = self.classes[class];
        for &cpu in cpus {
            let cpu = &mut self.cpus[cpu];
            let amount = lack.min(cpu.spare);
            if cpu.problem == problem && amount > 0.0 {
                cpu.users.push((class, amount));
                cpu.spare -= amount;
                lack -= amount;
            }
        }
        while lack > NEGLIGIBLE
            && let Some(cpu) = self.find_spare(class)
        {
            lack -= self.shift(class, cpu, lack);
        }
    }

    /// Searches breadth first for a CPU with time to spare. If there is none, all that it reached becomes a part
    /// of the newest problem.
    fn find_spare(&mut self, start: usize) -> Option<usize> {
        self.searches += 1;
        let (search, problem) = (self.searches, self.classes[start].problem);
        self.classes[start].search = search;
        let (mut classes, mut cpus, mut next) = (vec![start], Vec::new(), 0);
        while let Some(&class) = classes.get(next) {
            next += 1;
            for &index in self.classes[class].cpus {
                let cpu = &mut self.cpus[index];
                if cpu.problem != problem || cpu.search == search {
                    continue;
                }
                (cpu.search, cpu.reached_by) = (search, class);
                if cpu.spare > NEGLIGIBLE / 1e3 {
                    return Some(index);
                }
                cpus.push(index);
                for (place, &(user, amount)) in cpu.users.iter().enumerate() {
                    if amount > NEGLIGIBLE / 1e3 && self.classes[user].search != search {
                        (self.classes[user].search, self.classes[user].reached_by) = (search, (index, place));
                        classes.push(user);
                    }
                }
            }
        }
        classes.into_iter().for_each(|class| self.classes[class].problem = self.problems);
        cpus.into_iter().for_each(|cpu| self.cpus[cpu].problem = self.problems);
        None
    }

    /// Moves up to `wanted` along the path that the last search found from `start` to `end`. Returns how much.
    fn shift(&mut self, start: usize, end: usize, wanted: f64) -> f64 {
        let (mut amount, mut class) = (wanted.min(self.cpus[end].spare), self.cpus[end].reached_by);
        while class != start {
            let (cpu, place) = self.classes[class].reached_by;
            amount = amount.min(self.cpus[cpu].users[place].1);
            class = self.cpus[cpu].reached_by;
        }
        self.cpus[end].spare -= amount;
        let mut cpu = end;
        loop {
            let Cpu { users, reached_by: class, .. } = &mut self.cpus[cpu];
            let class = *class;
            match users.iter_mut().find(|(user, _)| *user == class) {
                Some((_, given)) => *given += amount,
                None => users.push((class, amount)),
            }
            if class == start {
                return amount;
            }
            let (previous, place) = self.classes[class].reached_by;
            self.cpus[previous].users[place].1 -= amount;
            cpu = previous;
        }
    }
}

/// The level at which `claims` demand `capacity` in all. It is infinite if they cannot use that much.
fn level<'a>(claims: impl Iterator<Item = &'a Claim> + Clone, capacity: f64) -> f64 {
    // Each round leaves out more claims that have had enough, which lowers the level of the others.
    let mut last = f64::INFINITY;
    loop {
        let wanting = claims.clone().filter(|claim| claim.had <= last * claim.weight);
        let level = signed_level(wanting.clone(), capacity).min(last);
        if wanting.clone().all(|claim| claim.had <= level * claim.weight) {
            return level;
        }
        last = level;
    }
}

/// The same, if a claim that has had more than the level gave that back.
fn signed_level<'a>(claims: impl Iterator<Item = &'a Claim> + Clone, capacity: f64) -> f64 {
    // Each round holds more claims at their limits, which raises the level of the others.
    let mut level = 0.0;
    loop {
        let (mut left, mut weight) = (capacity, 0.0);
        for claim in claims.clone() {
            if level * claim.weight - claim.had >= claim.limit {
                left -= claim.limit;
            } else {
                (left, weight) = (left + claim.had, weight + claim.weight);
            }
        }
        if weight == 0.0 {
            return f64::INFINITY;
        }
        if left / weight <= level {
            return level;
        }
        level = left / weight;
    }
}

#[cfg(test)]
mod tests {
    use lagvisor_sched::CpuId;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const CPUS: usize = 5;

    fn mask(cpus: Vec<usize>) -> Mask {
        Mask { set: cpus.iter().map(|&cpu| CpuId::from_index(cpu)).collect(), cpus }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        /// Rates are max-min if no set of CPUs is asked for too much, and each claim is at its limit or has
        /// the highest level of those that are confined to some full set.
        #[test]
        fn rates_fit_and_none_can_rise_without_lowering_a_poorer_one(
            claims in prop::collection::vec((1..1usize << CPUS, 0..18, prop::bool::weighted(0.8)), 1..12),
            quarters in prop::collection::vec(0..=4, CPUS),
        ) {
            let members = |bits: usize| (0..CPUS).filter(move |cpu| bits >> cpu & 1 == 1);
            let masks = Vec::from_iter((0..1 << CPUS).map(|bits| mask(members(bits).collect())));
            let capacities = Vec::from_iter(quarters.into_iter().map(|quarters| f64::from(quarters) / 4.0));
            let claim = |(mask, power, whole)| {
                Claim::new(1.5f64.powi(power), if whole { 1.0 } else { 0.3 }, mask)
            };
            let mut claims = Vec::from_iter(claims.into_iter().map(claim));
            claims.sort_by_key(|claim| claim.mask);
            let rates = rates(&claims, &masks, &capacities);

            let inside = |set: usize| claims.iter().zip(&rates).filter(move |(claim, _)| claim.mask & !set == 0);
            let spare = |set| {
                members(set).map(|cpu| capacities[cpu]).sum::<f64>() - inside(set).map(|(_, rate)| rate).sum::<f64>()
            };
            prop_assert!((0..1 << CPUS).all(|set| spare(set) > -1e-6), "{rates:?}");
            for (claim, rate) in claims.iter().zip(&rates) {
                let is_highest = |set| inside(set).all(|(other, its)| its / other.weight < rate / claim.weight + 1e-6);
                let is_held = |set: usize| claim.mask & !set == 0 && spare(set) < 1e-6 && is_highest(set);
                prop_assert!(*rate > claim.limit - 1e-6 || (0..1 << CPUS).any(is_held), "{claim:?} in {rates:?}");
            }
        }
    }

    #[test]
    fn overlapping_masks_on_thousands_of_cpus_share_all_of_them() {
        let masks = Vec::from_iter((0..4093).map(|first| mask((first..first + 4).collect())));
        let claim = |task: usize| Claim::new([1024.0, 820.0, 655.0][task % 3], 1.0, task * 2 / 3);
        let claims = Vec::from_iter((0..6139).map(claim));
        let total: f64 = rates(&claims, &masks, &[1.0; 4096]).iter().sum();
        assert!((total - 4096.0).abs() < 1e-3, "{total}");
    }
}
