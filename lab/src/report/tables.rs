//! The parts of a report's page that are plain HTML.

use std::collections::{BTreeMap, BTreeSet};

use neardag_support::bytes_text;

use super::analysis::{Analysis, COLOURED_KINDS, Kind};
use super::figures::{duration, percent, text, zone_name};
use super::limit::LimitedBy;
use super::ranks::RankLoad;
use super::rows;

const LISTED_KINDS: usize = 20;
/// A table of traffic between more zones or ranks than this would be too large to read.
const LISTED_IN_MATRIX: usize = 64;

/// The headline figures, each with its name.
pub(super) fn figures(analysis: &Analysis<'_>) -> Vec<(&'static str, String)> {
    let trace = analysis.trace;
    let local = analysis.traffic_share(|task, data| task == data);
    let assumed = trace.locality_assumed && !trace.simulated;
    vec![
        ("time", duration(analysis.length)),
        ("tasks", trace.tasks.len().to_string()),
        ("ranks", analysis.loads.len().to_string()),
        ("workers", trace.cpu_workers().to_string()),
        ("in tasks", percent(analysis.share(LimitedBy::Tasks))),
        ("critical path", duration(analysis.chain.length_ns as f64)),
        (
            if assumed { "bytes local, assumed" } else { "bytes local" },
            local.map_or("–".into(), percent),
        ),
        ("steals", analysis.steals.iter().sum::<u64>().to_string()),
    ]
}

/// What a limit is called on the page, and its colour.
pub(super) fn limit_style(limit: LimitedBy) -> (&'static str, &'static str) {
    match limit {
        LimitedBy::Tasks => ("in tasks", "kind0"),
        LimitedBy::Dependencies => ("dependencies", "other"),
        LimitedBy::Submission => ("submission", "submit"),
        LimitedBy::Scheduling => ("getting tasks to workers", "between"),
        LimitedBy::Ranks => ("waiting for other ranks", "transfer"),
        LimitedBy::Program => ("between scopes", "sleep"),
    }
}

/// A bar of some shares, each with its name and colour.
fn bar(parts: impl IntoIterator<Item = ((&'static str, &'static str), f64)>) -> String {
    let part = |((name, colour), share): ((&str, &str), f64)| {
        let width = 100.0 * share;
        format!(
            r#"<span style="width:{width:.2}%;background:var(--{colour})" title="{} {name}"></span>"#,
            percent(share)
        )
    };
    format!(r#"<div class="bar">{}</div>"#, parts.into_iter().map(part).collect::<String>())
}

/// All the workers' time, by what it went to.
pub(super) fn shares(analysis: &Analysis<'_>) -> String {
    let parts = || LimitedBy::ALL.iter().map(|&limit| (limit_style(limit), analysis.share(limit)));
    let entry = |((name, colour), share): ((&str, &str), f64)| {
        format!(
            r#"<span><i style="background:var(--{colour})"></i>{name} {}</span>"#,
            percent(share)
        )
    };
    let legend: String = parts().filter(|&(_, share)| share >= 0.005).map(entry).collect();
    format!(r#"<div id="shares">{}<p class="legend">{legend}</p></div>"#, bar(parts()))
}

fn swatch(position: usize) -> String {
    let colour = if position < COLOURED_KINDS { format!("kind{position}") } else { "other".into() };
    format!(r#"<i style="background:var(--{colour})"></i>"#)
}

pub(super) fn legend(kinds: &[Kind]) -> String {
    let entry = |(position, kind): (usize, &Kind)| {
        let name = if position < COLOURED_KINDS { text(&kind.name) } else { "others".into() };
        format!("<span>{}<bdi>{name}</bdi></span>", swatch(position))
    };
    kinds.iter().enumerate().take(COLOURED_KINDS + 1).map(entry).collect()
}

pub(super) fn kinds(analysis: &Analysis<'_>) -> String {
    let all: f64 = analysis.kinds.iter().map(|kind| kind.time).sum();
    let row = |(position, kind): (usize, &Kind)| {
        let name = text(&kind.name);
        format!(
            "<tr><th>{}<bdi title=\"{name}\">{name}</bdi></th><td>{}<td>{}<td>{}<td>{}<td>{}<td>{}</tr>",
            swatch(position),
            kind.tasks,
            duration(kind.time / kind.tasks as f64),
            duration(kind.longest),
            percent(kind.time / all.max(1.0)),
            kind.critical_tasks,
            percent(kind.critical_time / analysis.chain.length_ns.max(1) as f64),
        )
    };
    let rows: String = analysis.kinds.iter().enumerate().take(LISTED_KINDS).map(row).collect();
    let unlisted = analysis.kinds.len().saturating_sub(LISTED_KINDS);
    format!(
        r#"<div class="wide"><table id="kinds"><tr><th>kind<th>tasks<th>mean<th>longest<th>of all work<th>on the path<th>of the path</tr>{rows}</table></div>
<p class="note">The critical path has {} tasks, and is {} of the run.{}</p>"#,
        analysis.chain.tasks.len(),
        percent(analysis.chain_share()),
        if unlisted > 0 {
            format!(" {unlisted} lighter kinds are not listed.")
        } else {
            String::new()
        },
    )
}

/// A table of the `bytes` from each row to each column, with a `note` on what those are.
fn matrix(
    id: &str,
    bytes: &BTreeMap<(usize, usize), f64>,
    rows: &BTreeSet<usize>,
    name: impl Fn(usize) -> String,
    note: &str,
) -> String {
    let columns: BTreeSet<_> = bytes.keys().map(|key| key.1).chain(rows.iter().copied()).collect();
    let most = bytes.values().copied().fold(1.0, f64::max);
    let listed = || columns.iter().take(LISTED_IN_MATRIX);
    let row = |&row: &usize| {
        let cell = |&column: &usize| {
            let bytes = bytes.get(&(row, column)).copied().unwrap_or(0.0);
            let colour = if row == column { "0 114 178" } else { "213 94 0" };
            let shade = 0.55 * (bytes / most).sqrt();
            let figure = if bytes > 0.0 { bytes_text(bytes) } else { String::new() };
            format!(r#"<td style="background:rgb({colour}/{shade:.2})">{figure}"#)
        };
        format!("<tr><th>{}</th>{}</tr>", name(row), listed().map(cell).collect::<String>())
    };
    format!(
        r#"<div class="wide tall"><table id="{id}"><tr><th>{}</tr>{}</table></div><p class="note">{note}{}</p>"#,
        listed().map(|&column| format!("<th>{}", name(column))).collect::<String>(),
        rows.iter().take(LISTED_IN_MATRIX).map(row).collect::<String>(),
        if columns.len() > LISTED_IN_MATRIX { " Only the first are listed." } else { "" },
    )
}

pub(super) fn zone_traffic(analysis: &Analysis<'_>) -> String {
    let trace = analysis.trace;
    if analysis.traffic.values().all(|&bytes| bytes == 0.0) {
        return r#"<p class="note">No datum was large enough to be placed.</p>"#.into();
    }
    let rows = trace.zones_in_use().into_iter().map(|zone| zone.0).collect();
    let note = "The bytes that tasks on each row's zone used from each column's zone.";
    matrix(
        "traffic",
        &analysis.traffic,
        &rows,
        |zone| zone_name(trace, analysis.loads.len(), zone),
        note,
    )
}

/// The sections on ranks, of which a run that had only one has none.
pub(super) fn ranks(analysis: &Analysis<'_>) -> String {
    if analysis.loads.len() == 1 && analysis.rank_traffic.is_empty() {
        return String::new();
    }
    let row = |&RankLoad { rank, workers, tasks, load, waiting_share, .. }: &RankLoad| {
        let parts = [(LimitedBy::Tasks, load.min(1.0)), (LimitedBy::Ranks, waiting_share)];
        format!(
            r#"<tr><th>{rank}<td class="fill">{}<td>{}<td>{}<td>{workers}<td>{tasks}</tr>"#,
            bar(parts.map(|(limit, share)| (limit_style(limit), share))),
            percent(load),
            percent(waiting_share),
        )
    };
    let traffic = &analysis.rank_traffic;
    let bytes = traffic.iter().map(|own| ((own.from, own.to), own.bytes as f64)).collect();
    let senders = analysis
        .loads
        .iter()
        .map(|load| load.rank)
        .chain(traffic.iter().map(|own| own.from))
        .collect();
    let note = "The bytes that each row's rank sent to each column's.";
    format!(
        r#"<div class="columns"><section><h2>Each rank's load</h2><div class="tall"><table id="ranks"><tr><th>rank<th><th>load<th>waiting<th>workers<th>tasks</tr>{}</table></div></section>
<section><h2>Traffic between ranks</h2>{}</section></div>"#,
        analysis.loads.iter().map(row).collect::<String>(),
        matrix("rank-traffic", &bytes, &senders, |rank| format!("rank {rank}"), note),
    )
}

pub(super) fn zones(analysis: &Analysis<'_>) -> String {
    let row = |group: rows::Group| {
        Some(format!("<tr><th>{}<td>{}<td>{}</tr>", group.name, group.rows, percent(group.idle?)))
    };
    let rows: String = rows::of_workers(analysis).into_iter().filter_map(row).collect();
    format!(
        r#"<div class="tall"><table id="zones"><tr><th><th>workers<th>idle</tr>{rows}</table></div>"#
    )
}

pub(super) fn workers(analysis: &Analysis<'_>) -> String {
    const STATES: [(&str, &str); 4] = [
        ("in tasks", "kind0"),
        ("submitting", "submit"),
        ("in the runtime, or searching", "between"),
        ("asleep", "sleep"),
    ];
    let trace = analysis.trace;
    let row = |worker: usize| {
        let spent = analysis.spent[worker];
        let shares = [spent.in_tasks, spent.submitting, spent.between, spent.asleep]
            .map(|time| time / analysis.length);
        let site = trace.workers[worker];
        format!(
            r#"<tr><th>{worker}{}<td>{}<td class="fill">{}<td>{}<td>{}<td>{}</tr>"#,
            if site.borrowed { ", borrowed" } else { "" },
            zone_name(trace, analysis.loads.len(), site.zone),
            bar(STATES.into_iter().zip(shares)),
            percent(shares[0]),
            analysis.tasks[worker],
            analysis.steals[worker],
        )
    };
    format!(
        r#"<p class="legend">{}</p><div class="tall"><table id="workers"><tr><th>worker<th><th><th>in tasks<th>tasks<th>steals</tr>{}</table></div>"#,
        STATES
            .map(|(state, colour)| format!(
                r#"<span><i style="background:var(--{colour})"></i>{state}</span>"#
            ))
            .concat(),
        (0..trace.workers.len())
            .filter(|&worker| !trace.workers[worker].device)
            .map(row)
            .collect::<String>(),
    )
}
