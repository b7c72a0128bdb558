//! Charts, as SVG.

use std::ops::Range;

use anyhow::{Result, ensure};
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::summary::families;
use super::times;
use crate::results::{Results, Timing};

const ABACA: RGBColor = RGBColor(0x0b, 0x5c, 0xad);
const BEHIND: RGBColor = RGBColor(0xc0, 0x39, 0x2b);
const INK: RGBColor = RGBColor(0x22, 0x26, 0x2b);
const GRID: RGBColor = RGBColor(0xe6, 0xe8, 0xeb);
const OTHERS: [RGBColor; 8] = [
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0x00, 0x9e, 0x73),
    RGBColor(0xcc, 0x79, 0xa7),
    RGBColor(0x8c, 0x56, 0x4b),
    RGBColor(0x56, 0xb4, 0xe9),
    RGBColor(0x99, 0x99, 0x33),
    RGBColor(0xd5, 0x5e, 0x00),
    RGBColor(0x7b, 0x4f, 0xc9),
];

/// Whose line it is, which decides its colour.
#[derive(Clone, Copy)]
pub(super) enum Ink {
    Abaca,
    Limit,
    Other(usize),
}

/// Points with error bars, in the order of `x`.
pub(super) struct Line {
    pub name: String,
    pub ink: Ink,
    pub points: Vec<(f64, Timing)>,
}

impl Line {
    fn colour(&self) -> RGBColor {
        match self.ink {
            Ink::Abaca => ABACA,
            Ink::Limit => INK,
            Ink::Other(index) => OTHERS[index % OTHERS.len()],
        }
    }

    /// Its colour for a legend.
    pub fn css(&self) -> String {
        let RGBColor(red, green, blue) = self.colour();
        format!("#{red:02x}{green:02x}{blue:02x}")
    }
}

fn font(size: u32) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&INK)
}

/// A range for a logarithmic axis, with room around `values`.
fn around(values: impl Iterator<Item = f64> + Clone, room: f64) -> Range<f64> {
    values.clone().fold(f64::INFINITY, f64::min) / room..values.fold(0.0, f64::max) * room
}

fn short(number: &f64) -> String {
    let units = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (scale, unit) = units.into_iter().find(|(scale, _)| *number >= scale * 0.999).unwrap_or((1.0, ""));
    format!("{}{unit}", (number / scale * 1e3).round() / 1e3)
}

fn svg(
    size: (u32, u32),
    draw: impl FnOnce(&DrawingArea<SVGBackend<'_>, Shift>) -> Result<()>,
) -> Result<String> {
    let mut text = String::new();
    {
        let area = SVGBackend::with_string(&mut text, size).into_drawing_area();
        area.fill(&WHITE)?;
        draw(&area)?;
        area.present()?;
    }
    Ok(text)
}

/// Lines on two logarithmic axes. At least one has a point.
pub(super) fn lines(lines: &[Line], x_name: &str, y_name: &str) -> Result<String> {
    let points = lines.iter().flat_map(|line| &line.points);
    let xs = around(points.clone().map(|(x, _)| *x), 1.4);
    let ys = around(points.flat_map(|(_, y)| [y.low, y.high]), 1.4);
    svg((560, 340), |area| {
        let mut chart = (ChartBuilder::on(area).margin(10).x_label_area_size(42).y_label_area_size(54))
            .build_cartesian_2d(xs.log_scale(), ys.log_scale())?;
        let mut mesh = chart.configure_mesh();
        mesh.x_desc(x_name).y_desc(y_name).x_label_formatter(&short).y_label_formatter(&short);
        mesh.label_style(font(15)).bold_line_style(GRID).light_line_style(TRANSPARENT).draw()?;
        for line in lines {
            let style = line.colour().stroke_width(if matches!(line.ink, Ink::Abaca) { 3 } else { 1 });
            chart.draw_series(LineSeries::new(line.points.iter().map(|(x, y)| (*x, y.median)), style))?;
            let bar = |(x, y): &(f64, Timing)| {
                ErrorBar::new_vertical(*x, y.low, y.median, y.high, line.colour().filled(), 6)
            };
            chart.draw_series(line.points.iter().map(bar))?;
        }
        Ok(())
    })
}

/// Each family's speed as a multiple of the fastest peer's: its rows, and their geometric mean.
pub fn overview(results: &Results) -> Result<String> {
    let families = families(results);
    ensure!(!families.is_empty(), "no row has a peer, so there is nothing to chart");
    // One row can be ahead by thousands, and would squeeze the rest into a corner.
    let shown = |ratio: f64| ratio.clamp(1.0 / 16.0, 32.0);
    let ends = families.iter().flat_map(|family| [family.least(), family.greatest()]).chain([1.0]);
    let (xs, count) = (around(ends.map(shown), 1.2), families.len() as f64);
    svg((760, 92 + 24 * families.len() as u32), |area| {
        area.draw_text("Abaca's speed as a multiple of the fastest peer's", &font(20), (16, 10))?;
        let mut chart = (ChartBuilder::on(area).margin_top(40).margin_left(130).margin_right(70))
            .x_label_area_size(48)
            .build_cartesian_2d(xs.clone().log_scale().base(2.0), -0.5..count - 0.5)?;
        let mut mesh = chart.configure_mesh();
        mesh.disable_y_mesh()
            .x_desc("A small dot is a row, and a large one the geometric mean of its family");
        let label = |ratio: &f64| format!("{}x", short(ratio));
        mesh.x_label_formatter(&label)
            .label_style(font(15))
            .bold_line_style(GRID)
            .light_line_style(TRANSPARENT)
            .draw()?;
        chart.draw_series(LineSeries::new([(1.0, -0.5), (1.0, count - 0.5)], INK))?;
        for (place, family) in families.iter().enumerate() {
            let y = count - 1.0 - place as f64;
            let dot = |ratio: f64, radius: u32, opacity: f64| {
                let colour = if ratio < 1.0 { BEHIND } else { ABACA };
                Circle::new((shown(ratio), y), radius, colour.mix(opacity).filled())
            };
            chart.draw_series(family.ratios.iter().map(|&ratio| dot(ratio, 3, 0.35)))?;
            chart.draw_series([dot(family.mean(), 6, 1.0)])?;
            let (left, height) = chart.backend_coord(&(xs.start, y));
            let (right, _) = chart.backend_coord(&(xs.end, y));
            let style = |side| font(16).pos(Pos::new(side, VPos::Center));
            area.draw_text(&family.what, &style(HPos::Right), (left - 10, height))?;
            area.draw_text(&times(family.mean()), &style(HPos::Left), (right + 10, height))?;
        }
        Ok(())
    })
}
