//! What `neardag simulate` prints.

use neardag_lab::scaling::{self, Scaling};
use neardag_lab::{Outcome, Parameters, Unit, Workload};
use neardag_support::{bytes_text, number_text, seconds_text};
use serde_json::{Value, json};

use crate::output::count;
use crate::stats;

/// Whether the outcomes are of several machines.
pub(super) fn are_a_curve(outcomes: &[Outcome]) -> bool {
    outcomes.iter().any(|own| (own.ranks, own.workers) != (outcomes[0].ranks, outcomes[0].workers))
}

pub(super) fn machine_text(outcome: &Outcome) -> String {
    let workers = count(outcome.workers, "worker");
    if outcome.ranks > 1 { format!("{} ranks of {workers}", outcome.ranks) } else { workers }
}

/// The lines on the graph and the machine. Those that differ along a curve are left out.
pub(super) fn heading(
    graph: &str,
    outcomes: &[Outcome],
    parameters: &Parameters,
    has_topology: bool,
) -> String {
    let outcome = &outcomes[0];
    let has_ranks = outcomes.iter().any(|own| own.ranks > 1);
    let cores = match (has_topology, has_ranks) {
        (true, _) => "",
        (false, true) => " on equal cores, with free communication within a rank",
        (false, false) => " on equal cores with free communication",
    };
    let network = if has_ranks {
        let latency = seconds_text(parameters.network_latency_ns / 1e9);
        format!(
            "network    a latency of {latency}, and {} GB/s each way\n",
            number_text(parameters.network_gb_s)
        )
    } else {
        String::new()
    };
    if are_a_curve(outcomes) {
        let growth = if outcome.weak_scaling { ", growing with the ranks" } else { "" };
        return format!("graph      {graph}{growth}\nmachine    simulated{cores}\n{network}");
    }
    let time = |time| time_text(time, outcome.unit);
    format!(
        "graph      {graph}: {}, {}\n\
         machine    simulated, {}{cores}\n\
         {network}\
         work       {}, with a critical path of {}\n\
         bound      {}\n",
        count(outcome.tasks, "task"),
        count(outcome.edges, "edge"),
        machine_text(outcome),
        time(outcome.work),
        time(outcome.critical_path),
        time(outcome.lower_bound),
    )
}

fn time_text(time: f64, unit: Unit) -> String {
    match unit {
        Unit::Seconds => seconds_text(time),
        _ => format!("{} {}", number_text(time), unit.name()),
    }
}

fn over_bound(outcome: &Outcome) -> f64 {
    if outcome.lower_bound > 0.0 { outcome.makespan / outcome.lower_bound } else { 1.0 }
}

fn steals(outcome: &Outcome) -> u64 {
    outcome.steals.iter().map(|(_, steals)| steals).sum()
}

pub(super) fn text(workload: &Workload, outcomes: &[Outcome]) -> String {
    let mut text = String::new();
    if let Some(run) = workload.recorded_run() {
        let time = time_text(run.seconds, Unit::Seconds);
        let label = if run.simulated { " (simulated)" } else { "" };
        text += &format!("recorded   {time}{label} on {}", count(run.workers, "worker"));
        if run.dropped > 0 {
            text += &format!("; {} later tasks are not in the trace", run.dropped);
        }
        text.push('\n');
    }
    if are_a_curve(outcomes) {
        return text + &curve_table(outcomes);
    }
    let [outcome] = outcomes else { return text + &table(outcomes) };
    text += &format!(
        "makespan   {} (simulated), {:.3}× the bound, with {} and {}\n\
         data       {:.1}% of bytes local, {}, {}\n",
        time_text(outcome.makespan, outcome.unit),
        over_bound(outcome),
        outcome.scheduler,
        outcome.placement,
        100.0 * outcome.local_share,
        count(steals(outcome) as usize, "steal"),
        count(outcome.migrations as usize, "migration"),
    );
    if outcome.ranks > 1 {
        let bytes = bytes_text(outcome.network_bytes as f64);
        text += &format!("traffic    {bytes} in {}\n", count(outcome.messages as usize, "message"));
    }
    let [core, l3, cold] =
        [outcome.core_cache_bytes, outcome.l3_bytes, outcome.cold_bytes].map(|bytes| bytes as f64);
    if core + l3 + cold > 0.0 {
        let [core, l3] = [core, l3].map(|bytes| 100.0 * bytes / (core + l3 + cold));
        text +=
            &format!("caches     {core:.1}% of bytes in the core's cache, {l3:.1}% in its L3\n");
    }
    if outcome.is_limited_by_submission() {
        text += &format!(
            "\nSubmission limited this run: {:.0}% of the workers' time went to it, or to waiting \
             for it.\nTry larger tasks, launches, expanding tasks, replay, or a larger window.",
            100.0 * outcome.submission_share
        );
    }
    text
}

fn table(outcomes: &[Outcome]) -> String {
    let mut sorted: Vec<_> = outcomes.iter().collect();
    sorted.sort_by(|a, b| a.makespan.total_cmp(&b.makespan));
    let row = |outcome: &&Outcome| {
        let note = match &outcome.scheduler[..] {
            "heft" => "  offline",
            _ if outcome.is_limited_by_submission() => "  limited by submission",
            _ => "",
        };
        format!(
            "{:9}  {:14}  {:>18}  {:6.3}×  {:5.1}%  {:8}{note}\n",
            outcome.scheduler,
            outcome.placement.to_string(),
            time_text(outcome.makespan, outcome.unit),
            over_bound(outcome),
            100.0 * outcome.local_share,
            steals(outcome),
        )
    };
    let rows: String = sorted.iter().map(row).collect();
    format!("\nscheduler  placement       simulated makespan    bound   local    steals\n{rows}")
}

fn curve_table(outcomes: &[Outcome]) -> String {
    let row = |(outcome, Scaling { speed_up, efficiency, .. }): (&Outcome, Scaling)| {
        format!(
            "{:9}  {:14}  {:5}  {:7}  {:>18}  {speed_up:7.2}×  {:9.1}%{}\n",
            outcome.scheduler,
            outcome.placement.to_string(),
            outcome.ranks,
            outcome.workers,
            time_text(outcome.makespan, outcome.unit),
            100.0 * efficiency,
            if outcome.is_limited_by_submission() { "  limited by submission" } else { "" },
        )
    };
    let rows: String = outcomes.iter().zip(scaling::of(outcomes)).map(row).collect();
    format!(
        "\nscheduler  placement       ranks  workers  simulated makespan  speed-up  efficiency\n{rows}"
    )
}

/// An object for each outcome.
pub(super) fn json(outcomes: &[Outcome]) -> Vec<Value> {
    outcomes
        .iter()
        .zip(scaling::of(outcomes))
        .map(|(outcome, scaling)| outcome_json(outcome, scaling))
        .collect()
}

fn outcome_json(outcome: &Outcome, scaling: Scaling) -> Value {
    json!({
        "simulated": true, "tasks": outcome.tasks, "edges": outcome.edges, "ranks": outcome.ranks,
        "messages": outcome.messages, "network_bytes": outcome.network_bytes,
        "speed_up": scaling.speed_up, "scaling_efficiency": scaling.efficiency,
        "workers": outcome.workers, "scheduler": outcome.scheduler,
        "placement": outcome.placement.to_string(), "unit": outcome.unit.name(),
        "work": outcome.work, "critical_path": outcome.critical_path,
        "lower_bound": outcome.lower_bound, "makespan": outcome.makespan,
        "local_share": outcome.local_share, "steals": stats::steals_json(&outcome.steals),
        "core_cache_bytes": outcome.core_cache_bytes, "l3_bytes": outcome.l3_bytes,
        "cold_bytes": outcome.cold_bytes, "efficiency": outcome.efficiency(),
        "migrations": outcome.migrations, "submission_share": outcome.submission_share,
        "submission_limited": outcome.is_limited_by_submission(),
    })
}
