//! The medians of figures, and the targets that they must meet.

use std::fmt;
use std::time::Duration;

/// The median of several runs, and their range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Spread {
    pub(crate) least: f64,
    pub(crate) median: f64,
    pub(crate) most: f64,
}

impl Spread {
    pub(crate) fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        let (least, most) = (*values.first()?, *values.last()?);
        Some(Self { least, median: values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]), most })
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let [least, median, most] = [self.least, self.median, self.most].map(short);
        out.pad(&if least == most { median } else { format!("{median} ({least}-{most})") })
    }
}

/// About three significant digits.
pub(crate) fn short(value: f64) -> String {
    let decimals = [100.0, 10.0, 1.0].iter().filter(|least| value.abs() < **least).count();
    format!("{value:.decimals$}")
}

/// What a figure must keep to.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    AtLeast(f64),
    AtMost(f64),
}

/// In milliseconds. No step of the core may take longer, since nothing else happens meanwhile.
pub(crate) const LONGEST_STEP: Target = Target::AtMost(100.0);

/// The same without a line of its own.
pub(crate) fn judge_step(name: &str, longest: Duration) -> Result<(), String> {
    if LONGEST_STEP.is_met_by(milliseconds(longest)) {
        Ok(())
    } else {
        Err(format!("{name}: a step takes {longest:.0?}"))
    }
}

pub(crate) fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

impl Target {
    /// Prints the figure beside its target, and returns that line if it misses. A contender that `--only` left out
    /// gives no figure.
    pub(crate) fn judge(self, what: &str, figure: Option<f64>) -> Option<String> {
        self.judge_spread(what, Spread::of(figure)?)
    }

    /// Like [`judge`](Self::judge), for the median of several runs.
    pub(crate) fn judge_spread(self, what: &str, spread: Spread) -> Option<String> {
        let (relation, bound) = match self {
            Self::AtLeast(bound) => ("least", bound),
            Self::AtMost(bound) => ("most", bound),
        };
        let line = format!("{what}: {spread}; the target is at {relation} {bound}");
        println!("{line}");
        if self.is_met_by(spread.median) { None } else { Some(line) }
    }

    fn is_met_by(self, figure: f64) -> bool {
        match self {
            Self::AtLeast(bound) => figure >= bound,
            Self::AtMost(bound) => figure <= bound,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn medians_take_the_middle() {
        assert_eq!(Spread::of([9.0, 1.0, 2.0]), Some(Spread { least: 1.0, median: 2.0, most: 9.0 }));
        assert_eq!(Spread::of([900.0, 1.0, 20.0, 40.0]).unwrap().to_string(), "30.0 (1.00-900)");
        assert_eq!(Spread::of([]), None);
    }

    #[test]
    fn a_target_includes_its_bound_and_is_missed_by_what_is_no_number() {
        let misses =
            |target: Target| [1.9, 2.0, 2.1, f64::NAN].map(|it| target.judge("", Some(it)).is_some());
        assert_eq!(misses(Target::AtLeast(2.0)), [true, false, false, true]);
        assert_eq!(misses(Target::AtMost(2.0)), [false, false, true, true]);
    }
}
