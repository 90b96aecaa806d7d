//! The share of the scheduler's time that searches get, all groups together.

use std::time::Duration;

use jiff::Timestamp;

use crate::base::{after, pause_for};

/// Moving a hold wakes its owner and others, who may move theirs. With no event between, there are only this many moves
/// for each hold, until they have stopped for [`QUIET`].
const MOVES_PER_HOLD: usize = 16;
const QUIET: Duration = Duration::from_secs(1);
/// A group that has not failed to find nodes to drain may look for them during the last of a pause. Later groups would
/// otherwise take the nodes meanwhile.
const OVERDRAFT: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Default)]
pub(super) struct SearchBudget {
    paused_until: Timestamp,
    moves: usize,
    last_move: Timestamp,
}

impl SearchBudget {
    /// Before this no search starts, but for a system class or a group that holds nodes.
    pub(super) fn paused_until(&self) -> Timestamp {
        self.paused_until
    }

    pub(super) fn allows_overdraft(&self, now: Timestamp) -> bool {
        self.paused_until <= after(now, OVERDRAFT)
    }

    pub(super) fn charge_failure(&mut self, work: usize, now: Timestamp) {
        self.paused_until = self.paused_until.max(after(now, pause_for(work)));
    }

    pub(super) fn end_pause(&mut self) {
        self.paused_until = Timestamp::MIN;
    }

    /// Counts a search by a group that holds nodes already, and says whether it may go ahead.
    pub(super) fn charge_move(&mut self, holds: usize, now: Timestamp) -> bool {
        if now >= after(self.last_move, QUIET) {
            self.allow_moves();
        }
        self.last_move = now;
        self.moves += 1;
        self.moves <= MOVES_PER_HOLD * holds
    }

    pub(super) fn allow_moves(&mut self) {
        self.moves = 0;
    }
}
