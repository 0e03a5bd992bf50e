//! What the benchmarks of two ranks share: contenders that take turns, and their rows.

use std::process::Command;

use crate::contender::alternate;
use crate::table::{Row, Series, Table};
use crate::{Options, Result};

pub(crate) type Measure<'a> = &'a dyn Fn() -> Result<f64>;

fn launcher(ranks: &str, bind: &str) -> Command {
    let mut command = Command::new("mpirun");
    let options =
        "--allow-run-as-root --mca oob_tcp_if_include lo --mca pml ob1 --mca btl self,vader";
    command
        .args(options.split(' '))
        .args(["-n", ranks, "--bind-to", bind])
        .env("UCX_NET_DEVICES", "lo");
    command
}

/// Starts two ranks of the program that is added to it, each bound to a `core` or to `none`.
pub(crate) fn mpirun(bind: &str) -> Command {
    launcher("2", bind)
}

/// Starts one rank of the program that is added to it, with two threads.
pub(crate) fn one_rank() -> Command {
    let mut command = launcher("1", "none");
    command.envs([("OMP_NUM_THREADS", "2"), ("OMP_PROC_BIND", "true"), ("NEARDAG_WORKERS", "2")]);
    command
}

/// Adds a row for each contender's seconds, of which neardag's come first.
pub(crate) fn rows(
    table: &mut Table,
    measure: &str,
    all: &[(&str, Series)],
    show: impl Fn(&Series) -> String,
) {
    for (index, (contender, seconds)) in all.iter().enumerate() {
        let lead = (index > 0).then(|| seconds.over(&all[0].1));
        table.add(Row { measure, contender, figure: show(seconds), lead, ..Row::default() });
    }
}

pub(crate) fn take_turns<'a>(
    options: &Options,
    all: &[(&'a str, Measure<'_>)],
) -> Result<Vec<(&'a str, Series)>> {
    let figures = alternate(options, all, |(_, measure)| measure())?;
    Ok(all.iter().zip(figures).map(|((name, _), own)| (*name, own.into_iter().collect())).collect())
}

pub(crate) fn microseconds(seconds: &Series) -> String {
    seconds.map(|seconds| seconds * 1e6).show(" µs")
}
