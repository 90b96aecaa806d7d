//! What a daemon holds over time, and whether that is flat.

use std::fs;

use lockstep_tests::Daemon;

pub(crate) const MIN_SAMPLES: usize = 4;

/// Each measure, and by how much the last quarter's median may exceed the second's. The first is for warming up.
const MEASURES: [(&str, f64); 4] =
    [("heap and stacks, KiB", 256.0), ("threads", 1.0), ("async tasks", 4.0), ("file descriptors", 4.0)];

pub(crate) struct Trend<'a> {
    daemon: &'a Daemon,
    has_metrics: bool,
    series: [Vec<f64>; 4],
}

impl<'a> Trend<'a> {
    pub(crate) fn new((daemon, has_metrics): (&'a Daemon, bool)) -> Self {
        Self { daemon, has_metrics, series: Default::default() }
    }

    pub(crate) fn sample(&mut self) {
        self.daemon.assert_running();
        let folder = format!("/proc/{}", self.daemon.pid());
        let status = fs::read_to_string(format!("{folder}/status")).expect("read procfs, which Linux has");
        let field = |name| status.split_once(name)?.1.split_whitespace().next()?.parse().ok();
        let files = fs::read_dir(format!("{folder}/fd")).ok().map(|files| files.count() as f64);
        let tasks = self
            .has_metrics
            .then(|| self.daemon.metric("lockstep_async_tasks", &[]).expect("a count of tasks"));
        // The rest of resident memory is the program's own file, which the kernel drops and reads at will.
        let values = [field("RssAnon:"), field("Threads:"), tasks, files];
        for (series, value) in self.series.iter_mut().zip(values) {
            series.extend(value);
        }
    }

    /// Prints the figures, and returns what grew.
    pub(crate) fn report(&self, name: &str) -> Vec<String> {
        println!("  {name}");
        let mut grown = Vec::new();
        for ((measure, allowance), series) in
            MEASURES.iter().zip(&self.series).filter(|(_, it)| !it.is_empty())
        {
            let medians = quarters(series);
            println!("    {measure:<22}{}", medians.map(|median| format!("{median:>8}")).concat());
            grown.extend(growth(medians, *allowance).map(|by| format!("{name}: {measure}, by {by}")));
        }
        grown
    }
}

fn quarters(series: &[f64]) -> [f64; 4] {
    std::array::from_fn(|quarter| {
        let mut part = series[series.len() * quarter / 4..series.len() * (quarter + 1) / 4].to_vec();
        part.sort_by(f64::total_cmp);
        part[part.len() / 2]
    })
}

fn growth([_, second, _, last]: [f64; 4], allowance: f64) -> Option<f64> {
    Some(last - second).filter(|growth| *growth > allowance)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_leak_is_growth_but_warming_up_and_spikes_are_not() {
        let verdict = |shape: fn(u32) -> u32| {
            growth(quarters(&(0..100).map(|time| shape(time).into()).collect::<Vec<_>>()), 4.0)
        };
        assert_eq!(verdict(|time| time / 5), Some(10.0));
        assert_eq!(verdict(|time| time.min(25)), None);
        assert_eq!(verdict(|time| if time > 95 { 1000 } else { 1 }), None);
    }
}
