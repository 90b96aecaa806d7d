//! The delays between retries, which are the same in shape for every daemon.

use std::time::Duration;

use backon::ExponentialBuilder;

/// Endless delays that double from at most `first` to at most `longest`. Jitter keeps clients that failed together
/// from retrying together.
pub fn exponential(first: Duration, longest: Duration) -> ExponentialBuilder {
    // backon's jitter lengthens a delay by up to 100%.
    ExponentialBuilder::new()
        .with_min_delay(first / 2)
        .with_max_delay(longest / 2)
        .with_jitter()
        .without_max_times()
}
