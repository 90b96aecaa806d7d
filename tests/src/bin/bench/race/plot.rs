//! Draws each contender's rate, with one group of bars for each workload.

use std::sync::Mutex;

use anyhow::Result;
use clap::ValueEnum;
use lockstep_tests::repository;
use plotters::prelude::*;

use super::Contender;
use super::figures::Results;
use super::throughput::RATE;
use crate::target::Spread;

const FONT: (&str, u32) = ("sans-serif", 16);
/// Okabe and Ito's, which the colour-blind can tell apart.
const COLOURS: [RGBColor; 3] = [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(153, 153, 153)];
const ROW_HEIGHT: u32 = 28;

type Bars = Vec<(Contender, Spread)>;

/// Redraws the plot with this workload below those that were raced before it.
pub(super) fn add(title: &'static str, results: &Results) -> Result<()> {
    static GROUPS: Mutex<Vec<(&str, Bars)>> = Mutex::new(Vec::new());
    let mut groups = GROUPS.lock().expect("one thread");
    let bar = |&contender: &Contender| Some((contender, results.spread(contender, RATE)?));
    groups.push((title, Contender::value_variants().iter().filter_map(bar).collect()));

    let file = repository().join("target/throughput.svg");
    std::fs::create_dir_all(repository().join("target"))?;
    let rows: usize = groups.iter().map(|(_, bars)| 1 + bars.len()).sum();
    let page = SVGBackend::new(&file, (860, 70 + ROW_HEIGHT * rows as u32)).into_drawing_area();
    page.fill(&WHITE)?;
    let most = groups.iter().flat_map(|(_, bars)| bars).map(|(_, rate)| rate.most).fold(1.0, f64::max);
    let mut chart = ChartBuilder::on(&page)
        .margin(12)
        .x_label_area_size(44)
        .build_cartesian_2d(0.0..most * 1.3, rows as f64..0.0)?;
    chart
        .configure_mesh()
        .disable_mesh()
        .x_desc("Pods bound per second: median and range")
        .x_label_formatter(&|rate| format!("{rate}"))
        .label_style(FONT)
        .draw()?;
    let mut top = 0.0;
    for (title, bars) in groups.iter() {
        chart.draw_series([Text::new(*title, (0.0, top + 0.35), FONT.into_font().style(FontStyle::Bold))])?;
        top += 1.0;
        for &(contender, Spread { least, median, most: fastest }) in bars {
            let colour = COLOURS[contender as usize];
            chart.draw_series([Rectangle::new([(0.0, top + 0.05), (median, top + 0.9)], colour.filled())])?;
            chart.draw_series([PathElement::new([(least, top + 0.475), (fastest, top + 0.475)], BLACK)])?;
            let label = format!("{}: {median:.0}", contender.name());
            chart.draw_series([Text::new(label, (fastest + most * 0.01, top + 0.25), FONT)])?;
            top += 1.0;
        }
    }
    page.present()?;
    println!("The plot is in target/throughput.svg.");
    Ok(())
}
