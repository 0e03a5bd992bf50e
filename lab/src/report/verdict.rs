//! Says in plain sentences what limited a run.

use neardag::trace::{Activity, CrossingKind, Trace};

use super::analysis::Analysis;
use super::device;
use super::figures::{duration, percent};
use super::limit::LimitedBy;
use super::ranks::RankLoad;
use crate::NOTABLE_SHARE;
use crate::run::lacks_expansions;

/// No schedule could much shorten a run of which the critical path, or the device's work, takes
/// this share.
const CRITICAL_SHARE: f64 = 0.8;
/// With this share of its bytes remote, a run is worth a word on locality.
const REMOTE_SHARE: f64 = 0.25;

/// The load is uneven if the busiest rank has this many times the mean.
const UNEVEN_LOAD: f64 = 1.15;
/// Up to so many ranks have their loads listed.
const LISTED_LOADS: usize = 8;

/// What took a notable share of the workers' time out of tasks, with the largest first.
fn notable_causes(analysis: &Analysis<'_>) -> Vec<LimitedBy> {
    // Workers that lost their time in waiting for the device have no other cause to blame.
    if device::busy_share(analysis.trace) >= CRITICAL_SHARE {
        return Vec::new();
    }
    let is_notable =
        |&limit: &LimitedBy| limit != LimitedBy::Tasks && analysis.share(limit) >= NOTABLE_SHARE;
    let mut causes: Vec<_> = LimitedBy::ALL.iter().copied().filter(is_notable).collect();
    causes.sort_by(|&a, &b| analysis.share(b).total_cmp(&analysis.share(a)));
    causes
}

pub(super) fn limited_by(analysis: &Analysis<'_>) -> LimitedBy {
    notable_causes(analysis).first().copied().unwrap_or(LimitedBy::Tasks)
}

pub(super) fn sentences(analysis: &Analysis<'_>) -> Vec<String> {
    let trace = analysis.trace;
    if lacks_expansions(trace) {
        let sentence = "This run has expanding tasks, and its trace does not say which tasks were inside them, \
                        so no cause is named. Record it again.";
        return vec![sentence.into()];
    }
    let causes = notable_causes(analysis);
    let busy = percent(analysis.share(LimitedBy::Tasks));
    let opening = match causes.len() {
        0 if device::busy_share(trace) >= CRITICAL_SHARE => {
            format!("The device limited this run. Workers were in tasks for {busy} of the time.")
        }
        0 if analysis.share(LimitedBy::Tasks) >= 1.0 - NOTABLE_SHARE => format!(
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
    for (place, cause) in causes.into_iter().enumerate() {
        let effect = if place == 0 { "limited the run" } else { "also cost time" };
        sentences.push(explain(analysis, cause, effect));
    }
    sentences.extend(loads(&analysis.loads));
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

fn explain(analysis: &Analysis<'_>, cause: LimitedBy, effect: &str) -> String {
    let work: f64 = analysis.kinds.iter().map(|kind| kind.time).sum();
    let tasks = analysis.trace.tasks.iter().filter(|task| !task.internal).count();
    let mean = duration(work / tasks.max(1) as f64);
    let (subject, detail) = match cause {
        LimitedBy::Submission => (
            "Submission",
            format!(
                "went to submitting, or to waiting for it. Tasks take {mean} on average; try larger \
                 ones, replay, or a larger window."
            ),
        ),
        LimitedBy::Scheduling => (
            "Getting tasks to workers",
            format!(
                "passed while tasks were ready. That is the cost of starting tasks, of waking \
                 workers, or of a policy that keeps tasks from them. A task took {mean} on average."
            ),
        ),
        LimitedBy::Dependencies => {
            ("Dependencies", format!("passed with no task ready. {}", advice_on_chain(analysis)))
        }
        LimitedBy::Ranks => (
            "Waiting for other ranks",
            format!(
                "passed while a rank waited for another's data, or for the others to catch up. {}",
                advice_on_ranks(analysis)
            ),
        ),
        LimitedBy::Program => ("The rest of the program", "passed between scopes.".into()),
        LimitedBy::Tasks => unreachable!("time in tasks is not lost"),
    };
    format!("{subject} {effect}: {} of the workers' time {detail}", percent(analysis.share(cause)))
}

fn advice_on_chain(analysis: &Analysis<'_>) -> String {
    let chain = percent(analysis.chain_share());
    if analysis.chain_share() >= CRITICAL_SHARE {
        format!(
            "The critical path is {chain} of the run, so more workers would not help; split or \
             speed up its tasks."
        )
    } else {
        format!(
            "The critical path is only {chain} of the run, so parts of the graph are too narrow, \
             or its tasks start late; try priorities, or smaller tasks."
        )
    }
}

/// The least and the most loaded rank.
fn extremes(loads: &[RankLoad]) -> [RankLoad; 2] {
    let by_load = |a: &&RankLoad, b: &&RankLoad| a.load.total_cmp(&b.load);
    [loads.iter().min_by(by_load), loads.iter().max_by(by_load)]
        .map(|load| *load.expect("a trace has a rank"))
}

fn advice_on_ranks(analysis: &Analysis<'_>) -> String {
    let loads = &analysis.loads;
    if loads.len() == 1 {
        return "The report on rank 0's trace has all the ranks, and can say why.".into();
    }
    let [least, most] = extremes(loads);
    let mean = loads.iter().map(|load| load.load).sum::<f64>() / loads.len() as f64;
    // Evening the load out would spare the others about this share of their time.
    let is_uneven = most.load >= UNEVEN_LOAD * mean
        && most.load - mean >= analysis.share(LimitedBy::Ranks) / 2.0;
    let in_transfers = analysis.chain.transfers_ns as f64 / analysis.length;
    if is_uneven {
        format!(
            "The cause is imbalance: rank {} has more work than the others, and rank {} least; move data or tasks between them.",
            most.rank, least.rank
        )
    } else if in_transfers >= NOTABLE_SHARE {
        format!(
            "Transfers on the critical path take {} of the run; try fewer or smaller ones, or give ranks other work meanwhile.",
            percent(in_transfers)
        )
    } else if analysis.chain_share() >= CRITICAL_SHARE {
        format!(
            "The critical path is {} of the run, so more ranks would not help.",
            percent(analysis.chain_share())
        )
    } else {
        "Neither the load nor the critical path explains that, so ranks are busy at different times, or data \
         queue for a link; try priorities, or another distribution."
            .into()
    }
}

fn loads(loads: &[RankLoad]) -> Vec<String> {
    let mut sentences = Vec::new();
    let of_rank = |load: &RankLoad| format!("{} on rank {}", percent(load.load), load.rank);
    match loads.len() {
        1 => {}
        ..=LISTED_LOADS => {
            sentences.push(format!(
                "The load was {}.",
                loads.iter().map(of_rank).collect::<Vec<_>>().join(", ")
            ));
        }
        _ => {
            let [least, most] = extremes(loads);
            sentences.push(format!("The load ran from {} to {}.", of_rank(&least), of_rank(&most)));
        }
    }
    let borrowed: f64 = loads.iter().map(|load| load.borrowed_seconds).sum();
    if borrowed > 0.0 {
        sentences.push(format!(
            "Tasks ran for {} on cores that other ranks had lent.",
            duration(borrowed * 1e9)
        ));
    }
    sentences
}

fn transfers(trace: &Trace) -> Option<String> {
    let is_whole_job = trace.merged_ranks() > 1 && trace.crossings().next().is_some();
    if is_whole_job {
        let receives = || trace.crossings().filter(|(_, own)| own.kind == CrossingKind::Receive);
        let bytes = receives().map(|(span, _)| match span.activity {
            Activity::Transfer(bytes) => bytes as f64,
            _ => 0.0,
        });
        let count = receives().count();
        let total = neardag_support::bytes_text(bytes.sum());
        return (count > 0).then(|| format!("There were {count} transfers, of {total} in all."));
    }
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
    let caveat = if trace.crossings().next().is_none() {
        " The trace does not say who waited for them, so the time that they cost has been put down to other causes, \
         and the critical path stays within one rank. Record it again."
    } else {
        " This is one rank's trace, so the critical path stays within that rank."
    };
    Some(format!(
        "There were {count} sends and receives, of {} in all.{caveat}",
        neardag_support::bytes_text(total)
    ))
}

fn locality(trace: &Trace, analysis: &Analysis<'_>) -> Option<String> {
    let remote = analysis
        .traffic_share(|task, data| task != data)
        .filter(|_| trace.zones > trace.merged_ranks())?;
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
