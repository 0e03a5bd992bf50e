//! A topology as nested boxes in an SVG picture.

use neardag::topology::{Level, Topology, VpId, cpu_list};

use super::text;

const GAP: usize = 8;
const LINE: usize = 20;
const CORE: usize = 30;
/// A generous width for one character of the labels' font.
const CHARACTER: usize = 7;
const CORES_PER_ROW: usize = 8;
/// Fills for kinds of core, fastest first.
const CORE_FILLS: [&str; 3] = ["#ffffff", "#d9d9d9", "#b3b3b3"];

/// A box drawn with its corner at the origin.
struct Drawing {
    width: usize,
    height: usize,
    markup: String,
}

pub(super) fn draw(topology: &Topology) -> String {
    let machine = vp(topology, Topology::MACHINE);
    let notes: Vec<_> = topology.devices().iter().map(text::device).collect();
    let widest = notes.iter().map(|note| note.chars().count() * CHARACTER).max().unwrap_or(0);
    let width = machine.width.max(widest) + 2 * GAP;
    let height = machine.height + notes.len() * LINE + 2 * GAP;
    let notes = notes.iter().zip(1..).map(|(note, line)| {
        format!("<text y=\"{}\">{}</text>\n", machine.height + line * LINE, escape(note))
    });
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" \
         viewBox=\"0 0 {width} {height}\" font-family=\"sans-serif\" font-size=\"12\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n\
         <g transform=\"translate({GAP} {GAP})\">\n{}{}</g>\n</svg>\n",
        machine.markup,
        notes.collect::<String>(),
    )
}

fn vp(topology: &Topology, id: VpId) -> Drawing {
    let this = topology.vp(id);
    let (label, fill) = match this.level {
        Level::Core => return core(topology, this.index),
        Level::Machine => (text::summary(topology), "#fafafa"),
        Level::Socket => (text::label(topology, this), "#e4e9f2"),
        Level::Zone => (text::label(topology, this), "#d5ecd4"),
        _ => (text::label(topology, this), "#fdf0d0"),
    };
    let of_cores = this.children.iter().all(|&child| topology.vp(child).level == Level::Core);
    let per_row = if of_cores { CORES_PER_ROW } else { this.children.len().isqrt().max(2) };
    let mut width = label.chars().count() * CHARACTER + 2 * GAP;
    let mut y = LINE + GAP / 2;
    let mut inside = String::new();
    for row in this.children.chunks(per_row) {
        let mut x = GAP;
        let mut tallest = 0;
        for child in row.iter().map(|&child| vp(topology, child)) {
            inside += &format!("<g transform=\"translate({x} {y})\">\n{}</g>\n", child.markup);
            x += child.width + GAP;
            tallest = tallest.max(child.height);
        }
        width = width.max(x);
        y += tallest + GAP;
    }
    let label = format!("<text x=\"{GAP}\" y=\"{}\">{}</text>", LINE - GAP / 2, escape(&label));
    Drawing { width, height: y, markup: format!("{}{label}\n{inside}", rectangle(width, y, fill)) }
}

fn core(topology: &Topology, index: usize) -> Drawing {
    let core = &topology.cores()[index];
    let slowness = topology.core_kinds().len() - 1 - core.kind;
    let tip = format!("CPUs {}, {}", cpu_list(&core.cpus), text::kind_name(topology, core.kind));
    let markup = format!(
        "<title>{}</title>{}<text x=\"{}\" y=\"{}\" text-anchor=\"middle\">{index}</text>\n",
        escape(&tip),
        rectangle(CORE, CORE, CORE_FILLS[slowness.min(CORE_FILLS.len() - 1)]),
        CORE / 2,
        CORE / 2 + GAP / 2,
    );
    Drawing { width: CORE, height: CORE, markup }
}

fn rectangle(width: usize, height: usize, fill: &str) -> String {
    format!(
        "<rect width=\"{width}\" height=\"{height}\" rx=\"4\" fill=\"{fill}\" stroke=\"#667\"/>"
    )
}

/// Escapes text for SVG. Names come from the topology file, and must not become markup.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
