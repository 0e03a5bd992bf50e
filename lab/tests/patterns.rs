//! The patterns against their published counts, and run for real.

use neardag::Runtime;
use neardag_lab::{Bench, Graph, Kernel, Pattern};

#[test]
fn tasks_and_edges_match_the_definitions() {
    for (name, small, large) in [
        ("trivial", (72, 0), (3200, 0)),
        ("no_comm", (72, 64), (3200, 3168)),
        ("stencil_1d", (72, 176), (3200, 9306)),
        ("stencil_1d_periodic", (72, 192), (3200, 9504)),
        ("dom", (25, 37), (2208, 4315)),
        ("tree", (55, 54), (3071, 3070)),
        ("fft", (72, 158), (3200, 8296)),
        ("all_to_all", (72, 512), (3200, 101_376)),
        ("nearest", (72, 176), (3200, 15246)),
        ("spread", (72, 192), (3200, 15840)),
    ] {
        let counts = [(8, 9, 3), (32, 100, 5)].map(|(width, steps, radix)| {
            let graph = Graph::new(name.parse().unwrap(), width, steps, radix).unwrap();
            (graph.tasks(), graph.edges())
        });
        assert_eq!(counts, [small, large], "{name}");
    }
}

#[test]
fn every_pattern_runs_all_its_tasks_with_the_right_stamps_plainly_and_replayed() {
    let rt = Runtime::builder().workers(3).window(50).build().unwrap();
    let sizes = [
        (1, 1, 1),
        (1, 5, 3),
        (2, 7, 9),
        (3, 2, 2),
        (5, 40, 4),
        (8, 9, 3),
        (32, 100, 5),
        (13, 20, 30),
    ];
    for (&pattern, (width, steps, radix)) in
        Pattern::ALL.iter().flat_map(|p| sizes.map(|size| (p, size)))
    {
        let graph = Graph::new(pattern, width, steps, radix).unwrap();
        let tasks = (0..steps).flat_map(|step| graph.points(step).map(move |point| (step, point)));
        let edges: usize = tasks.clone().map(|(step, point)| graph.inputs(step, point).len()).sum();
        assert_eq!(
            (graph.tasks(), graph.edges()),
            (tasks.count() as u64, edges as u64),
            "{graph:?}"
        );
        for (kernel, replay) in [(Kernel::Empty, false), (Kernel::Memory, true)] {
            let run = Bench::new(graph, kernel).bytes(100).replay(replay).run(&rt);
            assert_eq!(run.unwrap().stats.tasks, graph.tasks(), "{graph:?}");
        }
    }
}
