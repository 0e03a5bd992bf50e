//! Situations that break task runtimes. A test's prefix is its case: `m` for the machine, `a` for
//! life inside an application, and `g` for graphs.

mod application;
mod failure;
mod graphs;
mod machine;
mod memory;
mod nesting;
mod numa;
mod policy;
mod tracing;
