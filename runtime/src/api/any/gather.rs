//! Gives every rank of an open scope each rank's value.
#![forbid(unsafe_code)]

use super::data::{AnyData, Handle};
use super::scope::AnyScope;
use super::task::{AnyTask, FnOnceBody, Ranks};
use crate::graph::data;
use crate::graph::operator::Operator;
use crate::memory::payload::Payload;
use crate::support::error::Error;

struct Concatenate;

impl<T: Clone> Operator<Vec<T>> for Concatenate {
    fn identity() -> Vec<T> {
        Vec::new()
    }

    fn merge(into: &mut Vec<T>, from: &Vec<T>) {
        into.extend_from_slice(from);
    }
}

/// Every rank's values, in the order of the ranks, in which a reduction's owner merges their totals.
/// Every rank must call this.
#[track_caller]
pub(crate) fn all<T: Payload + Clone + Sync + 'static>(
    scope: AnyScope<'_, '_>,
    mut own: Vec<T>,
) -> Result<Vec<T>, Error> {
    let target = scope.temporary_on::<Vec<T>>(0, |graph, _| data::own_default::<Vec<T>>(graph), 0);
    let all = AnyData::<Vec<T>>::of(target);
    let own_rank = scope.own_rank();
    for rank in (0..scope.rank_count()).filter(|&rank| own_rank == 0 || own_rank == rank) {
        let values = if rank == own_rank { std::mem::take(&mut own) } else { Vec::new() };
        let task = AnyTask::<FnOnceBody>::new(
            scope.local.draft("gather"),
            scope.route,
            Ranks::ByDataOrEach,
        );
        task.on_rank(rank).submit(all.reduce(Concatenate), move |all| all.extend(values));
    }
    let values = scope.inspect_data(all, Vec::clone);
    scope.discard_target(target);
    values
}
