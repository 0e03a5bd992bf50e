//! Sets two runs side by side: their figures in one table, and then each one's own page, on one scale of time.

use super::analysis::{Analysis, Kind};
use super::figures::{duration, percent, text};
use super::limit::LimitedBy;
use super::{page, tables, verdict};

const LISTED_KINDS: usize = 12;

/// The mean time that a worker spent on something.
fn mean_time(run: &Analysis<'_>, limit: LimitedBy) -> f64 {
    run.share(limit) * run.length
}

pub(super) fn difference(first: &Analysis<'_>, second: &Analysis<'_>) -> String {
    let growth = |limit| mean_time(second, limit) - mean_time(first, limit);
    let most =
        LimitedBy::ALL.iter().copied().max_by(|&a, &b| growth(a).abs().total_cmp(&growth(b).abs()));
    let most = most.expect("there are limits");
    format!(
        "The second run took {:.2}× as long as the first. The largest change for a worker is in “{}”, from {} to {}.",
        second.length / first.length,
        tables::limit_style(most).0,
        duration(mean_time(first, most)),
        duration(mean_time(second, most)),
    )
}

/// `name` must be HTML already.
fn row(name: &str, [first, second]: [String; 2]) -> String {
    format!("<tr><th>{name}<td>{first}<td>{second}</tr>")
}

fn rows(runs: [&Analysis<'_>; 2]) -> String {
    let mut rows = row("limited by", runs.map(|run| verdict::limited_by(run).name().into()));
    let [first, second] = runs.map(tables::figures);
    for ((name, first), (_, second)) in first.into_iter().zip(second) {
        rows += &row(name, [first, second]);
    }
    for &limit in &LimitedBy::ALL[1..] {
        rows += &row(tables::limit_style(limit).0, runs.map(|run| percent(run.share(limit))));
    }
    let mut names: Vec<_> = Vec::new();
    for kind in runs.iter().flat_map(|run| run.kinds.iter().take(LISTED_KINDS / 2)) {
        if !names.contains(&&kind.name) {
            names.push(&kind.name);
        }
    }
    for name in names {
        let figure =
            |kind: &Kind| format!("{} × {}", kind.tasks, duration(kind.time / kind.tasks as f64));
        let of_run = |run: &Analysis<'_>| {
            run.kinds.iter().find(|kind| kind.name == *name).map_or("–".into(), figure)
        };
        rows += &row(&format!("<bdi>{}</bdi>", text(name)), runs.map(of_run));
    }
    rows
}

pub(super) fn whole(runs: [(&str, &Analysis<'_>); 2]) -> String {
    let [(first_title, first), (second_title, second)] = runs;
    let length = first.length.max(second.length);
    let frame = |(title, run)| {
        format!(
            r#"<iframe title="{}" srcdoc="{}"></iframe>"#,
            text(title),
            text(&page::whole(run, title, length))
        )
    };
    let heading = |(title, run): (&str, &Analysis<'_>)| {
        let label = if run.trace.simulated { " (simulated)" } else { "" };
        format!("<th><bdi>{}</bdi>{label}", text(title))
    };
    let title = format!("{first_title} and {second_title}");
    format!(
        r#"{}
<header><h1>{}</h1></header>
<p id="difference">{}</p>
<div class="wide"><table id="pair"><tr><th>{}</tr>{}</table></div>
<div class="pair">{}</div></body></html>
"#,
        page::head(&title),
        text(&title),
        difference(first, second),
        runs.map(heading).concat(),
        rows([first, second]),
        runs.map(frame).concat(),
    )
}
