//! Which CPUs the busy tasks of promise 4 had in each part of a window. Max-min over the window is not the mean of
//! max-min over its parts.

use std::collections::BTreeMap;

use lagvisor_sched::Nanos;

/// The most sets of CPUs that are told apart, which is all for bursts on four CPUs. Each costs a max-min problem.
const MAX_PARTS: usize = 16;

/// A part of a window, from 0 to 1, and the part of each CPU that was free in it.
pub(super) type Part = (f64, Vec<f64>);

/// The CPUs that tasks took which are not busy, each with a start and an end.
#[derive(Default)]
pub(super) struct Bursts(Vec<(usize, Nanos, Nanos)>);

impl Bursts {
    #[inline]
    pub fn add(&mut self, cpu: usize, start: Nanos, end: Nanos) {
        self.0.push((cpu, start, end));
    }

    /// Divides a window into equal parts of about one `interval`.
    pub fn intervals(&self, start: Nanos, end: Nanos, interval: Nanos, cpus: usize) -> Vec<Part> {
        let count = ((end - start).0 / interval.0.max(1)).clamp(1, MAX_PARTS as u64);
        let length = (end - start).0 as f64 / count as f64;
        let mut parts = vec![(1.0 / count as f64, vec![1.0; cpus]); count as usize];
        for &(cpu, from, to) in &self.0 {
            let [from, to] = [from, to].map(|at| (at - start).0 as f64 / length);
            for (index, (_, free)) in
                parts.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize)
            {
                let taken = to.min(index as f64 + 1.0) - from.max(index as f64);
                free[cpu] = f64::max(free[cpu] - taken, 0.0);
            }
        }
        parts
    }

    /// Divides a window by which CPUs were taken. The briefest sets make one part together, which has
    /// what is left of the window's `capacities`.
    pub fn instants(&self, start: Nanos, end: Nanos, capacities: &[f64]) -> Vec<Part> {
        let mut changes = Vec::from_iter(self.0.iter().flat_map(|&(cpu, from, to)| [(from, cpu), (to, cpu)]));
        changes.sort_unstable();
        let (mut taken, mut last) = (vec![0u64; capacities.len().div_ceil(64)], start);
        let mut times = BTreeMap::<Vec<u64>, f64>::new();
        for (at, cpu) in changes.into_iter().chain([(end, 0)]) {
            if at > last {
                *times.entry(taken.clone()).or_default() += (at - last).0 as f64 / (end - start).0 as f64;
                last = at;
            }
            taken[cpu / 64] ^= 1 << (cpu % 64);
        }
        let mut sets = Vec::from_iter(times);
        sets.sort_by(|a, b| b.1.total_cmp(&a.1));
        let briefest = sets.split_off(sets.len().min(MAX_PARTS));
        let free = |taken: &[u64], cpu: usize| (!taken[cpu / 64] >> (cpu % 64) & 1) as f64;
        let mut parts: Vec<Part> = Vec::from_iter(
            sets.iter()
                .map(|(taken, time)| (*time, (0..capacities.len()).map(|cpu| free(taken, cpu)).collect())),
        );
        if let Some(time) = briefest.iter().map(|set| set.1).reduce(|a, b| a + b) {
            let rest = |(cpu, capacity): (usize, &f64)| {
                let counted: f64 = parts.iter().map(|(time, free)| time * free[cpu]).sum();
                ((capacity - counted) / time).clamp(0.0, 1.0)
            };
            parts.push((time, capacities.iter().enumerate().map(rest).collect()));
        }
        parts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_is_divided_by_which_cpus_were_taken() {
        let mut bursts = Bursts::default();
        bursts.add(0, Nanos(0), Nanos(3));
        bursts.add(1, Nanos(4), Nanos(12));
        bursts.add(0, Nanos(3), Nanos(5));
        let parts = bursts.instants(Nanos(0), Nanos(16), &[11.0 / 16.0, 0.5]);
        let sixteenths = parts.into_iter().map(|(time, free)| (time * 16.0, free));
        let expected = [(7.0, [1.0, 0.0]), (4.0, [1.0, 1.0]), (4.0, [0.0, 1.0]), (1.0, [0.0, 0.0])];
        assert_eq!(Vec::from_iter(sixteenths), expected.map(|(time, free)| (time, free.to_vec())));
    }

    #[test]
    fn a_burst_counts_in_each_interval_that_it_overlaps() {
        let mut bursts = Bursts::default();
        bursts.add(0, Nanos(103), Nanos(110));
        bursts.add(1, Nanos(112), Nanos(116));
        let expected = [[0.75, 1.0], [0.0, 1.0], [0.5, 1.0], [1.0, 0.0]].map(|free| (0.25, free.to_vec()));
        assert_eq!(bursts.intervals(Nanos(100), Nanos(116), Nanos(4), 2), expected);
    }

    #[test]
    fn the_parts_of_a_window_with_many_bursts_add_up_to_its_capacities() {
        let (mut bursts, mut capacities) = (Bursts::default(), Vec::new());
        for cpu in 0..100 {
            bursts.add(cpu as usize, Nanos(cpu), Nanos(3 * cpu));
            capacities.push(1.0 - 2.0 * cpu as f64 / 400.0);
        }
        let parts = bursts.instants(Nanos(0), Nanos(400), &capacities);
        assert_eq!(parts.len(), MAX_PARTS + 1);
        for (cpu, capacity) in capacities.iter().enumerate() {
            let free: f64 = parts.iter().map(|(time, free)| time * free[cpu]).sum();
            assert!((free - capacity).abs() < 1e-9, "CPU {cpu}: {free}");
        }
    }
}
