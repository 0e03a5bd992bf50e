//! The example's hash join, with permits for a task and for stages.

use std::time::Instant;

use neardag::Runtime;

use crate::driver_common::report;
use crate::table::{Row, Series, Table};
use crate::{Options, Result};

#[path = "../../examples/examples/hash_join.rs"]
#[allow(dead_code, reason = "the example is a program of its own too")]
mod hash_join;

const BATCHES: usize = 256;

pub(crate) fn measure(options: &Options, table: &mut Table) -> Result<()> {
    let ways = [("per task", None), ("a stage per batch", Some(1)), ("one stage", Some(BATCHES))];
    for (measure, room) in [
        ("hash join, a quarter fits", hash_join::bytes(BATCHES) / 4),
        ("hash join, 4 batches fit", hash_join::bytes(4)),
    ] {
        let rt = Runtime::builder()
            .workers(options.workers)
            .device("opencl")
            .device_memory(room)
            .build()?;
        let answer = hash_join::join(&rt, BATCHES, None)?;
        let mut millis = vec![Vec::new(); ways.len()];
        let mut spills = vec![Vec::new(); ways.len()];
        for _ in 0..options.rounds {
            for (way, &(_, per_stage)) in ways.iter().enumerate() {
                let before = rt.stats();
                let start = Instant::now();
                if hash_join::join(&rt, BATCHES, per_stage)? != answer {
                    return Err("the join's answer changed".into());
                }
                millis[way].push(start.elapsed().as_secs_f64() * 1e3);
                spills[way]
                    .push(rt.stats().since(&before).device.ok_or("no device")?.spills as f64);
            }
        }
        let millis: Vec<Series> = millis.into_iter().map(Series::from_iter).collect();
        let spills: Vec<Series> = spills.into_iter().map(Series::from_iter).collect();
        for (way, (contender, _)) in ways.into_iter().enumerate() {
            table.add(Row {
                measure,
                contender,
                figure: format!("{}; {:.0} spills", millis[way].show(" ms"), spills[way].median()),
                lead: (way > 0).then(|| millis[way].over(&millis[0])),
                least_share: None,
            });
        }
    }
    Ok(())
}

/// Joins on a device that holds a quarter of the data, and compares the answer with a plain loop's.
/// In place of a kernel's time, it reports the spills.
pub(crate) fn check(workers: usize, batches: usize) -> Result<()> {
    let room = hash_join::bytes(batches) / 4;
    let rt = Runtime::builder().workers(workers).device("opencl").device_memory(room).build()?;
    let start = Instant::now();
    let answer = hash_join::join(&rt, batches, None)?;
    let seconds = start.elapsed().as_secs_f64();
    if answer != hash_join::plain(batches) {
        return Err("a wrong join".into());
    }
    report(seconds, rt.stats().device.ok_or("no device")?.spills as f64, &[]);
    Ok(())
}
