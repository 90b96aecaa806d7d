//! How many requests may be in flight: enough to keep the API server busy, however far away it is.
//!
//! A bind's time beyond that of the fastest was spent in the server's queue. So the share of such time tells how many
//! of our requests queue there, and the window moves until that is [`QUEUED`].

use std::time::Duration;

const SMALLEST: usize = 32;
/// Priority and fairness lets one client queue 300 requests by default.
pub(super) const LARGEST: usize = 128;
/// More than this no longer makes the API server bind faster.
const QUEUED: f64 = 48.0;

pub(super) struct Window {
    size: usize,
    fastest: Duration,
}

impl Default for Window {
    fn default() -> Self {
        Self { size: SMALLEST, fastest: Duration::MAX }
    }
}

impl Window {
    pub(super) fn size(&self) -> usize {
        self.size
    }

    pub(super) fn bound_in(&mut self, time: Duration) {
        self.fastest = self.fastest.min(time);
        let queued = self.size as f64 * (1.0 - self.fastest.div_duration_f64(time));
        self.size = if queued < QUEUED { self.size + 1 } else { self.size - 1 }.clamp(SMALLEST, LARGEST);
    }

    pub(super) fn overloaded(&mut self) {
        self.size = SMALLEST;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With a server that is this far away, and takes one bind after another.
    fn settled(distance: Duration, per_bind: Duration) -> Window {
        let mut window = Window::default();
        window.bound_in(distance + per_bind);
        for _ in 0..1000 {
            window.bound_in((per_bind * window.size() as u32).max(distance + per_bind));
        }
        window
    }

    #[test]
    fn it_grows_by_the_requests_that_are_on_the_way() {
        let size =
            |milliseconds| settled(Duration::from_millis(milliseconds), Duration::from_micros(200)).size();
        assert!((48..=50).contains(&size(0)) && (73..=75).contains(&size(5)), "{} {}", size(0), size(5));
        assert_eq!(size(100), LARGEST);
    }

    #[test]
    fn overload_shrinks_it_at_once() {
        let mut window = settled(Duration::from_millis(100), Duration::from_micros(200));
        window.overloaded();
        assert_eq!(window.size(), SMALLEST);
    }
}
