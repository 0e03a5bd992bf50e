//! Locality on imposed topologies, by the runtime's own records. `guest.rs` asks a kernel.

use neardag::{ErrorKind, LocalitySource, Placement, Runtime, Stats, ZoneId, policy};
use neardag_lab::{Bench, Graph, Kernel, Pattern};
use neardag_linalg::TiledMatrix;
use neardag_tests::{runtime, shared_data};

fn four_zones() -> neardag::Builder {
    Runtime::builder().topology("pack:2 group:2 [numa] core:4 pu:1")
}

fn stencil(builder: neardag::Builder, replay: bool) -> Stats {
    let bench = Bench::new(Graph::new(Pattern::Stencil1d, 128, 50, 3).unwrap(), Kernel::Sleep);
    bench.bytes(262_144).task_ns(1e6).replay(replay).run(&builder.build().unwrap()).unwrap().stats
}

#[test]
fn the_defaults_keep_a_stencil_far_more_local_than_random_stealing_does() {
    let stolen = stencil(four_zones().scheduler("ws"), false);
    assert_eq!(stolen.locality_source, LocalitySource::Assumed);
    assert_eq!(stolen.local_bytes + stolen.remote_bytes, (6400 + 49 * 382) * 262_144);
    // How often a zone steals depends on the load on this machine, so the check has a wide margin.
    for replay in [false, true] {
        let local = stencil(four_zones(), replay).local_share().unwrap();
        assert!(local > 0.7 && stolen.local_share().unwrap() < 0.5, "{local}, {stolen:?}");
    }
    // With no stealing, only the first steps and the reads across three borders are remote.
    assert!(stencil(four_zones().scheduler("isolated"), false).local_share().unwrap() > 0.9);
}

#[test]
fn with_all_data_on_one_zone_every_worker_still_runs_tasks() {
    let stats = stencil(four_zones().placement(Placement::Zone(ZoneId(0))), false);
    assert!(stats.tasks_per_worker.iter().all(|&tasks| tasks > 0), "{stats:?}");
}

#[test]
fn on_one_zone_every_byte_is_local() {
    let rt = Runtime::builder().topology("core:2 pu:1").build().unwrap();
    let mut x = [0_u8; 100];
    rt.scope(|s| s.submit(s.lend(&mut x).write(), |_| {})).unwrap();
    assert_eq!((rt.stats().local_bytes, rt.stats().remote_bytes), (100, 0));
}

#[test]
fn a_bound_task_runs_on_its_zone_under_every_policy_and_a_hint_steers() {
    let on_zone_two = |stats: &Stats| stats.tasks_per_worker[8..12].iter().sum::<u64>();
    for &name in policy::NAMES {
        let rt = four_zones().scheduler(name).build().unwrap();
        let mut x = 0;
        rt.scope(|s| {
            let x = s.lend(&mut x);
            (0..50).for_each(|_| s.task("").bound_to(ZoneId(2)).submit((), |()| {}));
            s.replay(
                &s.record(|r| r.task("").bound_to(ZoneId(2)).submit(x.write(), |x, _| *x += 1)),
                50,
            );
        })
        .unwrap();
        assert_eq!((on_zone_two(&rt.stats()), x), (100, 50), "{name}");
    }
    let rt = four_zones().scheduler("isolated").build().unwrap();
    rt.scope(|s| (0..50).for_each(|_| s.task("").near(ZoneId(2)).submit((), |()| {}))).unwrap();
    assert_eq!(on_zone_two(&rt.stats()), 50);
}

#[test]
fn a_zone_that_cannot_run_a_task_is_an_error() {
    let rt = four_zones().workers(1).build().unwrap();
    for (result, cause) in [
        (
            rt.scope(|s| s.task("").near(ZoneId(4)).submit((), |()| unreachable!())),
            "does not exist",
        ),
        (
            rt.scope(|s| s.task("").bound_to(ZoneId(1)).submit((), |()| unreachable!())),
            "has no workers",
        ),
    ] {
        let error = result.unwrap_err();
        assert!(error.kind() == ErrorKind::Misuse && error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn tiles_are_dealt_block_cyclically() {
    let rt = four_zones().scheduler("isolated").build().unwrap();
    TiledMatrix::from_fn(&rt, 128, 96, 32, |_, _| 1.0).unwrap();
    let by_zone: Vec<u64> =
        rt.stats().tasks_per_worker.chunks(4).map(|zone| zone.iter().sum()).collect();
    assert_eq!((by_zone, rt.stats().remote_bytes), (vec![4, 4, 2, 2], 0));
}

#[test]
fn high_bandwidth_zones_get_data_only_when_asked() {
    let Some(file) = shared_data("topologies/intel-knl-snc4-flat.xml") else { return };
    let rt = Runtime::builder().topology(file).workers(4).build().unwrap();
    for (placement, fast) in
        [(Placement::Auto, false), (Placement::Deal, false), (Placement::HighBandwidth, true)]
    {
        let zones =
            (0..8).map(|_| rt.buffer_placed::<u8>(8192, placement).unwrap().zone().unwrap());
        assert!(
            zones.into_iter().all(|zone| rt.topology().zones()[zone.0].is_high_bandwidth() == fast)
        );
    }
}

#[test]
fn a_recycled_buffer_is_zeroed_and_may_outlive_its_runtime() {
    for rt in [runtime(1), four_zones().workers(2).build().unwrap()] {
        let mut kept = Vec::new();
        for len in [4096, 5000, 100_000, 1_900_000, 2_097_000, 3 << 20].repeat(8) {
            let mut buffer = rt.buffer::<u8>(len).unwrap();
            assert!(
                buffer.iter().all(|&byte| byte == 0) && buffer.as_ptr().addr().is_multiple_of(128)
            );
            buffer.fill(7);
            kept.extend((len % 3 == 0).then_some(buffer));
        }
        drop(rt);
        assert!(kept.iter().all(|buffer| buffer[buffer.len() - 1] == 7));
    }
}

fn buffers(rt: &Runtime, count: usize, bytes: usize) -> Vec<neardag::Buffer<u8>> {
    (0..count).map(|_| rt.buffer(bytes).unwrap()).collect()
}

fn zones(buffers: &[neardag::Buffer<u8>]) -> Vec<usize> {
    buffers.iter().map(|buffer| buffer.zone().unwrap().0).collect()
}

#[test]
fn blocks_follow_allocation_however_buffers_are_lent() {
    let rt = four_zones().placement(Placement::Blocks).build().unwrap();
    let mut all = buffers(&rt, 8, 8192);
    rt.scope(|s| all.iter_mut().rev().for_each(|b| s.submit(s.lend(&mut b[..]).write(), |_| {})))
        .unwrap();
    assert_eq!(zones(&all), [0, 0, 1, 1, 2, 2, 3, 3]);
}

#[test]
fn small_scopes_keep_their_few_data_together_and_use_every_zone() {
    let rt = four_zones().build().unwrap();
    let mut all = buffers(&rt, 16, 8192);
    for pair in all.chunks_mut(2) {
        rt.scope(|s| {
            s.submit(
                pair.iter_mut().map(|b| s.lend(&mut b[..]).write()).collect::<Vec<_>>(),
                |_| {},
            )
        })
        .unwrap();
    }
    assert_eq!(zones(&all), [0, 0, 1, 1, 2, 2, 3, 3].repeat(2));
}

#[test]
fn votes_for_a_migration_add_up_over_scopes() {
    let rt = four_zones().build().unwrap();
    let mut one = buffers(&rt, 1, 8192);
    for _ in 0..20 {
        rt.scope(|s| {
            s.task("").bound_to(ZoneId(3)).submit(s.lend(&mut one[0][..]).write(), |_| {})
        })
        .unwrap();
    }
    assert_eq!((zones(&one), rt.stats().migrations), (vec![3], 1));
}
