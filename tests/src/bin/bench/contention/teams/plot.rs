//! Draws each team's use against its share, with a row for each team and a column for each workload.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use super::super::plot::{COLOURS, FONT};
use super::TEAMS;
use super::replay::Outcome;

pub(super) fn draw(file: &Path, workloads: &[(&str, [Outcome; 3])]) -> Result<()> {
    file.parent().map(std::fs::create_dir_all).transpose()?;
    let page = SVGBackend::new(file, (1000, 860)).into_drawing_area();
    page.fill(&WHITE)?;
    for (column, (name, [none, _, reclaim])) in page.split_evenly((1, workloads.len())).iter().zip(workloads)
    {
        let rows = column.titled(name, (FONT.0, 22))?.split_evenly((TEAMS.len(), 1));
        for (team, area) in rows.iter().enumerate() {
            let mut chart = ChartBuilder::on(area)
                .margin(8)
                .margin_right(22)
                .x_label_area_size(40)
                .y_label_area_size(56)
                .build_cartesian_2d(0.0..none.used.len() as f64, 0.0..80.0)?;
            let mut mesh = chart.configure_mesh();
            mesh.max_light_lines(1)
                .x_label_formatter(&|x| format!("{x}"))
                .y_labels(5)
                .y_label_formatter(&|y| format!("{y}"))
                .label_style(FONT)
                .x_desc("Hours");
            mesh.y_desc(format!("{}: % of GPUs", TEAMS[team].name)).draw()?;
            let lines = [
                ("use, no queues", &none.used, COLOURS[1], 1),
                ("share", &reclaim.shares, COLOURS[0], 3),
                ("use, with reclaim", &reclaim.used, RGBColor(86, 180, 233), 1),
            ];
            for (label, hours, colour, width) in lines {
                let style = colour.stroke_width(width);
                let points = hours.iter().enumerate().map(|(hour, own)| (hour as f64, own[team]));
                let line = chart.draw_series(LineSeries::new(points, style))?;
                line.label(label).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
            }
            if team == TEAMS.len() - 1 {
                let mut legend = chart.configure_series_labels();
                legend
                    .position(SeriesLabelPosition::UpperRight)
                    .background_style(WHITE)
                    .label_font(FONT)
                    .draw()?;
            }
        }
    }
    Ok(page.present()?)
}
