//! Writes a report's page. All but the timeline is plain HTML.

use std::collections::BTreeSet;
use std::io::{self, Write};

use neardag::trace::Trace;
use neardag_support::bytes_text;

use super::analysis::{Analysis, COLOURED_KINDS, Kind};
use super::columns;
use super::figures::{duration, percent};

const LISTED_KINDS: usize = 20;
/// A table of traffic between more zones than this would be too large to read.
const LISTED_ZONES: usize = 64;
/// The page may run its own script, and fetch nothing.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

/// Escapes a user's text for HTML.
fn text(user: &str) -> String {
    user.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

pub(super) fn write(
    trace: &Trace,
    analysis: &Analysis,
    findings: &[String],
    title: &str,
    out: &mut dyn Write,
) -> io::Result<()> {
    let title = text(title);
    let findings: String = findings.iter().map(|s| format!("<li>{}</li>", text(s))).collect();
    // No `<` may be left in a script, or a task's name could end the script.
    let packed = columns::pack(trace, analysis).to_string().replace('<', "\\u003c");
    write!(
        out,
        r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title} · neardag report</title>
<style>{style}</style></head><body>
<header><h1>{title}</h1>{badge}<p>{setting}</p></header>
<dl id="figures">{figures}</dl>
<section><h2>What limited the run</h2><ul id="findings">{findings}</ul></section>
<section><h2>Timeline</h2>
<div id="controls">
<label>Colour by <select id="colour"><option value="kind">kind of task</option><option value="locality">locality</option></select></label>
<label><input type="checkbox" id="critical"> Critical path</label>
<span><button id="in" aria-label="Zoom in">+</button> <button id="out" aria-label="Zoom out">−</button> <button id="all">Whole run</button></span>
<output id="range"></output><span class="note">Scroll to zoom, drag to move.</span></div>
<canvas id="timeline" tabindex="0" aria-label="What each worker did, over time"></canvas>
<noscript>The timeline needs JavaScript.</noscript>
<div id="tip" hidden></div>
<p class="legend"><span id="kind-legend">{legend}</span><span id="locality-legend" hidden>bytes remote <i class="ramp"></i>local <i style="background:var(--other)"></i>no placed data</span>
<span><i style="background:var(--submit)"></i>submitting <i style="background:var(--sleep)"></i>asleep <i style="background:var(--kind4)"></i>transfer <i class="tick"></i>steal</span></p></section>
<div class="columns"><div>
<section><h2>Tasks, and the critical path</h2>{kinds}</section>
<section><h2>Traffic between zones</h2>{traffic}</section></div>
<section><h2>Where each worker's time went</h2>{workers}</section></div>
<script id="packed" type="application/json">{packed}</script>
<script>{script}</script></body></html>
"#,
        style = include_str!("style.css"),
        script = include_str!("timeline.js"),
        badge = if trace.simulated { r#"<b class="badge">simulated</b>"# } else { "" },
        setting = text(&format!("scheduler {}, placement {}", trace.scheduler, trace.placement)),
        figures = figures(trace, analysis),
        legend = legend(&analysis.kinds),
        kinds = kinds(analysis),
        traffic = traffic(trace, analysis),
        workers = workers(trace, analysis),
    )
}

fn figures(trace: &Trace, analysis: &Analysis) -> String {
    let local = analysis.traffic_share(|task, data| task == data);
    let assumed = trace.locality_assumed && !trace.simulated;
    let figures = [
        ("time", duration(analysis.length)),
        ("tasks", trace.tasks.len().to_string()),
        ("workers", trace.cpu_workers().to_string()),
        ("in tasks", percent(analysis.busy_share())),
        ("critical path", duration(analysis.chain_length)),
        (
            if assumed { "bytes local, assumed" } else { "bytes local" },
            local.map_or("–".into(), percent),
        ),
        ("steals", analysis.steals.iter().sum::<u64>().to_string()),
    ];
    figures.map(|(name, figure)| format!("<div><dt>{name}</dt><dd>{figure}</dd></div>")).concat()
}

fn swatch(position: usize) -> String {
    let colour = if position < COLOURED_KINDS { format!("kind{position}") } else { "other".into() };
    format!(r#"<i style="background:var(--{colour})"></i>"#)
}

fn legend(kinds: &[Kind]) -> String {
    let entry = |(position, kind): (usize, &Kind)| {
        let name = if position < COLOURED_KINDS { text(&kind.name) } else { "others".into() };
        format!("{}<bdi>{name}</bdi> ", swatch(position))
    };
    kinds.iter().enumerate().take(COLOURED_KINDS + 1).map(entry).collect()
}

fn kinds(analysis: &Analysis) -> String {
    let all: f64 = analysis.kinds.iter().map(|kind| kind.time).sum();
    let row = |(position, kind): (usize, &Kind)| {
        format!(
            "<tr><th>{}<bdi>{}</bdi></th><td>{}<td>{}<td>{}<td>{}<td>{}<td>{}</tr>",
            swatch(position),
            text(&kind.name),
            kind.tasks,
            duration(kind.time / kind.tasks as f64),
            duration(kind.longest),
            percent(kind.time / all.max(1.0)),
            kind.critical_tasks,
            percent(kind.critical_time / analysis.chain_length.max(1.0)),
        )
    };
    let rows: String = analysis.kinds.iter().enumerate().take(LISTED_KINDS).map(row).collect();
    let unlisted = analysis.kinds.len().saturating_sub(LISTED_KINDS);
    format!(
        r#"<table id="kinds"><tr><th>kind<th>tasks<th>mean<th>longest<th>of all work<th>on the path<th>of the path</tr>{rows}</table>
<p class="note">The critical path has {} tasks, and is {} of the run.{}</p>"#,
        analysis.chain.len(),
        percent(analysis.chain_length / analysis.length),
        if unlisted > 0 {
            format!(" {unlisted} lighter kinds are not listed.")
        } else {
            String::new()
        },
    )
}

fn traffic(trace: &Trace, analysis: &Analysis) -> String {
    let rows: Vec<_> = trace.zones_in_use().into_iter().map(|zone| zone.0).collect();
    let columns: BTreeSet<_> =
        analysis.traffic.keys().map(|key| key.1).chain(rows.clone()).collect();
    let most = analysis.traffic.values().copied().fold(0.0, f64::max);
    if most == 0.0 {
        return r#"<p class="note">No datum was large enough to be placed.</p>"#.into();
    }
    let listed = || columns.iter().take(LISTED_ZONES);
    let row = |&task: &usize| {
        let cell = |&data: &usize| {
            let bytes = analysis.traffic.get(&(task, data)).copied().unwrap_or(0.0);
            let colour = if task == data { "0 114 178" } else { "213 94 0" };
            let shade = 0.55 * (bytes / most).sqrt();
            let figure = if bytes > 0.0 { bytes_text(bytes) } else { String::new() };
            format!(r#"<td style="background:rgb({colour}/{shade:.2})">{figure}"#)
        };
        format!("<tr><th>zone {task}</th>{}</tr>", listed().map(cell).collect::<String>())
    };
    format!(
        r#"<div class="wide"><table id="traffic"><tr><th>{}</tr>{}</table></div>
<p class="note">The bytes that tasks on each row's zone used from each column's zone.{}</p>"#,
        listed().map(|zone| format!("<th>zone {zone}")).collect::<String>(),
        rows.iter().take(LISTED_ZONES).map(row).collect::<String>(),
        if columns.len() > LISTED_ZONES { " Only the first zones are listed." } else { "" },
    )
}

fn workers(trace: &Trace, analysis: &Analysis) -> String {
    const STATES: [(&str, &str); 4] = [
        ("in tasks", "kind0"),
        ("submitting", "submit"),
        ("in the runtime, or searching", "between"),
        ("asleep", "sleep"),
    ];
    let row = |worker: usize| {
        let spent = analysis.spent[worker];
        let shares = [spent.in_tasks, spent.submitting, spent.between, spent.asleep]
            .map(|time| time / analysis.length);
        let part = |((state, colour), share): (&(&str, &str), f64)| {
            let width = 100.0 * share;
            let figure = percent(share);
            format!(
                r#"<span style="width:{width:.2}%;background:var(--{colour})" title="{figure} {state}"></span>"#
            )
        };
        format!(
            r#"<tr><th>{worker}{}<td>{}<td class="bar"><div>{}</div><td>{}<td>{}<td>{}</tr>"#,
            if trace.workers[worker].borrowed { ", borrowed" } else { "" },
            trace.workers[worker].zone,
            STATES.iter().zip(shares).map(part).collect::<String>(),
            percent(shares[0]),
            analysis.tasks[worker],
            analysis.steals[worker],
        )
    };
    format!(
        r#"<p class="legend"><span>{}</span></p><div class="tall"><table id="workers"><tr><th>worker<th>zone<th><th>in tasks<th>tasks<th>steals</tr>{}</table></div>"#,
        STATES
            .map(|(state, colour)| format!(r#"<i style="background:var(--{colour})"></i>{state} "#))
            .concat(),
        (0..trace.workers.len())
            .filter(|&worker| !trace.workers[worker].device)
            .map(row)
            .collect::<String>(),
    )
}
