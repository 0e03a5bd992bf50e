//! The timeline's rows, in groups: one for each zone's workers, and then the rows of what took no worker's time.

use serde::Serialize;

use super::analysis::Analysis;
use super::figures::zone_name;

/// The rows after the workers', in order.
#[derive(Clone, Copy)]
pub(super) enum ExtraRow {
    OtherThreads,
    DeviceWaits,
    DevicePermits,
}

const EXTRA_ROW_NAMES: [&str; 3] = ["other threads", "device: waits", "device: permits"];

impl ExtraRow {
    pub(super) fn number(self, analysis: &Analysis<'_>) -> u32 {
        analysis.trace.workers.len() as u32 + self as u32
    }
}

/// What the script calls a `Group`.
#[derive(Serialize)]
pub(super) struct Group {
    pub(super) name: String,
    pub(super) rows: usize,
    /// For workers with cores of their own, the share of their time out of tasks.
    pub(super) idle: Option<f64>,
}

/// The groups of the workers' rows.
pub(super) fn of_workers(analysis: &Analysis<'_>) -> Vec<Group> {
    let trace = analysis.trace;
    let ranks = trace.merged_ranks();
    let mut spent = &analysis.spent[..];
    let group = |sites: &[neardag::trace::WorkerSite]| {
        let site = sites[0];
        let own = spent.split_off(..sites.len()).expect("each worker has its time");
        let in_tasks: f64 = own.iter().map(|spent| spent.in_tasks).sum();
        let rank = if ranks > 1 { format!("rank {}, ", site.rank) } else { String::new() };
        let zone = zone_name(trace, ranks, site.zone);
        let name = if site.device {
            format!("{rank}device")
        } else if site.borrowed {
            format!("{rank}borrowed cores")
        } else if ranks == 1 {
            format!("socket {}, {zone}", site.socket)
        } else if zone.starts_with(&rank) {
            zone
        } else {
            rank + &zone
        };
        let idle = (1.0 - in_tasks / (analysis.length * sites.len() as f64)).max(0.0);
        Group { name, rows: sites.len(), idle: (!site.device && !site.borrowed).then_some(idle) }
    };
    trace.workers.chunk_by(|a, b| a == b).map(group).collect()
}

/// The groups of so many `rows`, which must be at least the workers'.
pub(super) fn groups(analysis: &Analysis<'_>, rows: usize) -> Vec<Group> {
    let extra = EXTRA_ROW_NAMES.iter().take(rows - analysis.trace.workers.len());
    let mut groups = of_workers(analysis);
    groups.extend(extra.map(|&name| Group { name: name.into(), rows: 1, idle: None }));
    groups
}
