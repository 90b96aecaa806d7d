//! A watch's timeouts, and the delays between its retries.

use std::time::Duration;

use backon::ExponentialBuilder;

use crate::backoff;

const FIRST_DELAY: Duration = Duration::from_millis(200);

#[derive(Clone, Copy)]
pub(super) struct Timing {
    /// After how many seconds the API server is asked to end a watch.
    pub lifetime: u32,
    /// A watch that is silent for longer is on a dead connection.
    pub silence: Duration,
    longest_delay: Duration,
}

impl Timing {
    /// For a few replicas that act on what they see. Short watches show a hung connection soon.
    pub(super) const CLUSTER: Self =
        Self { lifetime: 15, silence: Duration::from_secs(20), longest_delay: Duration::from_secs(5) };

    /// For an agent on each of thousands of nodes. The API server sends a bookmark every minute.
    pub(super) const NODE: Self =
        Self { lifetime: 290, silence: Duration::from_secs(150), longest_delay: Duration::from_secs(30) };

    pub(super) fn backoff(self) -> ExponentialBuilder {
        backoff::exponential(FIRST_DELAY, self.longest_delay)
    }
}
