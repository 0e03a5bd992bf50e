//! Brings what each rank has to report together on rank 0, along the runtime's tree.

use neardag::{AnyData, AnyScope, Data, Handle, Operator, Submit};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Reports travel as JSON, in the order of their ranks.
pub(crate) type Reports = Vec<String>;

pub(crate) fn encode(report: &impl Serialize) -> String {
    serde_json::to_string(report).expect("a report has only numbers and text")
}

pub(crate) fn decode<T: DeserializeOwned>(report: &str) -> T {
    serde_json::from_str(report).expect("all ranks run one version")
}

/// Keeps every report.
#[derive(Clone, Copy)]
pub(crate) struct All;

impl Operator<Reports> for All {
    fn identity() -> Reports {
        Reports::new()
    }

    fn merge(into: &mut Reports, from: &Reports) {
        into.extend_from_slice(from);
    }
}

/// Keeps the first report.
#[derive(Clone, Copy)]
pub(crate) struct First;

impl Operator<Reports> for First {
    fn identity() -> Reports {
        Reports::new()
    }

    fn merge(into: &mut Reports, from: &Reports) {
        if into.is_empty() {
            into.extend(from.first().cloned());
        }
    }
}

/// A new datum of rank 0's, with every rank's `own` reports. Every rank must call this, and `own` is discarded.
#[track_caller]
pub(crate) fn on_first_rank<'s>(
    s: AnyScope<'_, 's>,
    own: Data<'s, Reports>,
    operator: impl Operator<Reports> + Copy + 'static,
) -> AnyData<'s, Reports> {
    let all = s.own_default_on::<Reports>(0);
    for rank in (0..s.size()).filter(|&rank| s.rank() == 0 || s.rank() == rank) {
        let task = s.task("checkpoint: report").on_rank(rank);
        task.submit((own.read(), all.reduce(operator)), |(own, all)| all.extend_from_slice(own));
    }
    s.discard(own);
    all
}

/// Waits for every rank's `own` reports, and gives all ranks the first.
#[track_caller]
pub(crate) fn first<'s, T: DeserializeOwned>(
    s: AnyScope<'_, 's>,
    own: Data<'s, Reports>,
) -> Result<Option<T>, neardag::Error> {
    let all = on_first_rank(s, own, First);
    let first = s.inspect(all, |all| all.first().map(|report| decode(report)));
    s.discard(all);
    first
}
