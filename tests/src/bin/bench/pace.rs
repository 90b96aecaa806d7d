//! Load that comes at a steady rate.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

/// Runs `work`, while another thread calls `tick` with the number of its turn at each interval.
pub(crate) fn meanwhile<T>(interval: Duration, tick: impl Fn(usize) + Send, work: impl FnOnce() -> T) -> T {
    std::thread::scope(|scope| {
        // Dropping the sender ends the thread, on a panic too.
        let (_working, done) = channel::<()>();
        scope.spawn(move || {
            let mut due = Instant::now();
            for turn in 0.. {
                tick(turn);
                due += interval;
                let pause = due.saturating_duration_since(Instant::now());
                if done.recv_timeout(pause) == Err(RecvTimeoutError::Disconnected) {
                    return;
                }
            }
        });
        work()
    })
}
