//! Says in plain sentences what limited a run.

use neardag::trace::{Activity, Trace};

use super::analysis::Analysis;
use crate::{NOTABLE_SHARE, seconds_text};

/// A run whose critical path, or whose device's work, is this much of it could hardly be shortened by any schedule.
const CRITICAL_SHARE: f64 = 0.8;
/// With this share of its bytes remote, a run is worth a word on locality.
const REMOTE_SHARE: f64 = 0.25;

pub(super) fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

pub(super) fn duration(ns: f64) -> String {
    seconds_text(ns / 1e9)
}

pub(super) fn sentences(trace: &Trace, analysis: &Analysis) -> Vec<String> {
    let mut causes = causes(trace, analysis);
    causes.retain(|cause| cause.0 >= NOTABLE_SHARE);
    // Positive numbers are ordered as their bits are.
    causes.sort_by_cached_key(|cause| !cause.0.to_bits());
    let busy = percent(analysis.busy_share());
    let on_device = super::device::busy_share(trace);
    causes.retain(|_| on_device < CRITICAL_SHARE);
    let opening = match causes.len() {
        0 if on_device >= CRITICAL_SHARE => {
            format!("The device limited this run. Workers were in tasks for {busy} of the time.")
        }
        0 if analysis.busy_share() >= 1.0 - NOTABLE_SHARE => format!(
            "The tasks themselves limited this run: workers were in them for {busy} of the time, \
             most of all in “{}”.",
            analysis.kinds[0].name
        ),
        0 => format!(
            "Workers were in tasks for {busy} of the time, and no one cause took a tenth of it."
        ),
        _ => format!("Workers were in tasks for {busy} of the time."),
    };
    let cut = (trace.dropped > 0).then(|| {
        format!(
            "This is only the start of the run: {} later tasks did not fit the trace's budget \
             (NEARDAG_TRACE_BUDGET).",
            trace.dropped
        )
    });
    let causes = causes.into_iter().map(|(_, sentence)| sentence);
    [opening]
        .into_iter()
        .chain(causes)
        .chain(locality(trace, analysis))
        .chain(transfers(trace))
        .chain(super::device::sentences(trace))
        .chain(cut)
        .collect()
}

/// Each cause's share of the workers' time, and its sentence.
fn causes(trace: &Trace, analysis: &Analysis) -> Vec<(f64, String)> {
    let Analysis { losses, chain_length, length, .. } = analysis;
    let mean = duration(
        analysis.kinds.iter().map(|kind| kind.time).sum::<f64>() / trace.tasks.len() as f64,
    );
    let chain = percent(chain_length / length);
    let dependencies = if chain_length / length >= CRITICAL_SHARE {
        format!(
            "The critical path is {chain} of the run, so more workers would not help; split or \
             speed up its tasks."
        )
    } else {
        format!(
            "The critical path is only {chain} of the run, so parts of the graph are too narrow, \
             or its tasks start late; try priorities, or smaller tasks."
        )
    };
    [
        (losses.submission, "Submission limited the run", format!(
            "went to submitting, or to waiting for it. Tasks take {mean} on average; try larger \
             ones, replay, or a larger window."
        )),
        (losses.scheduling, "Getting tasks to workers limited the run", format!(
            "passed while tasks were ready. That is the cost of starting tasks of {mean} on \
             average, of waking workers, or of a policy that keeps tasks from them."
        )),
        (losses.dependencies, "Dependencies limited the run", format!("passed with no task ready. {dependencies}")),
        (losses.outside, "The rest of the program limited the run", "passed between scopes.".into()),
    ]
    .map(|(time, cause, detail)| {
        let share = analysis.share(time);
        (share, format!("{cause}: {} of the workers' time {detail}", percent(share)))
    })
    .into()
}

fn transfers(trace: &Trace) -> Option<String> {
    let sizes = trace.spans.iter().filter_map(|span| match span.activity {
        Activity::Transfer(bytes) => Some(bytes as f64),
        _ => None,
    });
    let (count, bytes) = sizes.fold((0, 0.0), |(count, sum), bytes| (count + 1, sum + bytes));
    (count > 0).then(|| {
        format!(
            "There were {count} sends and receives, of {} in all. Waiting for another rank counts \
             as dependencies, and the critical path stays within one rank.",
            crate::bytes_text(bytes)
        )
    })
}

fn locality(trace: &Trace, analysis: &Analysis) -> Option<String> {
    let remote = analysis.traffic_share(|task, data| task != data).filter(|_| trace.zones > 1)?;
    if remote < REMOTE_SHARE {
        return Some(format!(
            "{} of the bytes were on the zone where their task ran.",
            percent(1.0 - remote)
        ));
    }
    let in_use = trace.zones_in_use();
    let on = |zone: usize| (analysis.traffic_share(|_, data| data == zone).unwrap_or(0.0), zone);
    let (most, zone) = in_use.iter().map(|zone| on(zone.0)).max_by(|a, b| a.0.total_cmp(&b.0))?;
    let crowded = most * in_use.len() as f64 > 1.5 && most > 0.5;
    let detail = crowded.then(|| {
        format!(" Zone {zone} held {} of all bytes; try another placement.", percent(most))
    });
    Some(format!(
        "{} of the bytes were on another zone than their task, which slows tasks that are bound by \
         memory.{}",
        percent(remote),
        detail.unwrap_or_default()
    ))
}
