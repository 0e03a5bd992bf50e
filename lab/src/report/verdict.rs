//! Says in plain sentences what limited a run.

use neardag::trace::{Activity, Trace};

use super::analysis::Analysis;
use super::device;
use super::figures::{duration, percent};
use crate::NOTABLE_SHARE;
use crate::workload::has_expansions;

/// No schedule could much shorten a run of which the critical path, or the device's work, takes
/// this share.
const CRITICAL_SHARE: f64 = 0.8;
/// With this share of its bytes remote, a run is worth a word on locality.
const REMOTE_SHARE: f64 = 0.25;

/// Something that kept workers out of tasks.
struct IdleCause {
    /// The share of the workers' time that was lost.
    share: f64,
    sentence: String,
}

pub(super) fn sentences(trace: &Trace, analysis: &Analysis) -> Vec<String> {
    if has_expansions(trace) {
        let sentence = "This run has expanding tasks. The timeline shows the tasks inside them, but the \
                        figures and the critical path leave those out, so no cause is named.";
        return vec![sentence.into()];
    }
    let mut causes = causes(trace, analysis);
    causes.retain(|cause| cause.share >= NOTABLE_SHARE);
    // The largest share comes first. Positive numbers are ordered as their bits are.
    causes.sort_by_cached_key(|cause| !cause.share.to_bits());
    let busy = percent(analysis.busy_share());
    let on_device = device::busy_share(trace);
    if on_device >= CRITICAL_SHARE {
        // The workers lost their time in waiting for the device, so no other cause is to blame.
        causes.clear();
    }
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
    let mut sentences = vec![opening];
    sentences.extend(causes.into_iter().map(|cause| cause.sentence));
    sentences.extend(locality(trace, analysis));
    sentences.extend(transfers(trace));
    sentences.extend(device::sentences(trace));
    if trace.dropped > 0 {
        sentences.push(format!(
            "This is only the start of the run: {} later tasks did not fit the trace's budget \
             (NEARDAG_TRACE_BUDGET).",
            trace.dropped
        ));
    }
    sentences
}

/// Every cause, however little time it took.
fn causes(trace: &Trace, analysis: &Analysis) -> Vec<IdleCause> {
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
        let sentence = format!("{cause}: {} of the workers' time {detail}", percent(share));
        IdleCause { share, sentence }
    })
    .into()
}

fn transfers(trace: &Trace) -> Option<String> {
    let mut count = 0;
    let mut total = 0.0;
    for span in &trace.spans {
        if let Activity::Transfer(bytes) = span.activity {
            count += 1;
            total += bytes as f64;
        }
    }
    if count == 0 {
        return None;
    }
    Some(format!(
        "There were {count} sends and receives, of {} in all. Waiting for another rank counts \
         as dependencies, and the critical path stays within one rank.",
        neardag_support::bytes_text(total)
    ))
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
    let detail = if crowded {
        format!(" Zone {zone} held {} of all bytes; try another placement.", percent(most))
    } else {
        String::new()
    };
    Some(format!(
        "{} of the bytes were on another zone than their task, which slows tasks that are bound by \
         memory.{detail}",
        percent(remote)
    ))
}
