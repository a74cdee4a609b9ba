//! Limits the moves for fairness that gain a task little, in one balance interval.
//!
//! A move is *needless* if the task does not run at once, and *brief* if it moves again before it has had a minimum turn.

use crate::Nanos;

/// After this many needless moves a task stays, since promise 6 allows no more. After as many of both kinds, it moves
/// only for a cause that has lasted.
const MOST: u8 = 2;

#[derive(Default)]
pub(super) struct VainMoves {
    needless: u8,
    brief: u8,
    /// The moves that it may make regardless: a [recall](super::chain) to a gap between two bursts, and the way back.
    /// It would otherwise be left behind the next burst.
    granted: u8,
    /// The task's service when a move last let it run at once.
    service_at_move: Option<Nanos>,
}

impl VainMoves {
    pub fn has_moved(&self) -> bool {
        self.service_at_move.is_some() || self.needless > 0
    }

    pub fn are_many(&self) -> bool {
        self.needless.saturating_add(self.brief) >= MOST
    }

    pub fn may_overtake(&self) -> bool {
        self.needless < MOST || self.granted > 0
    }

    /// Whether it overtakes only after it has waited for longer than a brief burst.
    pub fn must_wait(&self) -> bool {
        self.are_many() && self.granted == 0
    }

    pub fn recall(&mut self) {
        if !self.are_many() {
            self.granted = 2;
        }
    }

    /// The task has come to a queue, with this much `service`. That counts as needless until it is seen to [run](Self::run).
    pub fn arrive(&mut self, service: Nanos, min_turn: Nanos) {
        let was_brief = self.service_at_move.is_some_and(|before| service < before + min_turn);
        self.brief = self.brief.saturating_add(was_brief.into());
        (self.needless, self.granted) = (self.needless.saturating_add(1), self.granted.saturating_sub(1));
    }

    /// The first decision since its arrival lets it run.
    pub fn run(&mut self, service: Nanos) {
        (self.service_at_move, self.needless) = (Some(service), self.needless.saturating_sub(1));
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    const TURN: Nanos = Nanos(100);

    fn move_and_run(moves: &mut VainMoves, service: u64) {
        moves.arrive(Nanos(service), TURN);
        moves.run(Nanos(service));
    }

    #[test]
    fn brief_moves_delay_the_next_and_only_needless_ones_stop_it() {
        let mut moves = VainMoves::default();
        (0..10).for_each(|turn| move_and_run(&mut moves, turn * TURN.0));
        assert!(!moves.must_wait());
        (0..2).for_each(|_| move_and_run(&mut moves, 999));
        assert!(moves.must_wait() && moves.may_overtake());
        (0..2).for_each(|_| moves.arrive(Nanos(2000), TURN));
        assert!(!moves.may_overtake());
    }

    #[test]
    fn a_recall_never_uses_up_the_way_back() {
        let mut moves = VainMoves::default();
        moves.arrive(Nanos(0), TURN);
        moves.recall();
        moves.arrive(Nanos(0), TURN);
        assert!(moves.may_overtake() && !moves.must_wait());
        move_and_run(&mut moves, 0);
        moves.recall();
        assert!(!moves.may_overtake());
    }
}
