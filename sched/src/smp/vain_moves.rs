//! Limits the moves for fairness that gain a task nothing, in one balance interval.
//!
//! A move is in vain if the task does not run at once, or is moved again before it has had a minimum turn.

use crate::Nanos;

/// After this many, a task stays. Promise 6 allows as many needless migrations.
const MOST: u8 = 2;

/// Where a task is in the round trip of a [recall](super::chain): to a gap between two bursts, and away from the next.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Trip {
    #[default]
    None,
    Recalled,
    InGap,
}

#[derive(Default)]
pub(super) struct VainMoves {
    /// Those that count against any further move, and those that count only against recalls.
    count: u8,
    brief_recalls: u8,
    trip: Trip,
    /// The task's service when a move last let it run at once.
    service_at_move: Option<Nanos>,
}

impl VainMoves {
    pub fn has_moved(&self) -> bool {
        self.service_at_move.is_some() || self.count > 0
    }

    /// A recall must not use up a task's last move, or it would be left behind the next burst.
    pub fn may_overtake(&self) -> bool {
        self.count < MOST || self.trip != Trip::None
    }

    pub fn may_recall(&self) -> bool {
        self.count.saturating_add(self.brief_recalls) < MOST
    }

    pub fn recall(&mut self) {
        if self.may_recall() {
            self.trip = Trip::Recalled;
        }
    }

    /// The task has come to a queue, with this much `service`. That counts as in vain until it is seen to [run](Self::run).
    pub fn arrive(&mut self, service: Nanos, min_turn: Nanos) {
        let was_brief = self.service_at_move.is_some_and(|before| service < before + min_turn);
        let count = if self.trip == Trip::InGap { &mut self.brief_recalls } else { &mut self.count };
        *count = count.saturating_add(was_brief.into());
        self.count = self.count.saturating_add(1);
        self.trip = if self.trip == Trip::Recalled { Trip::InGap } else { Trip::None };
    }

    /// The first decision since its arrival lets it run.
    pub fn run(&mut self, service: Nanos) {
        (self.service_at_move, self.count) = (Some(service), self.count.saturating_sub(1));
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
    fn only_moves_that_give_no_minimum_turn_are_limited() {
        let mut moves = VainMoves::default();
        (0..10).for_each(|turn| move_and_run(&mut moves, turn * TURN.0));
        // The last of those turns is cut short.
        move_and_run(&mut moves, 999);
        assert!(moves.may_overtake() && moves.may_recall());
        moves.arrive(Nanos(2000), TURN);
        assert!(!moves.may_overtake() && !moves.may_recall());
    }

    #[test]
    fn brief_recalls_stop_recalls_but_never_the_way_back() {
        let mut moves = VainMoves::default();
        for service in [0, 1000] {
            assert!(moves.may_recall());
            moves.recall();
            move_and_run(&mut moves, service);
            assert!(moves.may_overtake());
            move_and_run(&mut moves, service + 1);
        }
        assert!(moves.may_overtake() && !moves.may_recall());
    }
}
