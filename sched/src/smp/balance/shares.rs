//! The weighted max-min shares of a machine, under masks and at one CPU a task.
//!
//! Without masks, each task gets `min(1, level × weight)`, at the level that uses every CPU. With them,
//! a maximum flow tries that level. If some tasks cannot reach it, they and the CPUs that they have
//! filled are one smaller problem, and the rest are another.

use alloc::collections::VecDeque;
use alloc::vec;
use alloc::vec::Vec;

use crate::CpuSet;

/// A part of one CPU, in units of 2⁻³⁰.
pub(super) type Rate = u64;
pub(super) const ONE: Rate = 1 << 30;

/// A task's raw weight, and the index of its mask.
pub(super) type Claimant = (u64, usize);

/// The rate of each task, given what each CPU has to give.
pub(super) fn water_fill(tasks: &[Claimant], masks: &[&CpuSet], capacity: &[Rate]) -> Vec<Rate> {
    let mut rates = vec![0; tasks.len()];
    let mut heaviest_first: Vec<_> = (0..tasks.len()).collect();
    heaviest_first.sort_unstable_by_key(|&task| (core::cmp::Reverse(tasks[task].0), task));

    let mut problems = vec![(heaviest_first, capacity.to_vec())];
    while let Some((members, capacity)) = problems.pop() {
        let mut wanted = vec![None; masks.len()];
        members.iter().for_each(|&task| wanted[tasks[task].1] = Some(0));
        let mut reach = vec![0; capacity.len()];
        for (mask, _) in masks.iter().zip(&wanted).filter(|(_, wanted)| wanted.is_some()) {
            mask.iter().for_each(|cpu| reach[cpu.index()] = capacity[cpu.index()]);
        }

        let mut left: Rate = reach.iter().sum();
        let mut weight: u64 = members.iter().map(|&task| tasks[task].0).sum();
        for &task in &members {
            let (own, mask) = tasks[task];
            rates[task] = ONE.min((u128::from(left) * u128::from(own) / u128::from(weight)) as u64);
            (left, weight) = (left - rates[task], weight - own);
            wanted[mask] = wanted[mask].map(|sum| sum + rates[task]);
        }

        if let Some((short, full)) = bottleneck(masks, &wanted, reach.clone()) {
            let side = |inside: bool| {
                let members =
                    members.iter().copied().filter(|&task| short[tasks[task].1] == inside).collect();
                let share = |(&capacity, &full)| if full == inside { capacity } else { 0 };
                (members, reach.iter().zip(&full).map(share).collect())
            };
            problems.extend([side(true), side(false)]);
        }
    }
    rates
}

/// Routes what each mask wants to its CPUs. If that fails, returns which masks and CPUs are behind the
/// minimum cut.
fn bottleneck(
    masks: &[&CpuSet],
    wanted: &[Option<Rate>],
    mut room: Vec<Rate>,
) -> Option<(Vec<bool>, Vec<bool>)> {
    // What each CPU gives to which mask.
    let mut flows: Vec<Vec<(usize, Rate)>> = vec![Vec::new(); room.len()];
    let (mut short, mut full) = (vec![false; masks.len()], vec![false; room.len()]);
    // How a search came to each CPU (from a mask) and to each mask (from a flow on a CPU), and which search.
    let (mut to_cpu, mut to_mask) = (vec![(0, 0); room.len()], vec![(0, 0, 0); masks.len()]);
    let (mut search, mut frontier, mut seen) = (0, VecDeque::new(), Vec::new());

    for (source, mut lack) in wanted.iter().enumerate().filter_map(|(mask, wanted)| Some((mask, (*wanted)?)))
    {
        for cpu in masks[source].iter().map(|cpu| cpu.index()) {
            let amount = lack.min(room[cpu]);
            if amount > 0 {
                (lack, room[cpu]) = (lack - amount, room[cpu] - amount);
                flows[cpu].push((source, amount));
            }
        }
        while lack > 0 {
            search += 1;
            to_mask[source].0 = search;
            frontier.clear();
            frontier.push_back(source);
            seen.clear();
            let mut end = None;
            while let (None, Some(mask)) = (end, frontier.pop_front()) {
                seen.push(mask);
                for cpu in masks[mask].iter().map(|cpu| cpu.index()) {
                    if full[cpu] || to_cpu[cpu].0 == search {
                        continue;
                    }
                    to_cpu[cpu] = (search, mask);
                    if room[cpu] > 0 {
                        end = Some(cpu);
                        break;
                    }
                    for (index, &(other, amount)) in flows[cpu].iter().enumerate() {
                        if amount > 0 && to_mask[other].0 != search {
                            to_mask[other] = (search, cpu, index);
                            frontier.push_back(other);
                        }
                    }
                }
            }
            let Some(end) = end else {
                for &mask in &seen {
                    short[mask] = true;
                    masks[mask].iter().for_each(|cpu| full[cpu.index()] = true);
                }
                break;
            };

            // Each mask on the path moves some of its flow one CPU along.
            let back =
                |&cpu: &usize| Some(to_cpu[cpu].1).filter(|&mask| mask != source).map(|mask| to_mask[mask]);
            let path = || core::iter::successors(back(&end), |(_, cpu, _)| back(cpu));
            let amount =
                path().map(|(_, cpu, index)| flows[cpu][index].1).fold(lack.min(room[end]), Rate::min);
            (lack, room[end]) = (lack - amount, room[end] - amount);
            flows[end].push((to_cpu[end].1, amount));
            for (_, cpu, index) in path() {
                flows[cpu][index].1 -= amount;
                flows[cpu].push((to_cpu[cpu].1, amount));
            }
        }
    }
    short.contains(&true).then_some((short, full))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::CpuId;

    /// Each task is a weight and a bit mask; the rates are in hundredths of a CPU.
    fn percent(cpus: usize, tasks: &[(u64, u8)]) -> Vec<u64> {
        let set = |bits: u8| (0..8).filter(|cpu| bits >> cpu & 1 != 0).map(CpuId).collect::<CpuSet>();
        let masks: Vec<_> = tasks.iter().map(|&(_, bits)| set(bits)).collect();
        let claimants: Vec<_> =
            tasks.iter().enumerate().map(|(index, &(weight, _))| (weight, index)).collect();
        let rates = water_fill(&claimants, &masks.iter().collect::<Vec<_>>(), &vec![ONE; cpus]);
        rates.into_iter().map(|rate| (rate * 100 + ONE / 2) / ONE).collect()
    }

    #[test]
    fn a_weight_beyond_one_cpu_is_of_no_use() {
        assert_eq!(percent(2, &[(100, 3), (1, 3), (3, 3)]), [100, 25, 75]);
    }

    #[test]
    fn a_crowded_mask_does_not_hold_the_others_down() {
        assert_eq!(percent(3, &[(1, 1), (1, 1), (2, 1), (1, 7), (1, 6), (2, 6)]), [25, 25, 50, 50, 50, 100]);
    }

    #[test]
    fn room_is_passed_along_a_chain_of_masks() {
        assert_eq!(percent(3, &[(1, 6), (1, 3), (1, 1), (1, 4)]), [75; 4]);
    }
}
