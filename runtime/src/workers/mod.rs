//! Workers: how each finds a task, runs it and idles; the caller's slot; and nested work.
//!
//! Nothing here knows how a graph was made.

pub(crate) mod blocking;
pub(crate) mod caller_slot;
pub(crate) mod core_sharing;
pub(crate) mod deferral;
mod execute;
mod fork;
mod helping;
mod idle_polling;
mod idle_spell;
pub(crate) mod join;
pub(crate) mod loan;
mod look_timer;
pub(crate) mod nested;
pub(crate) mod outside;
mod point;
pub(crate) mod policy_guard;
mod polling_turn;
pub(crate) mod prologue;
mod reservation;
mod search;
mod source_lists;
pub(crate) mod spare;
pub(crate) mod team;
pub(crate) mod thread;
pub(crate) mod worker;
