//! Sets simulated outcomes side by side, as CSV and as a plot.

use std::io::{self, Write};

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::Outcome;
use crate::scaling::{self, Scaling};

/// Writes a header, and a row for each outcome.
///
/// # Errors
/// If `out` fails.
pub fn write_csv(outcomes: &[Outcome], out: &mut dyn Write) -> io::Result<()> {
    let columns = "scheduler,placement,workers,unit,simulated_makespan,lower_bound,local_share,steals,\
                   migrations,submission_share,core_cache_bytes,l3_bytes,cold_bytes,ranks,speed_up,\
                   scaling_efficiency";
    writeln!(out, "{columns}")?;
    for (outcome, Scaling { speed_up, efficiency }) in outcomes.iter().zip(scaling::of(outcomes)) {
        let Outcome {
            ranks,
            placement,
            workers,
            makespan,
            lower_bound,
            local_share,
            migrations,
            submission_share,
            core_cache_bytes,
            l3_bytes,
            cold_bytes,
            ..
        } = outcome;
        let scheduler = cell(&outcome.scheduler);
        let unit = outcome.unit.name();
        let steals: u64 = outcome.steals.iter().map(|(_, steals)| steals).sum();
        write!(out, "{scheduler},{placement},{workers},{unit},{makespan},{lower_bound},")?;
        write!(out, "{local_share},{steals},{migrations},{submission_share},")?;
        writeln!(
            out,
            "{core_cache_bytes},{l3_bytes},{cold_bytes},{ranks},{speed_up},{efficiency}"
        )?;
    }
    Ok(())
}

/// A user's text, such that a spreadsheet does not take it for a formula.
fn cell(text: &str) -> String {
    let guard = if text.starts_with(['=', '+', '-', '@', '\t', '\r']) { "'" } else { "" };
    let needs_quotes = text.contains([',', ';', '"', '\n', '\r']);
    if needs_quotes {
        format!("\"{guard}{}\"", text.replace('"', "\"\""))
    } else {
        format!("{guard}{text}")
    }
}

/// Draws a bar for each outcome's makespan, and a line at the lower bound, as SVG.
///
/// # Errors
/// If `out` fails.
// Inlined so that plotters is compiled only in a program that draws.
#[inline]
pub fn write_svg(title: &str, outcomes: &[Outcome], out: &mut dyn Write) -> io::Result<()> {
    let mut svg = String::new();
    draw(title, outcomes, &mut svg).map_err(|cause| io::Error::other(cause.to_string()))?;
    out.write_all(svg.as_bytes())
}

#[inline]
fn draw(
    title: &str,
    outcomes: &[Outcome],
    svg: &mut String,
) -> Result<(), Box<dyn std::error::Error>> {
    let rows = outcomes.len() as f64;
    let page =
        SVGBackend::with_string(svg, (900, 110 + 26 * outcomes.len() as u32)).into_drawing_area();
    page.fill(&WHITE)?;
    let longest = outcomes.iter().map(|outcome| outcome.makespan).fold(1e-12, f64::max);
    let plain = |text: &str| text.replace(char::is_control, " ");
    let mut chart = ChartBuilder::on(&page)
        .caption(format!("{} (simulated)", plain(title)), ("sans-serif", 20))
        .margin(14)
        .x_label_area_size(44)
        .y_label_area_size(190)
        .build_cartesian_2d(0.0..longest * 1.35, rows..0.0)?;
    let unit = outcomes.first().map_or("", |outcome| outcome.unit.name());
    chart
        .configure_mesh()
        .disable_y_mesh()
        .y_labels(0)
        .x_labels(7)
        .light_line_style(TRANSPARENT)
        .label_style(("sans-serif", 15))
        .x_label_formatter(&|&time| neardag_support::number_text(time))
        .x_desc(format!("makespan in {unit}; the black line is the lower bound"))
        .draw()?;
    let font = |side| TextStyle::from(("sans-serif", 15)).pos(Pos::new(side, VPos::Center));
    for (row, outcome) in outcomes.iter().enumerate() {
        let row = row as f64;
        let Outcome { makespan, lower_bound, .. } = outcome;
        let bar = [(0.0, row + 0.15), (*makespan, row + 0.85)];
        chart.draw_series([Rectangle::new(bar, RGBColor(86, 160, 211).filled())])?;
        let bound = [(*lower_bound, row), (*lower_bound, row + 1.0)];
        chart.draw_series([PathElement::new(bound, BLACK.stroke_width(2))])?;
        let [(left, y), (right, _)] =
            [0.0, *makespan].map(|x| chart.backend_coord(&(x, row + 0.5)));
        let name = format!("{}, {}", plain(&outcome.scheduler), outcome.placement);
        page.draw_text(&name, &font(HPos::Right), (left - 8, y))?;
        let figures = format!(
            "{}, {:.0}% local",
            neardag_support::number_text(*makespan),
            100.0 * outcome.local_share
        );
        page.draw_text(&figures, &font(HPos::Left), (right + 8, y))?;
    }
    Ok(page.present()?)
}
