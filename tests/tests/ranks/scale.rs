//! What one of 64 ranks does for a Cholesky factorisation, counted without running it.

use std::collections::BTreeMap;

use neardag_comm::protocol::{Datum, Need, Replicas, Request, Step};
use neardag_linalg::Grid;
use neardag_linalg::internal::{CholeskyStep, cholesky_steps};

/// Every rank's loop iterations, tasks, own tiles and most replicas; having checked that the two
/// ends of every transfer agree.
fn count(ranks: usize, tiles: usize) -> Vec<[usize; 4]> {
    let grid = Grid::of(ranks);
    let mut transfers = BTreeMap::new();
    let request = |tile @ (i, j), need| Request {
        datum: Datum { collection: 0, key: (i * tiles + j) as u64 },
        home: grid.owner(tile) as u32,
        need,
    };
    let counts = (0..ranks as u32).map(|rank| {
        let mut replicas = Replicas::new(rank, ranks as u32);
        let mut iterations = 0;
        let mut steps = Vec::new();
        let read = |tile| request(tile, Need::Read(None));
        cholesky_steps(grid, rank as usize, tiles, |step| {
            iterations += 1;
            match step {
                CholeskyStep::Finish((i, j)) if i == j => {
                    replicas.handle_task(rank, &[request((i, j), Need::Write)])
                }
                CholeskyStep::Finish((i, j)) => {
                    replicas.handle_task(rank, &[read((j, j)), request((i, j), Need::Write)])
                }
                CholeskyStep::Update((i, j), k) => replicas
                    .handle_task(rank, &[read((i, k)), read((j, k)), request((i, j), Need::Write)]),
                CholeskyStep::Copy(tile, to) => {
                    replicas.handle_copy(read(tile).datum, read(tile).home, None, to as u32)
                }
                CholeskyStep::Release(tile) => replicas.handle_release(read(tile).datum),
                _ => {}
            }
        });
        replicas.take_steps(&mut steps);
        let mut tasks = 0;
        let mut held = 0;
        let mut most = 0;
        for step in steps {
            match step {
                Step::Run => tasks += 1,
                Step::Send { peer, count, datum, .. } => {
                    transfers.entry((rank, peer, count)).or_insert_with(Vec::new).push(datum)
                }
                Step::Receive { peer, count, datum, .. } => {
                    transfers.entry((peer, rank, count)).or_insert_with(Vec::new).push(datum);
                    held += 1;
                    most = most.max(held);
                }
                Step::Expire { held: true, .. } => held -= 1,
                _ => {}
            }
        }
        assert_eq!(held, 0);
        let lower = (0..tiles).flat_map(|i| (0..=i).map(move |j| (i, j)));
        [iterations, tasks, lower.filter(|&tile| grid.owner(tile) == rank as usize).count(), most]
    });
    let counts: Vec<_> = counts.collect();
    assert!(
        transfers.values().all(|ends| matches!(ends[..], [sent, received] if sent == received)),
        "{ranks} ranks, {tiles} tiles"
    );
    assert_eq!(
        counts.iter().map(|count| count[1] as u64).sum::<u64>(),
        (tiles * (tiles + 1) * (tiles + 2) / 6) as u64
    );
    counts
}

#[test]
fn a_rank_of_an_8_by_8_grid_loops_and_holds_in_proportion_to_its_own_share() {
    // The most tiles of one panel that a rank needs: for its rows, its columns and the diagonal.
    let panel_tiles = 64 / 8 + 64 / 8 + 1;
    let mut loops = 0.0_f64;
    let mut memory = 0.0_f64;
    for [iterations, tasks, own, replicas] in count(64, 64) {
        // Beside the panel that it is submitting, the throttle lets it keep under two.
        let held = own + replicas + 2 * panel_tiles;
        loops = loops.max(iterations as f64 / tasks as f64);
        memory = memory.max(held as f64 / own as f64);
    }
    println!("at most {loops:.2} iterations per task, and {memory:.2} times its share");
    assert!(loops <= 4.0 && memory <= 3.0, "{loops}, {memory}");
}

#[test]
fn the_two_ends_of_every_transfer_agree_on_any_grid() {
    (1..=12).for_each(|ranks| (1..=14).for_each(|tiles| drop(count(ranks, tiles))));
}
