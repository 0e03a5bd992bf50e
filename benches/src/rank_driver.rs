//! One rank's side of each benchmark of the network. Rank 0 prints the figures on one line.

use std::time::{Duration, Instant};

use neardag::Runtime;
use neardag::internal::PROTOCOLS;
use neardag::ranks::{Group, Tuning};
use neardag_comm::Launch;
use neardag_comm::survey::{Drill, ProbeNetworks};

use crate::table::Series;
use crate::{Result, rank_programs};

/// What one rank has measured. Only rank 0's figures count.
struct Measured {
    rank: usize,
    figures: Vec<f64>,
}

pub(crate) fn run(job: &[&str]) -> Result<()> {
    let on_tasks = |job: &dyn Fn(&Group<'_>, u64) -> Result<()>, count: u64| -> Result<_> {
        let rt = Runtime::new()?;
        let world = rt.world()?;
        // A short run first warms the connections up.
        job(&world, count / 16 * 2 + 2)?;
        let start = Instant::now();
        job(&world, count)?;
        let seconds_each = start.elapsed().as_secs_f64() / count as f64;
        Ok(Measured { rank: world.rank(), figures: vec![seconds_each] })
    };
    let Measured { rank, figures } = match job {
        ["hop", chains, hops] => {
            let chains = chains.parse()?;
            on_tasks(&|world, hops| hop(world, chains, hops), hops.parse()?)?
        }
        ["stream", bytes, count] => {
            let words = bytes.parse::<usize>()? / 8;
            on_tasks(&|world, count| stream(world, words, count), count.parse()?)?
        }
        ["all-reduce", form, count] => {
            let form = form.parse()?;
            on_tasks(&|world, count| rank_programs::all_reduce(world, form, count), count.parse()?)?
        }
        [job @ ("random" | "uneven"), form, steps, iterations] => {
            let form = form.parse()?;
            let mean = iterations.parse()?;
            let length = if *job == "random" {
                rank_programs::random_length
            } else {
                rank_programs::uneven_length
            };
            let stencil = |world: &Group<'_>, steps| {
                rank_programs::stencil(world, form, steps, |stamp| length(mean, stamp))
            };
            on_tasks(&stencil, steps.parse()?)?
        }
        ["stencil", form, points @ ..] => {
            let rt = Runtime::new()?;
            let world = rt.world()?;
            Measured {
                rank: world.rank(),
                figures: rank_programs::sweep(&world, form.parse()?, points)?,
            }
        }
        ["traced", program] => {
            let rt = Runtime::new()?;
            let world = rt.world()?;
            rank_programs::traced(&world, program)?;
            Measured { rank: world.rank(), figures: Vec::new() }
        }
        ["request"] => request()?,
        _ => return Err(format!("unknown job {job:?}").into()),
    };
    if rank == 0 {
        println!("{}", figures.iter().map(f64::to_string).collect::<Vec<_>>().join(" "));
    }
    Ok(())
}

/// In each chain, a word goes to and fro, and each task adds one.
fn hop(world: &Group<'_>, chains: u64, hops: u64) -> Result<()> {
    let last = world.scope(|s| {
        let x = s.slices::<u64>("x", |key| key as usize % 2, |_| 1);
        for (hop, chain) in (0..hops).flat_map(|hop| (0..chains).map(move |chain| (hop, chain))) {
            let [from, to] = [hop % 2, 1 - hop % 2].map(|side| x.get(2 * chain + side));
            s.submit((from.read(), to.write()), |(from, to)| to[0] = from[0] + 1);
        }
        s.inspect(x.get(hops % 2), |x| x[0])
    })??;
    if last != hops {
        return Err("a hop was lost".into());
    }
    Ok(())
}

/// Rank 0 makes new versions of some data, and rank 1 reads each. Like `ucx_perftest`, the tasks
/// leave most bytes alone; they stamp and check both ends.
fn stream(world: &Group<'_>, words: usize, count: u64) -> Result<()> {
    let sources = if words < 1 << 16 { 64 } else { 3 };
    let whole = world.scope(|s| {
        let x = s.slices::<u64>("x", |_| 0, move |_| words);
        let seen = s.values::<u64>("seen", |_| 1);
        for version in 0..count {
            let x = x.get(version % sources);
            let seen = seen.get(version % sources);
            s.submit(x.write(), move |x| {
                x[0] = version;
                x[words - 1] = version;
            });
            s.submit((x.read(), seen.write()), move |(x, seen)| {
                *seen += u64::from(x[0] == version && x[words - 1] == version);
            });
        }
        let total = seen.get(sources);
        for source in 0..sources {
            s.submit((seen.get(source).read(), total.write()), |(seen, total)| *total += seen);
        }
        s.inspect(total, |total| *total == count)
    })??;
    if !whole {
        return Err("a version was damaged".into());
    }
    Ok(())
}

/// The round trip of a request in six segments, by default and by each forced protocol; and then the
/// time per request at depth 64, with and without merging.
fn request() -> Result<Measured> {
    const TURNS: usize = 9;
    let mut unmerged = Tuning::default();
    unmerged.merge_bytes = Some(0);
    let tunings = [&[Tuning::default()][..], &PROTOCOLS.map(Tuning::forcing), &[unmerged]].concat();
    let mut launch = Launch::detect(Duration::from_secs(60))?;
    let rank = launch.rank();
    let gather = &mut |own: &[u8]| launch.gather(own);
    let mut probe = ProbeNetworks::join(rank, gather, Duration::from_secs(60), &tunings)?;
    // Each case is an index into the tunings, and the number of requests in flight.
    let cases = [(0, 1), (1, 1), (2, 1), (3, 1), (0, 64), (4, 64)];
    let mut turns = cases.map(|_| Vec::new());
    if rank == 0 {
        let segments = &[16, 100, 64, 64, 64, 64][..];
        let duration = Duration::from_millis(15);
        for _ in 0..TURNS {
            for (&(tuning, depth), turns) in cases.iter().zip(&mut turns) {
                let timing =
                    probe.drill(1, Drill { tuning, segments, reply_bytes: 32, depth, duration })?;
                turns.push(if depth == 1 {
                    timing.median.as_secs_f64()
                } else {
                    1.0 / timing.rate
                });
            }
        }
        probe.dismiss()?;
    } else {
        probe.serve()?;
    }
    probe.close(gather)?;
    let figures = match rank {
        0 => turns.map(|turns| Series::from_iter(turns).median()).into(),
        _ => Vec::new(),
    };
    Ok(Measured { rank: rank as usize, figures })
}
