//! What each contender measured in each run.

use std::collections::BTreeMap;
use std::fmt;

use super::Contender;
use crate::target::{Spread, short};

pub(super) const CPU: &str = "CPU ms/pod";
pub(super) const MEMORY: &str = "peak MiB";
pub(super) const WRITES: &str = "writes/pod";

/// One run's results, each under the title of its column.
#[derive(Default)]
pub(super) struct Figures(Vec<(String, f64)>);

impl Figures {
    pub(super) fn with(mut self, column: &str, value: f64) -> Self {
        self.0.push((column.to_owned(), value));
        self
    }

    fn get(&self, column: &str) -> Option<f64> {
        self.0.iter().find(|(title, _)| title == column).map(|(_, value)| *value)
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let cells: Vec<_> =
            self.0.iter().map(|(title, value)| format!("{} {title}", short(*value))).collect();
        out.write_str(&cells.join(", "))
    }
}

/// Each contender's runs.
#[derive(Default)]
pub(super) struct Results(BTreeMap<Contender, Vec<Figures>>);

impl Results {
    pub(super) fn add(&mut self, contender: Contender, figures: Figures) {
        self.0.entry(contender).or_default().push(figures);
    }

    pub(super) fn spread(&self, contender: Contender, column: &str) -> Option<Spread> {
        Spread::of(self.0.get(&contender)?.iter().filter_map(|run| run.get(column)))
    }

    pub(super) fn median(&self, contender: Contender, column: &str) -> Option<f64> {
        Some(self.spread(contender, column)?.median)
    }

    /// Lockstep's median divided by another's.
    pub(super) fn ratio(&self, column: &str, other: Contender) -> Option<f64> {
        Some(self.median(Contender::Lockstep, column)? / self.median(other, column)?)
    }
}

impl fmt::Display for Results {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:<26}", "median (range)")?;
        self.0.keys().try_for_each(|contender| write!(out, "{:>24}", contender.name()))?;
        // The first contender has every column.
        for (column, _) in self.0.values().flatten().take(1).flat_map(|run| &run.0) {
            write!(out, "\n{column:<26}")?;
            for &contender in self.0.keys() {
                let cell = self.spread(contender, column).map_or("-".to_owned(), |it| it.to_string());
                write!(out, "{cell:>24}")?;
            }
        }
        writeln!(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ratios_compare_medians_and_need_both_contenders() {
        let mut results = Results::default();
        for cpu in [1.0, 2.0, 9.0] {
            results.add(Contender::Lockstep, Figures::default().with(CPU, cpu));
        }
        results.add(Contender::KubeScheduler, Figures::default().with(CPU, 8.0));
        assert_eq!(results.ratio(CPU, Contender::KubeScheduler), Some(0.25));
        assert_eq!(results.ratio(CPU, Contender::BareClient), None);
    }
}
