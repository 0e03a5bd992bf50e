//! Dense linear algebra, on one rank and on grids of real processes.

mod limited;
mod plain;
mod properties;
mod scaled;

use neardag::{Runtime, Submit};
use neardag_linalg::{
    self as linalg, Backend, Complex, Grid, Kernels, Pivoting, Pivots, Sample, TiledMatrix,
};
use neardag_tests::job::Job;

fn on_ranks(ranks: usize, body: impl FnOnce(&neardag::ranks::Group<'_>)) {
    Job { ranks, victim: None, over_tcp: false }.run(|_| {
        body(&Runtime::builder().workers(1).build().unwrap().world().unwrap());
    });
}

#[test]
fn every_routine_meets_lapacks_bounds_on_one_rank() {
    let rt = Runtime::builder().workers(2).build().unwrap();
    properties::check_all(&rt.world().unwrap(), Grid::of(1), 0..72);
}

#[test]
fn every_routine_meets_lapacks_bounds_on_any_grid() {
    on_ranks(6, |world| {
        for ((rows, cols), first) in
            [(1, 2), (2, 1), (3, 1), (2, 2), (2, 3)].into_iter().zip((100..).step_by(11))
        {
            let ranks: Vec<_> = (0..rows * cols).collect();
            let group = world.subset("grid", &ranks).unwrap();
            if let Some(group) = &group {
                properties::check_all(group, Grid::new(rows, cols), first..first + 11);
            }
        }
    });
}

#[test]
fn lu_sends_the_pivot_rows_and_no_others() {
    on_ranks(2, |world| {
        let home = (world, Grid::new(2, 1));
        let tile = 8;
        let order = 256;
        let kernels = Kernels::<f64>::new(Backend::Faer, tile).unwrap();
        let bytes = |sample: Sample| {
            let mut a: TiledMatrix<f64> = sample.matrix(home, order, order, tile).unwrap();
            let mut pivots = Pivots::of(&a);
            let before = world.runtime().stats();
            world
                .scope(|s| linalg::lu(kernels, Pivoting::Partial, &a.lend(s), &pivots.lend(s)))
                .unwrap()
                .unwrap();
            let own = world.runtime().stats().since(&before).peers[0].sent().bytes;
            let remote = pivots
                .swaps()
                .iter()
                .enumerate()
                .filter(|&(row, other)| (row / tile + other / tile) % 2 == 1);
            (world.all_gather(own).unwrap().iter().sum::<u64>(), remote.count() as u64)
        };
        let (unswapped, none) = bytes(Sample::PositiveDefinite(1));
        let (swapped, rows) = bytes(Sample::General(1));
        // Each such row goes there and back, with its number for each tile.
        let most = 2 * rows * (8 * order + 8 * order / tile) as u64;
        assert!(
            none == 0 && (most / 2..=most).contains(&(swapped - unswapped)),
            "{swapped} - {unswapped}, {most}"
        );
    });
}

/// Calls a function of `scaled` for each scalar type.
macro_rules! for_each_type {
    ($check:ident $arguments:tt) => {
        scaled::$check::<f64> $arguments;
        scaled::$check::<f32> $arguments;
        scaled::$check::<Complex<f64>> $arguments;
        scaled::$check::<Complex<f32>> $arguments;
    };
}

#[test]
fn e1_badly_scaled_and_subnormal_systems_are_solved() {
    let rt = neardag_tests::runtime(1);
    let world = &rt.world().unwrap();
    for_each_type!(scaled_systems_are_solved(world, 0..60));
    for_each_type!(the_ends_of_the_range_are_solved(world));
    for_each_type!(weighted_rectangles_are_solved(world));
}

#[test]
fn e1_singular_systems_are_refused_however_they_are_scaled() {
    let rt = neardag_tests::runtime(1);
    let world = &rt.world().unwrap();
    for_each_type!(singular_systems_are_refused(world, 0..60));
}

#[test]
fn e1_ranks_solve_badly_scaled_systems_and_refuse_singular_ones() {
    on_ranks(4, |world| {
        scaled::scaled_systems_are_solved::<f64>(world, 12..14);
        scaled::scaled_systems_are_solved::<Complex<f32>>(world, 15..16);
        scaled::the_ends_of_the_range_are_solved::<Complex<f64>>(world);
        scaled::weighted_rectangles_are_solved::<f64>(world);
        scaled::singular_systems_are_refused::<f64>(world, 10..12);
    });
}

#[test]
fn e2_pivot_growth_leads_to_qr() {
    let rt = neardag_tests::runtime(2);
    let world = &rt.world().unwrap();
    for_each_type!(pivot_growth_leads_to_qr(world));
}

#[test]
fn e2_pivot_growth_leads_to_qr_on_ranks() {
    on_ranks(4, scaled::pivot_growth_leads_to_qr::<Complex<f64>>);
}

#[test]
fn a_recording_takes_a_routines_tasks_in_a_local_and_a_shared_scope() {
    on_ranks(2, |world| {
        let kernels = Kernels::<f64>::new(Backend::Auto, 8).unwrap();
        let plain = linalg::Op::Plain;
        macro_rules! check {
            ($place:expr) => {{
                let mut ones = TiledMatrix::from_fn($place, 30, 30, 8, |_, _| 1.0).unwrap();
                let mut sum = TiledMatrix::zeros($place, 30, 30, 8).unwrap();
                let norm = $place.scope(|s| {
                    let ones = ones.lend(s);
                    let sum = sum.lend(s);
                    let add =
                        || linalg::gemm(kernels, 1.0, (plain, &ones), (plain, &ones), 1.0, &sum);
                    let recording = s.any().record(|_| add().unwrap());
                    s.any().replay(&recording, 3);
                    linalg::norm(linalg::Norm::One, &sum).unwrap().wait().unwrap()
                });
                assert_eq!(norm.unwrap(), 3.0 * 30.0 * 30.0);
            }};
        }
        check!(world.runtime());
        check!(world);
    });
}
