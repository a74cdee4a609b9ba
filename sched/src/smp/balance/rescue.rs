//! Finds room for a task that is far behind, where masks keep any single move from helping.
//!
//! Once tasks are far apart, `catch_up` gives each CPU to the one that is furthest behind there: its
//! *holder*. A task that is far behind and yet no holder takes over another CPU, whose holder takes over a
//! third, and so on to a CPU whose holder is well ahead. That is an augmenting path of a matching, so the
//! tasks that are furthest behind all end up running if the masks allow it at all.

use alloc::collections::VecDeque;
use alloc::vec;
use alloc::vec::Vec;
use core::cmp::Reverse;

use super::plan::{Chain, Piece, Pile};
use super::shares::ONE;
use crate::CpuId;

/// How much further behind than a holder a task must be to displace it, in nanoseconds.
const TO_DISPLACE: i64 = 40_000_000;
/// The most tasks that one survey searches for.
const SEARCHES: usize = 32;

/// Chains of moves through CPUs that are not yet `used`, which they then are.
pub(super) fn rescue(piles: &[Pile<'_>], used: &mut [bool]) -> Vec<Chain> {
    let urgency = |piece: &&Piece<'_>| (piece.behind, piece.task);
    let holders: Vec<_> = piles.iter().map(|pile| pile.pieces.iter().max_by_key(urgency)).collect();
    // How far behind a task must be to be let in. A CPU that only sleepers use may be as good as idle.
    let price = |cpu: usize| match holders[cpu] {
        Some(holder) => holder.behind + TO_DISPLACE,
        None if piles[cpu].plain < ONE / 2 => TO_DISPLACE / 4,
        None => i64::MAX,
    };
    let cheapest = (0..piles.len()).map(price).min().unwrap_or(i64::MAX);
    let needs_room = |piece: &&Piece<'_>| {
        piece.behind > cheapest && holders[piece.cpu.index()].is_some_and(|holder| holder.task != piece.task)
    };
    let mut needy: Vec<_> = piles.iter().flat_map(|pile| pile.pieces).filter(needs_room).collect();
    needy.sort_unstable_by_key(|piece| Reverse(urgency(piece)));

    let mut chains = Vec::new();
    for first in needy.into_iter().take(SEARCHES) {
        // For each CPU that the search has reached, the task that would come there.
        let mut comer: Vec<Option<&Piece<'_>>> = vec![None; piles.len()];
        // If its own CPU's holder goes, it need not.
        let mut movers: VecDeque<_> = [first].into_iter().chain(holders[first.cpu.index()]).collect();
        let mut end = None;
        let mut unreached: Vec<_> =
            (0..piles.len()).filter(|&cpu| !used[cpu] && cpu != first.cpu.index()).collect();
        while let (None, Some(mover)) = (end, movers.pop_front().filter(|_| !used[first.cpu.index()])) {
            for cpu in unreached.extract_if(.., |cpu| mover.may_use(CpuId::from_index(*cpu))) {
                comer[cpu] = Some(mover);
                movers.extend(holders[cpu]);
                end = end
                    .into_iter()
                    .chain((price(cpu) < first.behind).then_some(cpu))
                    .min_by_key(|&cpu| price(cpu));
            }
        }
        let Some(mut cpu) = end else { continue };
        let mut moves = Vec::new();
        while let Some(mover) = comer[cpu] {
            moves.push((mover.task, CpuId::from_index(cpu)));
            used[core::mem::replace(&mut cpu, mover.cpu.index())] = true;
        }
        used[cpu] = true;
        chains.push(Chain { from: first.cpu, moves });
    }
    chains
}
