//! Expanding tasks: submitters that run on workers.
//!
//! An *expansion* is a scope of its own, whose submitter is the expanding task's body. It shares the
//! failures and the budget of its *root*, the scope that the program opened. Each datum that the task
//! names has an *alias* there, and a *door* of four small tasks keeps the two in step:
//!
//! ```text
//! outside   earlier tasks ──► entry ─ ─ ─ ─ ─ ─ ─ ─ ─ ─ ─ ─ ─ ─ ─ ─ ─► exit ──► later tasks
//!                               │                                       ▲
//! inside                        └─► arrival ──► tasks ──► departure ────┘
//! ```
//!
//! The two upright edges are `Hold`s, so each history keeps one submitter. A last task outside, the *end*,
//! is held until every task inside has been returned. `outside` submits the outer tasks, `inside` runs
//! the body and submits the inner ones, and `admission` bounds how far expansions run ahead.

pub(super) mod admission;
pub(crate) mod door;
pub(crate) mod handles;
mod inside;
pub(crate) mod outside;
