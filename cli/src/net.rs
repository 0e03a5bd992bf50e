//! `neardag net`: measures the network between ranks, and says what slows it down.

use std::fmt::Write;
use std::path::PathBuf;

use clap::Args;
use neardag::internal::PROTOCOLS;
use neardag::ranks::survey::{Finding, MESSAGE_BYTES, Path, Plan, Point, SEGMENTS, Survey, Sweep};
use neardag::ranks::{Protocol, Thresholds};
use neardag_lab::internal::{Axes, Curve, write_svg};
use serde_json::{Map, Value, json};

use crate::agreement::Invocation;
use crate::failure::Failure;
use crate::options::{RuntimeOptions, traced};
use crate::output::{self, bytes_text};
use crate::output_file::OutputFile;
use crate::{ranks, stats};

#[derive(Args)]
pub(crate) struct Net {
    /// The size of the messages that measure bandwidth, such as 32768 or 4MiB
    #[arg(long, value_name = "B", default_value = "1MiB", value_parser = message_bytes)]
    bytes: usize,

    /// Also compare copy, zero-copy and rendezvous at each size, and suggest thresholds
    #[arg(long)]
    sweep: bool,

    /// Draw that comparison, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

fn message_bytes(text: &str) -> Result<usize, &'static str> {
    let bytes = neardag::parse_bytes(text).filter(|bytes| MESSAGE_BYTES.contains(bytes));
    bytes.ok_or("it must be a size from 1 to 1GiB")
}

impl Net {
    fn request(&self) -> Invocation {
        let Self { bytes, sweep, plot } = self;
        Invocation::new("net")
            .option("--bytes", Some(bytes))
            .output("--plot", plot.as_deref())
            .flag("--sweep", *sweep || plot.is_some())
    }

    pub(crate) fn run(self, json: bool) -> Result<(), Failure> {
        let rt =
            RuntimeOptions::one_worker().start(&Default::default(), self.plot.as_deref(), &[])?;
        let world = ranks::join(&rt, &self.request())?;
        if world.size() == 1 {
            return Err(Failure::input("this needs several ranks, as in: mpirun -n 2 neardag net"));
        }
        let file = self.plot.as_deref().filter(|_| world.rank() == 0).map(OutputFile::check);
        let file = ranks::all_or_none(&world, file.transpose())?;
        let mut plan = Plan::default();
        plan.bytes = self.bytes;
        plan.sweep = self.sweep || self.plot.is_some();
        let survey = traced(&rt, || world.survey(plan))??;
        if let Some(file) = file {
            file.write(|out| draw(&survey, out))?;
        }
        if json {
            output::print_json(&survey_json(&survey, plan))
        } else {
            output::print(&survey_text(&survey, plan))
        }
    }
}

fn path_of<'a>(survey: &'a Survey, sweep: &Sweep) -> &'a Path {
    &survey.paths[sweep.rank as usize - 1]
}

fn survey_json(survey: &Survey, plan: Plan) -> Value {
    let peer = |Path { stats, latency, bytes_per_second, .. }: &Path| {
        let Thresholds { copy_bytes, rendezvous_bytes, merge_bytes, .. } = stats.thresholds;
        json!({
            "rank": stats.rank, "transport": stats.transport, "reason": stats.reason,
            "latency_us": latency.as_secs_f64() * 1e6, "bandwidth_mb_s": bytes_per_second / 1e6,
            "rails": stats::rails_json(stats), "copy_bytes": copy_bytes,
            "rendezvous_bytes": rendezvous_bytes, "merge_bytes": merge_bytes,
        })
    };
    let by_protocol = |times: [f64; 3]| -> Map<_, _> {
        let keys = PROTOCOLS.map(|protocol| protocol.name().replace('-', "_"));
        keys.into_iter().zip(times.map(Value::from)).collect()
    };
    let point = |point: &Point| {
        let [contiguous, segmented] = round_trips_us(point).map(by_protocol);
        json!({ "bytes": point.bytes, "contiguous_us": contiguous, "segmented_us": segmented })
    };
    let sweep = |sweep: &Sweep| {
        json!({
            "rank": sweep.rank, "transport": path_of(survey, sweep).stats.transport,
            "copy_bytes": sweep.suggested.copy_bytes, "rendezvous_bytes": sweep.suggested.rendezvous_bytes,
            "points": sweep.points.iter().map(point).collect::<Value>(),
        })
    };
    let finding = |Finding { rank, kind, cause, cure, .. }: &Finding| {
        json!({
            "rank": rank, "kind": kind, "cause": cause, "cure": cure,
        })
    };
    json!({
        "bytes": plan.bytes,
        "peers": survey.paths.iter().map(peer).collect::<Value>(),
        "sweeps": survey.sweeps.iter().map(sweep).collect::<Value>(),
        "findings": survey.findings.iter().map(finding).collect::<Value>(),
    })
}

fn survey_text(survey: &Survey, plan: Plan) -> String {
    let mut text = format!("From rank 0, with messages of {}:\n", bytes_text(plan.bytes as f64));
    _ = writeln!(
        text,
        "{:>5}  {:9}  {:>10}  {:>12}  links",
        "rank", "transport", "latency", "bandwidth"
    );
    for Path { stats, latency, bytes_per_second, .. } in &survey.paths {
        let links: Vec<_> = stats::rails(stats)
            .map(|rail| format!("{} {:.0}%", rail.name, 100.0 * rail.share))
            .collect();
        let us = latency.as_secs_f64() * 1e6;
        let mb_s = bytes_per_second / 1e6;
        let rank = stats.rank;
        let transport = &stats.transport;
        let links = links.join(", ");
        _ = writeln!(text, "{rank:5}  {transport:9}  {us:7.2} µs  {mb_s:7.1} MB/s  {links}");
    }
    for sweep in &survey.sweeps {
        text += &sweep_text(sweep, path_of(survey, sweep));
    }
    for Finding { rank, cause, cure, .. } in &survey.findings {
        _ = write!(text, "\nOn rank {rank}, {cause}.\n  Cure: {cure}.\n");
    }
    text + if survey.findings.is_empty() { "\nNothing was found wrong." } else { "" }
}

/// A point's round trips by each protocol: first in one piece, and then in segments.
fn round_trips_us(point: &Point) -> [[f64; 3]; 2] {
    [false, true]
        .map(|segmented| PROTOCOLS.map(|protocol| point.round_trip_us(protocol, segmented)))
}

fn sweep_text(sweep: &Sweep, Path { stats, .. }: &Path) -> String {
    let mut text = format!("\nRound trips to rank {} by {}, in µs:\n", sweep.rank, stats.transport);
    let names = PROTOCOLS.map(|protocol| format!("{:>11}", protocol.name())).concat();
    _ = writeln!(text, "{:9}{:>33}  {:>33}", "", "contiguous", format!("in {SEGMENTS} segments"));
    _ = writeln!(text, "{:>9}{names}  {names}", "size");
    for point in &sweep.points {
        let [contiguous, segmented] =
            round_trips_us(point).map(|times| times.map(|us| format!("{us:11.2}")).concat());
        _ = writeln!(text, "{:>9}{contiguous}  {segmented}", bytes_text(point.bytes as f64));
    }
    let [copy, rendezvous] = [sweep.suggested.copy_bytes, sweep.suggested.rendezvous_bytes]
        .map(Option::unwrap_or_default);
    let Thresholds { copy_bytes, rendezvous_bytes, .. } = stats.thresholds;
    text + &format!(
        "Suggested: NEARDAG_COPY_BYTES={copy} NEARDAG_RENDEZVOUS_BYTES={rendezvous} \
         (now {copy_bytes} and {rendezvous_bytes})\n"
    )
}

fn draw(survey: &Survey, out: &mut dyn std::io::Write) -> std::io::Result<()> {
    let mut panels = Vec::new();
    for (sweep, segmented) in survey.sweeps.iter().flat_map(|sweep| [(sweep, false), (sweep, true)])
    {
        let curve = |protocol: Protocol| {
            let point =
                |point: &Point| (point.bytes as f64, point.round_trip_us(protocol, segmented));
            Curve { name: protocol.name().into(), points: sweep.points.iter().map(point).collect() }
        };
        let layout =
            if segmented { format!("in {SEGMENTS} segments") } else { "contiguous".into() };
        let title = format!("{}, {layout}", path_of(survey, sweep).stats.transport);
        panels.push((title, Vec::from(PROTOCOLS.map(curve))));
    }
    let points = || panels.iter().flat_map(|panel| &panel.1).flat_map(|curve| &curve.points);
    let range = |of: fn(&(f64, f64)) -> f64| {
        points().map(of).fold(f64::MAX, f64::min) * 0.8..points().map(of).fold(0.0, f64::max) * 1.25
    };
    let axes =
        Axes { x: ("request, bytes", range(|p| p.0)), y: ("round trip, µs", range(|p| p.1)) };
    write_svg(&axes, &panels, out)
}
