//! `--watch`: asks again and again, and prints what has changed.

use std::time::Duration;

use anyhow::Result;

use crate::{
    ask::UnknownJob,
    render::{Answer, Style},
    terminal,
};

/// Enough to outlast a change of leader.
const MAX_FAILURES_IN_A_ROW: u32 = 30;

/// Ends when the job is gone, or nobody reads any more.
pub(crate) fn follow<A: Answer>(
    mut shown: A,
    style: Style,
    mut ask: impl FnMut() -> Result<A>,
) -> Result<()> {
    let mut failures = 0;
    loop {
        std::thread::sleep(Duration::from_secs(A::POLL_SECONDS));
        match ask() {
            Ok(answer) => {
                if !terminal::print(&style.render_change(&shown, &answer)?)? {
                    return Ok(());
                }
                shown = answer;
                failures = 0;
            }
            Err(error) if error.is::<UnknownJob>() => {
                terminal::remark("The job is gone.");
                return Ok(());
            }
            Err(error) if failures == MAX_FAILURES_IN_A_ROW => return Err(error),
            Err(error) => {
                if failures == 0 {
                    terminal::warn(&format!("still trying: {error:#}"));
                }
                failures += 1;
            }
        }
    }
}
