//! Which tasks change CPUs after a survey.
//!
//! Each task has a plain load, its rate `r`, and a pressing one, `r × 2^(behind / DOUBLING)`. Tasks move
//! only from a CPU with more plain load to one with less, and for one of three reasons:
//!
//! 1. the move evens out the plain loads, which is all that a balancer without memory can see;
//! 2. those that stay are well behind those that it joins, which makes nine threads on eight CPUs take turns;
//! 3. it is far behind a task of its own size there, and the two swap, as when sleepers use much of its CPU.
//!
//! What such moves cannot mend is left to [`rescue`].

use alloc::vec;
use alloc::vec::Vec;

use super::account::exp2;
use super::rescue::rescue;
use crate::smp::domains::{Domains, Mask};
use crate::{CpuId, TaskId};

/// In nanoseconds, as are the next two.
const DOUBLING: i64 = 14_000_000;
/// How far behind is worth a move. A quarter more is asked for a move to another cache.
const TO_MOVE: i64 = 24_000_000;
const TO_SWAP: i64 = 32_000_000;
/// The most destinations that are tried for one task, lightest first.
const TRIED: usize = 8;

pub(super) struct Piece<'a> {
    pub task: TaskId,
    pub cpu: CpuId,
    /// `None` if it is not to be moved.
    pub mask: Option<&'a Mask>,
    pub load: u64,
    pub behind: i64,
}

impl Piece<'_> {
    fn pressing(&self) -> u64 {
        exp2(self.load, self.behind * 256 / DOUBLING)
    }

    pub fn may_use(&self, cpu: CpuId) -> bool {
        self.mask.is_some_and(|mask| mask.cpus.contains(cpu))
    }
}

/// Moves of which each begins where the one before it ended.
pub(super) struct Chain {
    pub from: CpuId,
    /// Each task and its destination, the last first.
    pub moves: Vec<(TaskId, CpuId)>,
}

/// What one CPU holds.
#[derive(Clone, Copy)]
pub(super) struct Pile<'a> {
    pub plain: u64,
    pressing: u64,
    pub pieces: &'a [Piece<'a>],
}

/// At most one chain through each CPU. `pieces` are in the order of their CPUs, and
/// `background` is each CPU's other load.
pub(super) fn plan(pieces: &[Piece<'_>], background: &[u64], domains: &Domains) -> Vec<Chain> {
    let mut piles: Vec<_> =
        background.iter().map(|&load| Pile { plain: load, pressing: load, pieces: &[] }).collect();
    for pieces in pieces.chunk_by(|a, b| a.cpu == b.cpu) {
        let pile = &mut piles[pieces[0].cpu.index()];
        pile.plain += pieces.iter().map(|piece| piece.load).sum::<u64>();
        pile.pressing += pieces.iter().map(Piece::pressing).sum::<u64>();
        pile.pieces = pieces;
    }
    let mut lightest_first: Vec<_> = (0..piles.len()).map(CpuId::from_index).collect();
    lightest_first.sort_unstable_by_key(|cpu| (piles[cpu.index()].pressing, *cpu));

    let mut used = vec![false; piles.len()];
    let mut chains = rescue(&piles, &mut used);
    let mut lightest = 0;
    for (rank, &from) in lightest_first.iter().enumerate().rev() {
        lightest += lightest_first[lightest..].iter().take_while(|cpu| used[cpu.index()]).count();
        if used[from.index()] {
            continue;
        }
        let source = piles[from.index()];
        let (mut best_move, mut best_swap) = (None, None);
        for piece in source.pieces.iter().filter(|piece| piece.mask.is_some_and(|mask| !mask.pinned)) {
            let open = |to: &&CpuId| !used[to.index()] && piece.may_use(**to);
            let lighter = |to: &&CpuId| piles[to.index()].plain + piece.load / 64 < source.plain;
            for &to in lightest_first[lightest..rank].iter().filter(open).filter(lighter).take(TRIED) {
                let (target, near) = (piles[to.index()], domains.share_cache(from, to));
                let worth = |behind: i64| if near { behind } else { behind + behind / 4 };
                let stays = source.pressing - piece.pressing();
                // What sleepers used in one period says only roughly what they will use in the next.
                let margin = (piece.load + background[from.index()] + background[to.index()]) / 4;
                let evens = source.plain - piece.load > target.plain + margin && stays > target.pressing;
                if evens || stays > exp2(target.pressing, worth(TO_MOVE) * 256 / DOUBLING) {
                    // This is by how much the sum of the squares of the pressing loads falls.
                    let gain = u128::from(piece.pressing()) * u128::from(stays - target.pressing);
                    best_move = best_move.max(Some((if near { gain * 2 } else { gain }, piece.task, to)));
                } else if piece.behind > 0 && best_move.is_none() {
                    let fits = |other: &&Piece<'_>| {
                        let roomier = source.plain - piece.load > target.plain - other.load + piece.load / 64;
                        let alike = other.load <= piece.load && other.load * 2 > piece.load;
                        roomier && alike && other.may_use(from)
                    };
                    let lead = |other: &Piece<'_>| (piece.behind - other.behind - worth(TO_SWAP), other.task);
                    let partner =
                        target.pieces.iter().filter(fits).map(lead).max().filter(|(lead, _)| *lead > 0);
                    best_swap = best_swap.max(partner.map(|(lead, other)| (lead, piece.task, to, other)));
                }
            }
        }
        let (to, moves) = match (best_move, best_swap) {
            (Some((_, task, to)), _) => (to, vec![(task, to)]),
            (None, Some((_, task, to, other))) => (to, vec![(other, from), (task, to)]),
            (None, None) => continue,
        };
        chains.push(Chain { from, moves });
        (used[from.index()], used[to.index()]) = (true, true);
    }
    chains
}
