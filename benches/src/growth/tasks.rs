//! The cases of growth that run tasks in one process.

use neardag::device::Kernel;
use neardag::{Builder, Data, Grid, Scope, Submit, completion};

use super::case::{Case, expect};
use crate::Result;

pub(super) const CASES: [Case; 14] = [
    Case { name: "points in each of 10 launches", usual_size: 100_000, run: wide_launches },
    Case { name: "launches of 16 points", usual_size: 20_000, run: many_launches },
    Case { name: "launches between single tasks", usual_size: 5_000, run: launches_among_tasks },
    Case { name: "tasks in one expansion", usual_size: 200_000, run: long_expansion },
    Case { name: "data of one expanding task", usual_size: 20_000, run: wide_expansion },
    Case { name: "expansions that read a split whole", usual_size: 5_000, run: whole_readers },
    Case { name: "leaves of a tree of expansions", usual_size: 20_000, run: nested_expansions },
    Case { name: "futures awaited at once", usual_size: 20_000, run: pending_futures },
    Case { name: "blocking tasks", usual_size: 10_000, run: blocking_tasks },
    Case { name: "calls of an owned scope", usual_size: 20_000, run: owned_calls },
    Case { name: "owned scopes open at once", usual_size: 200, run: open_scopes },
    Case { name: "failed sections", usual_size: 10_000, run: failed_sections },
    Case { name: "blocks of a split matrix", usual_size: 50_000, run: matrix_blocks },
    Case { name: "tasks on two PoCL devices", usual_size: 2_000, run: device_tasks },
];

/// A stencil that adds one in each step. After each launch, a single task reads one cell if `is_probed`.
fn stencil(builder: Builder, width: usize, steps: usize, is_probed: bool) -> Result<()> {
    let mut rows = [vec![0; width], vec![0; width]];
    builder.build()?.scope(|s| {
        let cells = rows.each_mut().map(|row| s.split(s.lend(&mut row[..]), 1));
        let grids = cells.clone().map(Grid::new);
        for step in 0..steps {
            let from = &grids[step % 2];
            let to = &grids[1 - step % 2];
            let projections = (from.wrapped([-1]), from.wrapped([1]), to.write());
            s.task("").launch([width], projections, |_, (left, right, new)| {
                new[0] = usize::max(left[0], right[0]) + 1;
            });
            if is_probed {
                let cell = cells[1 - step % 2][step % width];
                s.submit(cell.read(), move |cell| assert_eq!(cell[0], step + 1));
            }
        }
    })?;
    expect(rows[steps % 2].iter().all(|&cell| cell == steps))
}

fn wide_launches(builder: Builder, width: usize) -> Result<()> {
    stencil(builder, width, 10, false)
}

fn many_launches(builder: Builder, steps: usize) -> Result<()> {
    stencil(builder, 16, steps, false)
}

fn launches_among_tasks(builder: Builder, steps: usize) -> Result<()> {
    stencil(builder, 64, steps, true)
}

fn long_expansion(builder: Builder, tasks: usize) -> Result<()> {
    let mut count = 0;
    builder.build()?.scope(|s| {
        s.task("").expand(s.lend(&mut count).write(), move |e, count| {
            (0..tasks).for_each(|_| e.submit(count.write(), |count: &mut usize| *count += 1));
        });
    })?;
    expect(count == tasks)
}

/// Has `fill` submit tasks that set each of so many cells to one.
fn filling(
    builder: Builder,
    cells: usize,
    fill: impl for<'s> FnOnce(&'s Scope<'s, '_>, Data<'s, [u64]>),
) -> Result<()> {
    let mut values = vec![0; cells];
    builder.build()?.scope(|s| fill(s, s.lend(&mut values[..])))?;
    expect(values.iter().all(|&value| value == 1))
}

fn wide_expansion(builder: Builder, data: usize) -> Result<()> {
    filling(builder, data, |s, values| {
        let writes = Vec::from_iter(s.split(values, 1).into_iter().map(Data::write));
        s.task("").expand(writes, |e, cells| {
            for cell in cells {
                e.submit(cell.write(), |cell: &mut [u64]| cell.fill(1));
            }
        });
    })
}

/// The whole has as many parts as there are expansions.
fn whole_readers(builder: Builder, parts: usize) -> Result<()> {
    filling(builder, parts, |s, values| {
        let ones = s.scratch::<u64>(parts);
        s.split(ones, 1).into_iter().for_each(|part| s.submit(part.write(), |part| part.fill(1)));
        for (index, cell) in s.split(values, 1).into_iter().enumerate() {
            s.task("").expand((ones.read(), cell.write()), move |e, (ones, cell)| {
                e.submit((ones.read(), cell.write()), move |(ones, cell): (&[u64], &mut [u64])| {
                    cell[0] = ones[index];
                });
            });
        }
    })
}

fn nested_expansions(builder: Builder, leaves: usize) -> Result<()> {
    fn fill<'s>(s: &'s Scope<'s, '_>, values: Data<'s, [u64]>) {
        match s.length(values) {
            1 => s.submit(values.write(), |cell| cell.fill(1)),
            length => s.task("").expand(values.write(), move |e, values| {
                e.split(values, length.div_ceil(2)).into_iter().for_each(|half| fill(e, half));
            }),
        }
    }
    filling(builder, leaves, fill)
}

fn pending_futures(builder: Builder, futures: usize) -> Result<()> {
    filling(builder.window(2 * futures), futures, |s, values| {
        let mut completers = Vec::new();
        for cell in s.split(values, 1) {
            let (completer, future) = completion();
            completers.push(completer);
            s.task("").deferred().submit_async(cell.write(), async move |cell| {
                future.await.map(|value| cell.fill(value))
            });
        }
        completers.into_iter().for_each(|completer| completer.complete(1));
    })
}

fn blocking_tasks(builder: Builder, tasks: usize) -> Result<()> {
    filling(builder, tasks, |s, values| {
        for cell in s.split(values, 1) {
            s.task("").blocking().submit(cell.write(), |cell| cell.fill(1));
        }
    })
}

fn owned_calls(builder: Builder, calls: usize) -> Result<()> {
    let scope = builder.build()?.owned_scope()?;
    let count = scope.own(0);
    for call in 1..=calls {
        let step = scope.own(1);
        scope.submit((step.read(), count.write()), |(step, count)| *count += step);
        scope.discard(step);
        expect(scope.inspect(count, |&count: &usize| count == call)?)?;
    }
    Ok(scope.end()?)
}

fn open_scopes(builder: Builder, count: usize) -> Result<()> {
    let rt = builder.build()?;
    let mut scopes = Vec::new();
    for _ in 0..count {
        let scope = rt.owned_scope()?;
        let value = scope.own(0);
        scopes.push((scope, value));
    }
    for _ in 0..100 {
        scopes.iter().for_each(|(scope, value)| scope.submit(value.write(), |value| *value += 1));
    }
    scopes.iter().try_for_each(|(scope, value)| expect(scope.inspect(*value, |&sum| sum == 100)?))
}

fn failed_sections(builder: Builder, sections: usize) -> Result<()> {
    filling(builder, sections, |s, values| {
        let cells = s.split(values, 1);
        let sections: Vec<_> = cells
            .iter()
            .map(|cell| s.section(0, || s.try_submit(cell.write(), |_| Err("refused"))))
            .collect();
        for (section, cell) in sections.into_iter().zip(cells) {
            if section.wait().is_err() {
                s.recover(cell);
                s.submit(cell.write(), |cell| cell.fill(1));
            }
        }
    })
}

fn matrix_blocks(builder: Builder, blocks: usize) -> Result<()> {
    filling(builder, 4 * blocks, |s, values| {
        let blocks = s.split_matrix(values, (200, blocks / 50), (2, 2));
        for col in 0..blocks.block_cols() {
            for row in 0..blocks.block_rows() {
                s.submit(blocks[(row, col)].write(), |block| {
                    (0..block.cols()).for_each(|col| block.col_mut(col).fill(1));
                });
            }
        }
    })
}

/// Each device has room for 64 of the parts.
fn device_tasks(builder: Builder, tasks: usize) -> Result<()> {
    const SOURCE: &str = "kernel void add(global ulong *x) { x[get_global_id(0)] += 1; }";
    const PART: usize = 512;
    let builder = builder.device("opencl:0,1").device_memory(64 * 8 * PART as u64);
    filling(builder, tasks * PART, |s, values| {
        for part in s.split(values, PART) {
            // SAFETY: this is the kernel's type, and the kernel stays within the slice.
            s.task("").device().submit(part.write(), |queue, part| unsafe {
                queue.launch(Kernel::new(SOURCE, "add"), &[part.len()], &[&part])
            });
        }
    })
}
