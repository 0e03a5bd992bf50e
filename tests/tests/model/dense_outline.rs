//! Compares a built-in factorisation of the simulator with the trace of the real routine.

use neardag::trace::{CrossingKind, Trace, Usage};
use neardag_lab::{Parameters, Simulator, Workload};
use neardag_linalg::{
    self as linalg, Backend, Home, Kernels, Pivoting, Pivots, Reflectors, Sample,
};

/// Each has a routine and a tile. The solver packs the larger tiles.
pub(crate) const CASES: [(&str, usize); 6] =
    [("cholesky", 16), ("cholesky", 48), ("lu", 16), ("lu", 48), ("qr", 16), ("qr", 48)];

/// The last tile is a short one, and a column has more tiles than QR reduces at once.
fn order_for(tile: usize) -> usize {
    19 * tile - 5
}

/// Runs one of the built-in graphs' routines, with the runtime's trace restarted just before.
pub(crate) fn run_real((routine, tile): (&str, usize), rt: &neardag::Runtime) {
    let order = order_for(tile);
    let world = rt.world().unwrap();
    let home = if world.size() > 1 { Home::from(&world) } else { Home::from(rt) };
    let mut a = Sample::PositiveDefinite(1).matrix::<f64>(home, order, order, tile).unwrap();
    let mut pivots = Pivots::of(&a);
    let mut reflectors = Reflectors::of(home, &a).unwrap();
    let kernels = Kernels::new(Backend::Auto, tile).unwrap();
    rt.restart_trace();
    let lent = (&mut a, &mut pivots, &mut reflectors);
    let ran = if world.size() > 1 {
        world.scope(|s| submit(routine, kernels, s.into(), lent))
    } else {
        rt.scope(|s| submit(routine, kernels, s.into(), lent))
    };
    ran.unwrap();
}

fn submit<'s>(
    routine: &str,
    kernels: Kernels<f64>,
    s: linalg::Site<'s>,
    (a, pivots, reflectors): (
        &'s mut linalg::TiledMatrix<f64>,
        &'s mut Pivots,
        &'s mut Reflectors<f64>,
    ),
) {
    let submitted = match routine {
        "cholesky" => linalg::cholesky(kernels, &a.lend(s)),
        "lu" => linalg::lu(kernels, Pivoting::Partial, &a.lend(s), &pivots.lend(s)),
        _ => linalg::qr(kernels, &a.lend(s), &reflectors.lend(s)),
    };
    submitted.unwrap();
}

/// For each of the program's tasks in order: its rank, name and priority, and how many data it reads and writes. And for
/// each transfer, its ranks.
fn outline(trace: &Trace) -> (Vec<String>, Vec<(usize, usize)>) {
    let tasks = trace.tasks.iter().filter(|task| !task.internal).map(|task| {
        let count = |usage| task.data.iter().filter(|touch| touch.usage == usage).count();
        let rank = trace.workers[task.worker as usize].rank;
        format!(
            "{rank} {} {} {} {}",
            trace.name(task),
            task.priority,
            count(Usage::Read),
            count(Usage::Write)
        )
    });
    let receives = trace.crossings().filter(|(_, crossing)| crossing.kind == CrossingKind::Receive);
    let mut routes: Vec<_> = receives.map(|(span, crossing)| (crossing.peer, span.rank)).collect();
    routes.sort_unstable();
    (tasks.collect(), routes)
}

pub(crate) fn assert_built_in_is((routine, tile): (&str, usize), real: &Trace, workers: usize) {
    let graph = format!("{routine}:{}/{tile}", order_for(tile));
    let workload = Workload::built_in(&graph, &Parameters::default()).unwrap();
    let simulator = Simulator::with_cores(workers).ranks(real.merged_ranks()).tracing(true);
    let [(real_tasks, real_routes), (tasks, routes)] =
        [real, &simulator.run(&workload).unwrap().trace.unwrap()].map(outline);
    let difference = real_tasks.iter().zip(&tasks).enumerate().find(|(_, (real, own))| real != own);
    assert_eq!((difference, real_tasks.len()), (None, tasks.len()), "{graph}");
    assert_eq!(real_routes, routes, "{graph}");
}
