//! Draws efficiency against the length of a task.

use std::path::Path;

use plotters::prelude::*;

use crate::Result;

/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(86, 180, 233),
    RGBColor(213, 94, 0),
    RGBColor(230, 159, 0),
    RGBColor(204, 121, 167),
    RGBColor(0, 158, 115),
    RGBColor(0, 0, 0),
];

pub(crate) struct Curve {
    pub(crate) name: String,
    /// Microseconds, and efficiency from zero to one.
    pub(crate) points: Vec<(f64, f64)>,
}

/// One panel per title, side by side.
pub(crate) fn draw(path: &Path, panels: &[(String, Vec<Curve>)]) -> Result<()> {
    let page = SVGBackend::new(path, (560 * panels.len() as u32, 420)).into_drawing_area();
    page.fill(&WHITE)?;
    for (area, (title, curves)) in page.split_evenly((1, panels.len())).iter().zip(panels) {
        let mut chart = ChartBuilder::on(area)
            .caption(title, ("sans-serif", 20))
            .margin(14)
            .x_label_area_size(40)
            .y_label_area_size(50)
            .build_cartesian_2d((0.1..500.0_f64).log_scale(), 0.0..100.0)?;
        chart
            .configure_mesh()
            .light_line_style(TRANSPARENT)
            .label_style(("sans-serif", 15))
            .x_label_formatter(&|us| format!("{us}"))
            .y_label_formatter(&|percent| format!("{percent}"))
            .x_desc("mean task length, µs")
            .y_desc("efficiency, %")
            .draw()?;
        for (curve, colour) in curves.iter().zip(COLOURS.iter().cycle()) {
            let style = colour.stroke_width(2);
            let points = curve.points.iter().map(|&(us, efficiency)| (us, 100.0 * efficiency));
            let line = chart.draw_series(LineSeries::new(points, style))?;
            line.label(&curve.name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
        }
        let mut legend = chart.configure_series_labels();
        legend.position(SeriesLabelPosition::LowerRight).label_font(("sans-serif", 14));
        legend.background_style(WHITE.mix(0.9)).draw()?;
    }
    Ok(page.present()?)
}
