//! neardag's side of the programs that `peers/mpi.c` has in hand-written MPI, and those that the simulator is to predict.

use std::ops::Range;
use std::str::FromStr;

use neardag::ranks::Group;
use neardag::{AnyScope, Grid, Submit, Sum};
use neardag_lab::{Bench, Graph, Kernel, Pattern};
use neardag_linalg::{self as linalg, Backend, Kernels, Sample};

use crate::Result;
use crate::driver_common::SweepPoint;

pub(crate) const WIDTH: u64 = 16;

/// The width, the steps and the bytes of a buffer.
pub(crate) const TRACED_STENCIL: (u32, u32, usize) = (16, 300, 128 << 10);
/// The order and the tile.
pub(crate) const TRACED_CHOLESKY: (usize, usize) = (4096, 256);

/// How a program submits its steps.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    Submitted,
    Launched,
    Replayed,
}

impl FromStr for Form {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        match text {
            "submitted" => Ok(Self::Submitted),
            "launched" => Ok(Self::Launched),
            "replayed" => Ok(Self::Replayed),
            _ => Err(format!("unknown form {text:?}")),
        }
    }
}

impl Form {
    /// Has `submit` submit an even number of `steps`; or record two, which are then replayed.
    fn repeat<'s>(
        self,
        s: AnyScope<'_, 's>,
        steps: u64,
        submit: impl Fn(AnyScope<'_, 's>, Range<u64>),
    ) {
        if self == Self::Replayed {
            s.replay(&s.record(|recorder| submit(recorder, 0..2)), steps / 2);
        } else {
            submit(s, 0..steps);
        }
    }
}

/// The seconds and the kernel's nanoseconds of each run of `neardag bench`'s stencil.
pub(crate) fn sweep(world: &Group<'_>, form: Form, points: &[&str]) -> Result<Vec<f64>> {
    let bench = |steps| {
        let graph = Graph::new(Pattern::Stencil1d, WIDTH as u32, steps, 3)?;
        let bench = Bench::new(graph, Kernel::Compute).replay(form == Form::Replayed);
        bench.launch(form == Form::Launched)
    };
    // The first run only warms the connections up.
    bench(100)?.run_on(world)?;
    let mut figures = Vec::new();
    for text in points {
        let SweepPoint { steps, kernel_ns } = text.parse()?;
        let bench = bench(steps)?.task_ns(kernel_ns);
        figures.extend([bench.run_on(world)?.seconds, bench.kernel_ns()]);
    }
    Ok(figures)
}

/// From none to twice the `mean`, as in `peers/mpi.c`.
pub(crate) fn random_length(mean: u64, stamp: u64) -> u64 {
    const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
    let hash = stamp.wrapping_mul(GOLDEN);
    (((hash ^ (hash >> 32)).wrapping_mul(GOLDEN) >> 48) * mean) >> 15
}

/// The first half of the points have 90% of the work.
pub(crate) fn uneven_length(mean: u64, stamp: u64) -> u64 {
    if stamp % WIDTH < WIDTH / 2 { mean * 9 / 5 } else { mean / 5 }
}

/// A stencil whose tasks take `length` iterations of the kernel, by the stamps that they write.
pub(crate) fn stencil(
    world: &Group<'_>,
    form: Form,
    steps: u64,
    length: impl Fn(u64) -> u64 + Sync,
) -> Result<()> {
    let update = &|point: u64, inputs: [&[u64]; 3], output: &mut [u64]| {
        let step = inputs[1][0] / WIDTH;
        assert!(inputs.iter().all(|input| input[0] / WIDTH == step), "a wrong stamp");
        output[0] = (step + 1) * WIDTH + point;
        Kernel::Compute.run(length(output[0]), &[], output);
    };
    let ranks = world.size() as u64;
    let last = world.scope(|s| {
        let cells =
            s.slices::<u64>("cell", move |key| (key % WIDTH * ranks / WIDTH) as usize, |_| 2);
        let cell = |step: u64, point: u64| cells.get(step % 2 * WIDTH + point);
        let rows = [0, 1].map(|step| Grid::new((0..WIDTH).map(|point| cell(step, point))));
        form.repeat(s.any(), steps, |s, steps| {
            for step in steps {
                if form == Form::Launched {
                    let old = &rows[step as usize % 2];
                    let projections = (
                        [-1, 0, 1].map(|by| old.clamped([by])),
                        rows[1 - step as usize % 2].write(),
                    );
                    s.task("").launch(
                        [WIDTH as usize],
                        projections,
                        move |[point], (inputs, output)| update(point as u64, inputs, output),
                    );
                    continue;
                }
                for point in 0..WIDTH {
                    let from = [point.saturating_sub(1), point, (point + 1).min(WIDTH - 1)];
                    let access =
                        (from.map(|from| cell(step, from).read()), cell(step + 1, point).write());
                    s.submit(access, move |(inputs, output)| update(point, inputs, output));
                }
            }
        });
        s.inspect(cell(0, 0), |cell| cell[0])
    })??;
    if last != steps * WIDTH {
        return Err("a step was lost".into());
    }
    Ok(())
}

/// In each of an even `count` of steps, every rank adds one more than the last sum into the next.
pub(crate) fn all_reduce(world: &Group<'_>, form: Form, count: u64) -> Result<()> {
    let ranks = world.size();
    let last = world.scope(|s| {
        let sums = s.values::<u64>("sum", |_| 0);
        form.repeat(s.any(), count, |s, steps| {
            for step in steps {
                let [last, next] = [step % 2, 1 - step % 2].map(|key| sums.get(key));
                s.submit(next.write(), |next| *next = 0);
                for rank in 0..ranks {
                    let access = (last.read(), next.reduce(Sum));
                    s.task("")
                        .on_rank(rank)
                        .submit(access, |(last, next)| *next += last % 1000 + 1);
                }
                s.broadcast(next);
            }
        });
        s.inspect(sums.get(0), |sum| *sum)
    })??;
    if last != (0..count).fold(0, |sum, _| (sum % 1000 + 1) * ranks as u64) {
        return Err("a wrong sum".into());
    }
    Ok(())
}

/// Runs the `stencil` or else Cholesky twice, and leaves the second run in the trace.
pub(crate) fn traced(world: &Group<'_>, program: &str) -> Result<()> {
    let (width, steps, bytes) = TRACED_STENCIL;
    let stencil = Bench::new(Graph::new(Pattern::Stencil1d, width, steps, 3)?, Kernel::Compute)
        .bytes(bytes)
        .task_ns(1e5);
    let (order, tile) = TRACED_CHOLESKY;
    let begin = || world.all_gather(0_u8).map(|_| world.runtime().restart_trace());
    for _ in 0..2 {
        if program == "stencil" {
            begin()?;
            stencil.run_on(world)?;
        } else {
            let mut a = Sample::PositiveDefinite(1).matrix::<f64>(world, order, order, tile)?;
            let kernels = Kernels::new(Backend::Auto, tile)?;
            begin()?;
            world.scope(|s| linalg::cholesky(kernels, &a.lend(s)))??;
        }
    }
    world.runtime().finish_trace()?;
    Ok(())
}
