//! A model of the turn at the pollers. `workers::polling_turn` has the argument.

use crate::harness::{join_all, model, share, spawn};
use crate::support::sync::AtomicUsize;
use crate::support::sync::Ordering::{Relaxed, SeqCst};
use crate::workers::polling_turn::PollingTurn;

#[test]
fn of_searchers_that_keep_the_turn_exactly_one_gets_it() {
    model(3, || {
        let shared = share((PollingTurn::new(), AtomicUsize::new(0)));
        let keep = |(turn, holders): &(PollingTurn, AtomicUsize)| {
            if let Some(turn) = turn.try_take() {
                holders.fetch_add(1, SeqCst);
                std::mem::forget(turn);
            }
        };
        join_all([spawn(&shared, keep), spawn(&shared, keep)]);
        assert_eq!(shared.1.load(Relaxed), 1);
    });
}

#[test]
fn the_turn_is_free_once_every_searcher_has_left() {
    model(3, || {
        let turn = share(PollingTurn::new());
        let search = |turn: &PollingTurn| drop(turn.try_take());
        join_all([spawn(&turn, search), spawn(&turn, search)]);
        assert!(turn.try_take().is_some());
    });
}
