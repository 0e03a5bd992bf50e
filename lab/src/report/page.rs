//! Writes a report's page. All but the timeline is plain HTML.

use super::analysis::Analysis;
use super::figures::text;
use super::{columns, tables, verdict};

/// The page may run its own script, and fetch nothing.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

/// The files of the script, in the order in which each needs the others. They share one scope.
const SCRIPT: [&str; 7] = [
    include_str!("script/data.js"),
    include_str!("script/links.js"),
    include_str!("script/view.js"),
    include_str!("script/boxes.js"),
    include_str!("script/draw.js"),
    include_str!("script/details.js"),
    include_str!("script/input.js"),
];

/// All that comes before a page's contents.
pub(super) fn head(title: &str) -> String {
    format!(
        r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{} · neardag report</title>
<style>{}</style></head><body>"#,
        text(title),
        include_str!("style.css"),
    )
}

/// The page, whose timeline is `length` long.
pub(super) fn whole(analysis: &Analysis<'_>, title: &str, length: f64) -> String {
    let trace = analysis.trace;
    let findings = verdict::sentences(analysis);
    let figure = |(name, figure)| format!("<div><dt>{name}</dt><dd>{figure}</dd></div>");
    format!(
        r#"{head}
<header><h1>{title}</h1>{badge}<p>{setting}</p></header>
<dl id="figures">{figures}</dl>
<section><h2>What limited the run</h2>{shares}<ul id="findings">{findings}</ul></section>
<section><h2>Timeline</h2>
{controls}
<p class="legend"><span id="kind-legend">{legend}</span><span id="locality-legend" hidden>bytes remote <i class="ramp"></i>local <i style="background:var(--other)"></i>no placed data</span>
<span><i style="background:var(--submit)"></i>submitting</span><span><i style="background:var(--sleep)"></i>asleep</span><span><i class="line" style="background:var(--transfer)"></i>transfer</span><span><i class="line" style="background:var(--deferred)"></i>deferred</span><span><i class="tick"></i>steal</span></p>
{selection}</section>
{ranks}
<div class="columns"><div>
<section><h2>Tasks, and the critical path</h2>{kinds}</section>
<section><h2>Traffic between zones</h2>{traffic}</section>
<section><h2>Each zone's idle time</h2>{zones}</section></div>
<section><h2>Where each worker's time went</h2>{workers}</section></div>
<script id="packed" type="application/json">{packed}</script>
<script>(() => {{ "use strict";
{script}}})();</script></body></html>
"#,
        head = head(title),
        title = text(title),
        badge = if trace.simulated { r#"<b class="badge">simulated</b>"# } else { "" },
        setting = text(&format!("scheduler {}, placement {}", trace.scheduler, trace.placement)),
        figures = tables::figures(analysis).into_iter().map(figure).collect::<String>(),
        shares = tables::shares(analysis),
        findings = findings.iter().map(|s| format!("<li>{}</li>", text(s))).collect::<String>(),
        controls = include_str!("timeline.html"),
        legend = tables::legend(&analysis.kinds),
        selection = include_str!("selection.html"),
        ranks = tables::ranks(analysis),
        kinds = tables::kinds(analysis),
        traffic = tables::zone_traffic(analysis),
        zones = tables::zones(analysis),
        workers = tables::workers(analysis),
        // No `<` may be left in a script, or a task's name could end the script.
        packed = columns::pack(analysis, length).to_string().replace('<', "\\u003c"),
        script = SCRIPT.concat(),
    )
}
