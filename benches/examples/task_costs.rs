//! Submits empty tasks of one kind to one worker, so that their instructions can be counted.
//!
//! `make bench BENCH=instructions` builds this outside the workspace, with Cargo's default release
//! profile, as a user's program would be. The graph is a stencil: a task reads three cells of one row,
//! and writes one of the other.
//!
//! Given a topology, the runtime has a worker for each of its cores. The kind `search` counts
//! nothing, and prints for how many microseconds a worker searches before it sleeps.

use std::task::Poll;
use std::time::Duration;

use neardag::trace::Activity;
use neardag::{Data, Error, Grid, Handle, Runtime, Scope, Submit, Sum};

const WIDTH: usize = 16;

type Rows<H> = [[H; WIDTH]; 2];

/// The cells of one task: its left, middle and right inputs, and its output.
struct Cells<H>(H, H, H, H);

fn stencil<H: Copy>(rows: &Rows<H>, steps: usize, mut task: impl FnMut(Cells<H>)) {
    for step in 0..steps {
        let from = &rows[step % 2];
        let to = &rows[(step + 1) % 2];
        for i in 0..WIDTH {
            task(Cells(from[(i + WIDTH - 1) % WIDTH], from[i], from[(i + 1) % WIDTH], to[i]));
        }
    }
}

fn plain<'s, T: ?Sized + Send + Sync + 's>(
    s: &'s Scope<'s, '_>,
    rows: &Rows<Data<'s, T>>,
    steps: usize,
) {
    stencil(rows, steps, |Cells(a, b, c, out)| {
        s.submit((a.read(), b.read(), c.read(), out.write()), |_| {});
    });
}

/// A library's routine, which is not compiled into its caller.
#[inline(never)]
fn through_traits<'s, T: ?Sized + Send + Sync + 's>(
    s: impl Submit<'s>,
    rows: &Rows<impl Handle<'s, T>>,
    steps: usize,
) {
    stencil(rows, steps, |Cells(a, b, c, out)| {
        s.submit((a.read(), b.read(), c.read(), out.write()), |_| {});
    });
}

fn launched<'s>(s: &'s Scope<'s, '_>, rows: [Grid<'s, u64>; 2], steps: usize) {
    for step in 0..steps {
        launch_step(s, &rows[step % 2], &rows[(step + 1) % 2]);
    }
}

/// All that the submitter does for a launch is inside this function, which callgrind can count alone.
#[inline(never)]
fn launch_step<'s>(s: &'s Scope<'s, '_>, from: &Grid<'s, u64>, to: &Grid<'s, u64>) {
    let projections = (from.wrapped([-1]), from.read(), from.wrapped([1]), to.write());
    s.task("").launch(to.shape(), projections, |_, _| {});
}

/// The stencil, as launches of so many points.
fn launches_of(rt: &Runtime, width: usize, steps: usize) -> Result<(), Error> {
    let mut rows = [vec![0_u64; width], vec![0; width]];
    rt.scope(|s| {
        launched(s, rows.each_mut().map(|row| Grid::new(row.iter_mut().map(|x| s.lend(x)))), steps)
    })?;
    assert_eq!(rt.stats().tasks, (width * steps) as u64);
    Ok(())
}

fn local<'s>(s: &'s Scope<'s, '_>, cells: &'s mut Rows<u64>, kind: &str, steps: usize) {
    if kind == "parts" {
        let rows = cells.each_mut().map(|row| {
            let parts = s.split(s.lend(&mut row[..]), 1);
            std::array::from_fn(|i| parts[i])
        });
        return plain(s, &rows, steps);
    }
    let rows = &cells.each_mut().map(|row| row.each_mut().map(|cell| s.lend(cell)));
    match kind {
        "plain" => plain(s, rows, steps),
        "traits" => through_traits(s, rows, steps),
        "section" => s.section(0, || plain(s, rows, steps)).wait().expect("no task fails"),
        "read-twice" => stencil(rows, steps, |Cells(a, b, _, out)| {
            s.submit((a.read(), b.read(), b.read(), out.write()), |_| {});
        }),
        "priority" => stencil(rows, steps, |Cells(a, b, c, out)| {
            s.task("").priority(1).submit((a.read(), b.read(), c.read(), out.write()), |_| {});
        }),
        "commuting" => stencil(rows, steps, |Cells(a, b, c, out)| {
            s.submit((a.read(), b.read(), c.read(), out.commute()), |_| {});
        }),
        "commuting-together" => stencil(&[rows[0]; 2], steps, |Cells(a, b, c, _)| {
            s.submit((a.read(), b.read(), c.read(), rows[1][0].commute()), |_| {});
        }),
        "reducing" => {
            let sum = s.reduction(s.own(0_u64), || 0, |into, from| *into += from);
            stencil(rows, steps, |Cells(a, b, _, out)| {
                s.submit((a.read(), b.read(), sum.reduce(), out.write()), |_| {});
            });
        }
        "summing" => {
            let sum = s.own(0_u64);
            stencil(rows, steps, |Cells(a, b, _, out)| {
                s.submit((a.read(), b.read(), sum.reduce(Sum), out.write()), |_| {});
            });
        }
        "scratch" => stencil(rows, steps / 2, |Cells(_, input, _, out)| {
            let scratch = s.scratch::<u64>(8);
            s.submit((input.read(), scratch.write()), |_| {});
            s.submit((scratch.read(), out.write()), |_| {});
            s.discard(scratch);
        }),
        "polled" => stencil(rows, steps, |Cells(a, b, c, out)| {
            let access = (a.read(), b.read(), c.read(), out.write());
            s.task("").deferred().submit_polled(access, |_| Poll::Ready(()));
        }),
        "replayed" => {
            let two_steps = s.record(|r| {
                stencil(rows, 2, |Cells(a, b, c, out)| {
                    r.submit((a.read(), b.read(), c.read(), out.write()), |_, _| {});
                });
            });
            s.replay(&two_steps, steps as u64 / 2);
        }
        "launched" => launched(s, rows.map(Grid::new), steps),
        "expanded" => {
            let access = rows.map(|row| row.map(Data::write));
            // Each task expands into fifty steps, and itself counts as one more task.
            for _ in 0..steps / 50 {
                s.task("").expand(access, |e, rows| plain(e, &rows, 50));
            }
        }
        _ => panic!("there is no kind of task {kind:?}"),
    }
}

fn shared(rt: &Runtime, steps: usize) -> Result<(), Error> {
    let keys = [0, 1].map(|row| std::array::from_fn(|i| (row * WIDTH + i) as u64));
    rt.world()?.scope(|s| {
        let ranks = s.size() as u64;
        let x = s.slices::<u64>("x", move |key| (key % ranks) as usize, |_| 1);
        stencil(&keys, steps, |Cells(a, b, c, out)| {
            s.submit(
                (x.get(a).read(), x.get(b).read(), x.get(c).read(), x.get(out).write()),
                |_| {},
            );
        });
    })
}

fn shared_handles(rt: &Runtime, kind: &str, steps: usize) -> Result<(), Error> {
    rt.world()?.scope(|s| {
        let x = s.slices::<u64>("x", |_| 0, |_| 1);
        let rows = [0, 1].map(|row| std::array::from_fn(|i| x.get((row * WIDTH + i) as u64)));
        if kind == "shared-traits" {
            return through_traits(s, &rows, steps);
        }
        stencil(&rows, steps, |Cells(a, b, c, out)| {
            s.submit((a.read(), b.read(), c.read(), out.write()), |_| {});
        });
    })
}

fn owned(rt: &Runtime, steps: usize) -> Result<(), Error> {
    let scope = rt.owned_scope()?;
    through_traits(&scope, &[(); 2].map(|()| std::array::from_fn(|_| scope.own(0_u64))), steps);
    scope.end()
}

fn scopes_of_one_task(rt: &Runtime, scopes: usize) -> Result<(), Error> {
    let mut cells = [0_u64; 4];
    for _ in 0..scopes {
        rt.scope(|s| {
            let [a, b, c, out] = &mut cells;
            let access =
                (s.lend(a).read(), s.lend(b).read(), s.lend(c).read(), s.lend(out).write());
            s.submit(access, |_| {});
        })?;
    }
    Ok(())
}

/// The median time from the end of a lone task until its worker falls asleep.
fn search_time(rt: &Runtime, tasks: usize) -> Result<Duration, Box<dyn std::error::Error>> {
    rt.scope(|s| {
        for _ in 0..tasks {
            s.submit((), |()| {});
            std::thread::sleep(Duration::from_millis(2));
        }
    })?;
    let trace = rt.finish_trace()?.ok_or("there is no trace")?;
    let sleeps = || trace.spans.iter().filter(|span| span.activity == Activity::Sleep);
    let search_ns = |task: &neardag::trace::TaskRun| {
        let own = sleeps().filter(|sleep| sleep.worker == Some(task.worker));
        own.filter_map(|sleep| sleep.start_ns.checked_sub(task.end_ns)).min()
    };
    let mut searches: Vec<_> = trace.tasks.iter().filter_map(search_ns).collect();
    searches.sort_unstable();
    Ok(Duration::from_nanos(*searches.get(searches.len() / 2).ok_or("no worker has slept")?))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (kind, steps, builder) = match &arguments[..] {
        [kind, steps] => (kind, steps, Runtime::builder().workers(1)),
        [kind, steps, topology] => (kind, steps, Runtime::builder().topology(topology)),
        _ => return Err("usage: task_costs KIND STEPS [TOPOLOGY]".into()),
    };
    let steps: usize = steps.parse()?;
    if kind == "search" {
        let search = search_time(&builder.trace_in_memory().build()?, steps)?;
        println!("{}", search.as_secs_f64() * 1e6);
        return Ok(());
    }
    let rt = builder.build()?;
    if let Some(width) = kind.strip_prefix("launches-of-") {
        return Ok(launches_of(&rt, width.parse()?, steps)?);
    }
    let mut cells = [[0; WIDTH]; 2];
    match kind.as_str() {
        "shared" => shared(&rt, steps)?,
        kind @ ("shared-handles" | "shared-traits") => shared_handles(&rt, kind, steps)?,
        "owned" => owned(&rt, steps)?,
        "scope" => scopes_of_one_task(&rt, WIDTH * steps)?,
        kind => rt.scope(|s| local(s, &mut cells, kind, steps))?,
    }
    let expanding = if kind == "expanded" { steps / 50 } else { 0 };
    assert_eq!(rt.stats().tasks, (WIDTH * steps + expanding) as u64);
    Ok(())
}
