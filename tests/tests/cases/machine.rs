//! CPU masks, and machines of every shape.

use std::collections::BTreeSet;
use std::sync::Mutex;

use neardag::topology::{Topology, cpu_list};
use neardag::{ErrorKind, Runtime};
use neardag_lab::{Bench, Graph, Kernel, Pattern};
use neardag_tests::{Event, in_own_process, own_cpu_mask, real_topologies, runtime, status_field};

pub(crate) fn last_cpu() -> String {
    Topology::detect().unwrap().cpus().last().unwrap().to_string()
}

/// Runs a task on every worker at once, and returns what `ask` gives in each.
pub(crate) fn on_every_worker<T: Send>(rt: &Runtime, ask: impl Fn() -> T + Sync) -> Vec<T> {
    let all_running = Event::default();
    let answers = Mutex::new(Vec::new());
    let task = |()| {
        all_running.meet(rt.workers());
        answers.lock().unwrap().push(ask());
    };
    rt.scope(|s| (0..rt.workers()).for_each(|_| s.submit((), task))).unwrap();
    answers.into_inner().unwrap()
}

#[test]
fn m1_under_taskset_every_thread_stays_in_the_mask_and_there_is_one_worker() {
    let cpu = last_cpu();
    in_own_process(&["taskset", "-c", &cpu], || {
        let default = Runtime::new().unwrap();
        let crowded = runtime(3);
        assert_eq!((default.workers(), default.warnings().len()), (1, 0));
        assert_eq!(on_every_worker(&crowded, own_cpu_mask), [&*cpu; 3]);
        let threads: Vec<_> = std::fs::read_dir("/proc/self/task").unwrap().collect();
        assert!(threads.len() >= 5);
        for thread in threads {
            assert_eq!(
                status_field(thread.unwrap().path().join("status"), "Cpus_allowed_list"),
                cpu
            );
        }
    });
}

#[test]
fn each_pool_thread_is_pinned_to_a_core_of_its_own() {
    let cores = Topology::detect().unwrap().cores().to_vec();
    let rt = Runtime::builder().workers(cores.len()).submitter_works(false).build().unwrap();
    let masks: BTreeSet<_> = on_every_worker(&rt, own_cpu_mask).into_iter().collect();
    assert_eq!(masks, cores.iter().map(|core| cpu_list(&core.cpus)).collect());
}

#[test]
fn m3_more_workers_than_cpus_run_with_one_warning_that_names_the_mask() {
    let rt = runtime(Topology::detect().unwrap().cpus().len() + 3);
    assert_eq!(on_every_worker(&rt, || ()).len(), rt.workers());
    let [warning] = &rt.warnings()[..] else { panic!("{:?}", rt.warnings()) };
    assert!(warning.contains(&format!("mask {}", own_cpu_mask())), "{warning}");
}

#[test]
fn m4_threads_that_the_submitter_starts_get_its_whole_mask() {
    in_own_process(&[], || {
        let before = own_cpu_mask();
        let rt = Runtime::new().unwrap();
        let mut x = 0;
        rt.scope(|s| {
            // This thread has been a worker by the time that it starts the other threads.
            let x = s.lend(&mut x);
            (0..10_000).for_each(|_| s.submit(x.write(), |x| *x += 1));
            s.inspect(x, |_| ()).unwrap();
            assert_eq!(std::thread::spawn(own_cpu_mask).join().unwrap(), before);
            assert!(rayon::broadcast(|_| own_cpu_mask()).iter().all(|mask| *mask == before));
        })
        .unwrap();
        assert_eq!(own_cpu_mask(), before);
    });
}

fn runs_a_graph_and_uses_every_core(topology: Topology) {
    let cores = topology.cores().len();
    let rt = Runtime::builder().machine(topology).build().unwrap();
    assert_eq!(rt.warnings(), [""; 0]);
    assert_eq!(on_every_worker(&rt, || ()).len(), cores);
    assert_eq!(rt.stats().tasks_per_worker, vec![1; cores]);
    let graph = Graph::new(Pattern::Stencil1d, 64, 20, 3).unwrap();
    assert_eq!(Bench::new(graph, Kernel::Empty).run(&rt).unwrap().stats.tasks, 64 * 20);
}

#[test]
fn m5_every_core_works_with_sparse_zones_and_zones_without_cores() {
    for machine in
        ["pack:3 [numa(indexes=0,8,252)] core:2 pu:1", "[numa] pack:2 [numa] [numa] core:2 pu:1"]
    {
        runs_a_graph_and_uses_every_core(Topology::synthetic(machine).unwrap());
    }
}

#[test]
fn a_runtime_runs_a_graph_on_every_real_topology() {
    real_topologies().into_iter().flatten().for_each(runs_a_graph_and_uses_every_core);
}

#[test]
fn m7_two_ranks_on_one_mask_take_different_cores_unless_their_launcher_bound_them() {
    let all = Topology::detect().unwrap();
    if let Ok(expected) = std::env::var("EXPECTED_CPUS") {
        return assert_eq!(cpu_list(&all.cpus()), expected);
    }
    let cpus_of = |cores: &[neardag::topology::Core]| {
        cpu_list(
            &cores
                .iter()
                .flat_map(|core| &core.cpus)
                .copied()
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect::<Vec<_>>(),
        )
    };
    let (first, second) = all.cores().split_at(all.cores().len() / 2);
    let second = cpus_of(second);
    let first = if first.is_empty() { second.clone() } else { cpus_of(first) };
    let unbound = own_cpu_mask();
    let bound = &second;
    for (rank, mask, expected) in
        [(0, &unbound, &first), (1, &unbound, &second), (0, bound, &second)]
    {
        let variables =
            [format!("OMPI_COMM_WORLD_LOCAL_RANK={rank}"), format!("EXPECTED_CPUS={expected}")];
        let launcher = [
            "env",
            "OMPI_COMM_WORLD_LOCAL_SIZE=2",
            &variables[0],
            &variables[1],
            "taskset",
            "-c",
            mask,
        ];
        in_own_process(&launcher, || unreachable!());
    }
}

#[test]
fn m7_programs_that_each_take_half_the_cores_do_not_pin_themselves_to_any() {
    let topology = Topology::detect().unwrap();
    let builder =
        Runtime::builder().workers((topology.cores().len() / 2).max(1)).submitter_works(false);
    let zone_masks = topology.zones().iter().map(|zone| {
        let cpus = zone.cores.iter().flat_map(|core| &topology.cores()[core.0].cpus);
        cpu_list(&cpus.copied().collect::<BTreeSet<_>>().into_iter().collect::<Vec<_>>())
    });
    let zone_masks: Vec<_> = zone_masks.collect();
    let masks = on_every_worker(&builder.build().unwrap(), own_cpu_mask);
    assert!(
        masks.iter().all(|mask| zone_masks.contains(mask)) || topology.core_kinds().len() > 1,
        "{masks:?}"
    );
}

#[test]
fn bad_options_say_what_is_accepted() {
    let builder = Runtime::builder;
    for (builder, accepted) in [
        (builder().workers(0), "from 1 to"),
        (builder().workers(usize::MAX), "from 1 to"),
        (builder().window(0), "from 1 to"),
        (builder().stack_size(1), "from 131072 to"),
        (builder().scheduler("far"), "choose from: near"),
        (builder().topology("socks:2"), "pack, die"),
        (builder().placement(neardag::Placement::Zone(neardag::ZoneId(4096))), "zones 0 to"),
    ] {
        let error = builder.build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(accepted), "{error}");
    }
}
