//! Draws GPU use and the wait by job size, with one column for each workload.

use std::path::Path;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::summary::Summary;

/// Okabe and Ito's, which the colour-blind can tell apart.
pub(super) const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 0, 0), RGBColor(213, 94, 0), RGBColor(0, 114, 178), RGBColor(204, 121, 167)];
pub(super) const FONT: (&str, u32) = ("sans-serif", 16);

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
/// By the name of the policy.
pub(super) type Results = Vec<(&'static str, Summary)>;

pub(super) fn draw(file: &Path, workloads: &[(&str, &Results)]) -> Result<()> {
    file.parent().map(std::fs::create_dir_all).transpose()?;
    let page = SVGBackend::new(file, (1000, 620)).into_drawing_area();
    page.fill(&WHITE)?;
    for (column, (name, results)) in page.split_evenly((1, workloads.len())).iter().zip(workloads) {
        let (top, bottom) = column.titled(name, (FONT.0, 22))?.split_vertically(220);
        draw_use(&top, results)?;
        draw_waits(&bottom, results)?;
    }
    Ok(page.present()?)
}

/// This panel's bars also serve as the legend.
fn draw_use(area: &Area, results: &Results) -> Result<()> {
    let mut chart = ChartBuilder::on(area)
        .margin(12)
        .margin_left(62)
        .margin_right(22)
        .x_label_area_size(42)
        .build_cartesian_2d(0.0..100.0, 0.0..results.len() as f64)?;
    let mut mesh = chart.configure_mesh();
    mesh.disable_mesh()
        .x_desc("GPU use (%)")
        .x_label_formatter(&|x| format!("{x}"))
        .label_style(FONT)
        .draw()?;
    for (row, ((name, summary), colour)) in results.iter().zip(COLOURS).enumerate() {
        let top = (results.len() - row) as f64;
        chart.draw_series([Rectangle::new(
            [(0.0, top - 0.05), (summary.gpu_use, top - 0.9)],
            colour.filled(),
        )])?;
        let label = format!("{name}: {:.1}%", summary.gpu_use);
        chart.draw_series([Text::new(label, (1.5, top - 0.25), FONT.into_font().color(&WHITE))])?;
    }
    Ok(())
}

fn draw_waits(area: &Area, results: &Results) -> Result<()> {
    let waits = results.iter().flat_map(|(_, summary)| summary.waits.values());
    let most_hours = waits.map(|waits| waits.mean()).fold(1.0, f64::max) * 1.05;
    let mut chart = ChartBuilder::on(area)
        .margin(12)
        .margin_right(22)
        .x_label_area_size(42)
        .y_label_area_size(50)
        .build_cartesian_2d(0..10u32, 0.0..most_hours)?;
    chart
        .configure_mesh()
        .max_light_lines(1)
        .x_labels(11)
        .label_style(FONT)
        .x_desc("GPUs in the job")
        .x_label_formatter(&|power| (1 << power).to_string())
        .y_desc("Mean wait (hours)")
        .y_label_formatter(&|hours| format!("{hours}"))
        .draw()?;
    for ((_, summary), colour) in results.iter().zip(COLOURS) {
        let points = summary.waits.iter().map(|(gpus, waits)| (gpus.ilog2(), waits.mean()));
        chart.draw_series(LineSeries::new(points, colour.filled().stroke_width(2)).point_size(3))?;
    }
    Ok(())
}
