//! Making room by holding nodes while they drain.

use jiff::Timestamp;
use lockstep_apis::rest::HoldPurpose;

use super::{context::Context, states::State, turn::Turn};
use crate::{
    base::Id,
    gangs::ReadyGroup,
    holds::HoldSpec,
    plan::{self, FuturePlan},
};

/// Returns whether the group holds nodes to drain.
pub(super) fn drain(turn: &mut Turn, cool_down_until: Timestamp, cx: &mut Context) -> bool {
    let group = turn.group;
    let Some(rounds) = group.preemption.rounds else { return false };
    let round = turn.history.rounds.insert(rounds.continuing(turn.history.rounds)).at(cx.now);
    turn.look_again_by(round.ends);
    let Some(purpose) = round.purpose else { return false };

    let hold = cx.holds.of_group(group.id).filter(|hold| hold.is_draining());
    let is_holding = hold.is_some();
    let lent = hold.and_then(|hold| Some((hold.spec.lends_until?, hold.planned_nodes().collect())));
    if cx.now < cool_down_until {
        turn.look_again_by(cool_down_until);
        return is_holding;
    }
    if !rounds.is_non_strict() && is_behind_a_starving_group(group, cx) {
        turn.wait_in(State::BehindStarvingGroup);
        return false;
    }
    if is_holding && !turn.budget.charge_move(cx.holds.iter().count(), cx.now) {
        return true;
    }
    if !is_holding && !turn.may_search {
        turn.wait_in(State::Queued);
        return false;
    }

    let demand = group.demand.targets().swap_remove(0);
    let found =
        plan::drain(&demand, &mut cx.holds.ahead(group, &group.rank, cx.cluster), cx.planner, lent.as_ref());
    match found {
        Ok(FuturePlan { plan, awaited }) => {
            let lends_until = awaited.iter().filter_map(|id| cx.cluster.pod(*id).ends_by()).max();
            turn.hold(
                HoldSpec { purpose, rank: group.rank.clone(), deadline: round.ends, lends_until },
                &demand,
                &plan,
                cx,
            );
            cx.cluster.nominate(group.id, &[], 0);
            true
        }
        Err(work) => {
            turn.search_failed(work);
            false
        }
    }
}

/// Of the starving groups that compete for the same nodes, only the first holds any. Were it all of them, a long
/// queue would keep the whole cluster draining.
fn is_behind_a_starving_group(group: &ReadyGroup, cx: &mut Context) -> bool {
    let is_ahead = |spec: &HoldSpec| spec.purpose == HoldPurpose::Starvation && spec.rank < group.rank;
    let mut held =
        cx.holds.iter().filter(|hold| is_ahead(&hold.spec)).flat_map(|hold| hold.held()).peekable();
    if held.peek().is_none() {
        return false;
    }
    let admitted = cx.planner.admitted(group.demand.shapes(), cx.cluster);
    held.any(|(node, _)| admitted.contains(node.index()))
}
