//! Draws curves over a logarithmic axis, as SVG.

use std::io::{self, Write};
use std::ops::Range;

use plotters::coord::Shift;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;

/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(86, 180, 233),
    RGBColor(230, 159, 0),
    RGBColor(204, 121, 167),
    RGBColor(0, 0, 0),
];

/// A line, and its entry in the legend.
#[derive(Clone, Debug)]
pub struct Curve {
    /// The line's name in the legend.
    pub name: String,
    /// The line's points, from left to right.
    pub points: Vec<(f64, f64)>,
}

/// What every panel of a plot has in common.
#[derive(Clone, Debug)]
pub struct Axes {
    /// The horizontal axis's title and range.
    pub x: (&'static str, Range<f64>),
    /// The vertical axis's title and range. This axis is logarithmic too, unless it starts at zero.
    pub y: (&'static str, Range<f64>),
}

/// Draws one panel for each title, two to a row.
///
/// # Errors
/// If `out` fails.
// Inlined so that plotters is compiled only in a program that draws, at that program's opt-level.
#[inline]
pub fn write_svg(
    axes: &Axes,
    panels: &[(String, Vec<Curve>)],
    out: &mut dyn Write,
) -> io::Result<()> {
    let panels: Vec<_> =
        panels.iter().map(|(title, curves)| Panel { title, axes, curves }).collect();
    write_panels(&panels, out)
}

/// One of a plot's panels, with axes of its own.
pub(crate) struct Panel<'a> {
    pub(crate) title: &'a str,
    pub(crate) axes: &'a Axes,
    pub(crate) curves: &'a [Curve],
}

type Drawn = Result<(), Box<dyn std::error::Error>>;

#[inline]
pub(crate) fn write_panels(panels: &[Panel<'_>], out: &mut dyn Write) -> io::Result<()> {
    let mut svg = String::new();
    draw_page(panels, &mut svg).map_err(|cause| io::Error::other(cause.to_string()))?;
    out.write_all(svg.as_bytes())
}

#[inline]
fn draw_page(panels: &[Panel<'_>], svg: &mut String) -> Drawn {
    let rows = panels.len().div_ceil(2).max(1);
    let page = SVGBackend::with_string(svg, (1120, 420 * rows as u32)).into_drawing_area();
    page.fill(&WHITE)?;
    for (area, panel) in page.split_evenly((rows, 2)).iter().zip(panels) {
        let y = panel.axes.y.1.clone();
        if y.start > 0.0 {
            draw_panel(area, panel, y.log_scale())?;
        } else {
            draw_panel(area, panel, y)?;
        }
    }
    Ok(page.present()?)
}

fn draw_panel<Y: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>>(
    area: &DrawingArea<SVGBackend<'_>, Shift>,
    &Panel { title, axes, curves }: &Panel<'_>,
    y: Y,
) -> Drawn {
    let mut chart = ChartBuilder::on(area)
        .caption(title, ("sans-serif", 20))
        .margin(14)
        .x_label_area_size(40)
        .y_label_area_size(60)
        .build_cartesian_2d(axes.x.1.clone().log_scale(), y)?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .label_style(("sans-serif", 15))
        .x_label_formatter(&|&x| neardag_support::number_text(x))
        .y_label_formatter(&|&y| neardag_support::number_text(y))
        .x_desc(axes.x.0)
        .y_desc(axes.y.0)
        .draw()?;
    for (curve, colour) in curves.iter().zip(COLOURS.iter().cycle()) {
        let style = colour.stroke_width(2);
        let line = chart.draw_series(LineSeries::new(curve.points.iter().copied(), style))?;
        line.label(&curve.name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    legend.position(SeriesLabelPosition::LowerRight).label_font(("sans-serif", 14));
    Ok(legend.background_style(WHITE.mix(0.9)).draw()?)
}
