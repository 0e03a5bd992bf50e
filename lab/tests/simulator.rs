//! The simulator against sums worked out by hand, known optima, and its own rules.

use neardag::policy::{
    Crew, Inlet, Pick, Placed, Policy, Queue, Scheduler, Search, Task, WorkerId,
};
use neardag::topology::Topology;
use neardag::{Placement, ZoneId};
use neardag_lab::{Outcome, Parameters, Report, Simulator, Workload, comparison};
use neardag_tests::shared_data;

const FREE_RUNTIME: &str =
    "submit_ns = 0\ndispatch_ns = 0\nsearch_ns = 0\nsteal_ns = [0, 0, 0]\nnoise = 0\n";
/// The shape of two EPYC 7702 with four zones each.
const ROME: &str = "pack:2 group:4 [numa] l3:4 core:4 pu:1";

fn on(machine: &str) -> Simulator {
    Simulator::on(Topology::synthetic(machine).unwrap())
}

fn run(simulator: &Simulator, graph: &str) -> Outcome {
    simulator.run(&Workload::built_in(graph, &Parameters::default()).unwrap()).unwrap()
}

#[track_caller]
fn assert_close(found: f64, expected: f64) {
    assert!((found / expected - 1.0).abs() < 1e-6, "{found} is not {expected}");
}

#[test]
fn a_core_a_zone_and_a_link_each_deliver_their_bandwidth() {
    let time = |machine, extra: &str, graph| {
        let parameters = Parameters::parse(&format!("{FREE_RUNTIME}{extra}")).unwrap();
        run(&on(machine).parameters(parameters).placement(Placement::Zone(ZoneId(0))), graph)
            .makespan
    };
    assert_close(time("core:4 pu:1", "", "trivial:1x1/21GB/0s"), 1.0);
    assert_close(time("core:4 pu:1", "", "trivial:4x1/43GB/0s"), 4.0);
    assert_close(time("core:4 pu:1", "", "trivial:4x1/43GB/9s"), 9.0);
    // Four of the eight tasks write over the link.
    let two = "pack:2 [numa] core:4 pu:1";
    assert_close(time(two, "zone_gb_s = 1000\nlink_gb_s = 2", "trivial:8x1/1GB/0s"), 2.0);
    assert_close(time(two, "zone_gb_s = 1\nlink_gb_s = 2", "trivial:8x1/1GB/0s"), 8.0);
}

#[test]
fn submission_costs_its_time_and_the_window_holds_it_back() {
    let with = |extra: &str| {
        let text = format!("dispatch_ns = 0\nsearch_ns = 0\n{extra}");
        run(
            &Simulator::with_cores(8).parameters(Parameters::parse(&text).unwrap()),
            "trivial:80x1/1ms",
        )
    };
    let free = with("submit_ns = 0");
    let slow = with("submit_ns = 500000");
    let narrow = with("submit_ns = 0\nwindow = 2");
    assert_close(free.makespan, 0.010);
    assert_close(slow.makespan, 0.081);
    assert!((0.040..0.081).contains(&narrow.makespan));
    assert_eq!([&free, &slow, &narrow].map(Outcome::is_limited_by_submission), [false, true, true]);
}

#[test]
fn every_policy_and_placement_keeps_the_rules_and_repeats_itself() {
    let graphs = ["cholesky:1000/128", "fft:16x9/64KiB", "dom:6x14/3us", "tree:9x7/0s/0"];
    for (scheduler, graph) in
        Simulator::scheduler_names().flat_map(|name| graphs.map(|graph| (name, graph)))
    {
        for placement in Placement::each_kind() {
            let mut parameters = Parameters::default();
            parameters.window = (placement == Placement::Deal).then_some(3);
            let machine = on("pack:2 group:2 [numa] l3:1 core:3 pu:1").parameters(parameters);
            let simulator = machine.scheduler(scheduler).placement(placement).tracing(true);
            let outcome = run(&simulator, graph);
            let case = format!("{scheduler}, {placement}, {graph}");
            assert!(outcome == run(&simulator, graph), "{case}");
            assert!(
                outcome.critical_path <= outcome.lower_bound
                    && outcome.lower_bound <= outcome.makespan,
                "{case}"
            );
            let mut tasks = outcome.trace.unwrap().tasks;
            assert!(
                tasks.iter().all(|task| task
                    .after
                    .iter()
                    .all(|&t| tasks[t as usize].end_ns <= task.start_ns)),
                "{case}"
            );
            tasks.sort_by_key(|task| (task.worker, task.start_ns, task.end_ns));
            assert!(
                tasks
                    .windows(2)
                    .all(|two| two[0].worker != two[1].worker || two[0].end_ns <= two[1].start_ns),
                "{case}"
            );
        }
    }
    let seeded = |seed: &str| {
        run(&on(ROME).parameters(Parameters::parse(seed).unwrap()), "fft:16x9/1ms").makespan
    };
    assert_ne!(seeded("seed = 1"), seeded("seed = 2"));
}

#[test]
fn the_defaults_keep_a_stencil_local_and_a_cholesky_near_its_bound() {
    let stencil = "stencil_1d:1024x100/4MiB";
    let lfq = on(ROME).scheduler("lfq");
    let near = run(&on(ROME), stencil);
    let behind =
        |placement| run(&lfq.clone().placement(placement), stencil).makespan / near.makespan;
    assert!(near.local_share >= 0.95);
    assert!(behind(Placement::Zone(ZoneId(0))) >= 4.0 && behind(Placement::Interleave) >= 1.3);
    let cholesky = run(&on(ROME), "cholesky:32768/512");
    assert!(cholesky.makespan <= 1.15 * cholesky.lower_bound);
}

#[test]
fn tasks_stay_with_their_data_when_every_one_has_a_priority() {
    let link = |task| format!("{task} -> {} [size=8e6]\n", task + 400);
    let graph =
        format!("digraph {{ node [size=1e6] {} }}", (0..4000).map(link).collect::<String>());
    assert!(on(ROME).run(&Workload::parse(&graph).unwrap()).unwrap().local_share > 0.9);
}

#[test]
fn chains_take_turns_when_there_are_more_than_workers() {
    assert!(run(&Simulator::with_cores(2), "no_comm:3x400/1ms").makespan < 0.62);
}

#[test]
fn auto_leaves_data_dealt_when_dividing_them_would_only_crowd_a_zone() {
    let [auto, deal] = [Placement::Auto, Placement::Deal]
        .map(|p| run(&on(ROME).placement(p), "cholesky:4096/128"));
    assert!(auto.makespan < 1.03 * deal.makespan);
}

#[test]
fn no_schedule_beats_the_known_optima_and_heft_and_near_come_close() {
    let Some(folder) = shared_data("graphs/stg") else { return };
    let optima = [
        (0, [131, 66, 55]),
        (1, [149, 94, 89]),
        (2, [121, 71, 71]),
        (3, [145, 73, 52]),
        (5, [314, 170, 170]),
    ];
    for scheduler in Simulator::scheduler_names() {
        let mut mean = 0.0;
        for (file, optima) in optima {
            let graph = Workload::read(folder.join(format!("rand000{file}.stg"))).unwrap();
            for (cores, optimum) in [2, 4, 8].into_iter().zip(optima.map(f64::from)) {
                let outcome =
                    Simulator::with_cores(cores).scheduler(scheduler).run(&graph).unwrap();
                assert!(outcome.lower_bound <= optimum && optimum <= outcome.makespan);
                mean += outcome.makespan / optimum / 15.0;
            }
        }
        assert!(
            (scheduler != "heft" || mean <= 1.03) && (scheduler != "near" || mean <= 1.05),
            "{mean}"
        );
    }
}

#[test]
fn m8_slow_cores_get_their_speed_and_near_keeps_the_critical_path_off_them() {
    let Some(file) = shared_data("topologies/intel-raptorlake-hybrid.xml") else { return };
    let machine = Simulator::on(Topology::from_xml_file(file).unwrap()).tracing(true);
    let with = |extra: &str| {
        machine.clone().parameters(Parameters::parse(&format!("noise = 0\n{extra}")).unwrap())
    };
    let durations = |extra| {
        let tasks = run(&with(extra), "trivial:14x1/39ms").trace.unwrap().tasks;
        let mut ms: Vec<_> =
            tasks.iter().map(|task| (task.end_ns - task.start_ns + 500_000) / 1_000_000).collect();
        ms.sort_unstable();
        ms
    };
    // Six cores of 5.0 GHz, and eight of 3.9.
    assert_eq!(durations(""), [&[39; 6][..], &[50; 8]].concat());
    assert_eq!(durations("core_speeds = [0.5, 1]"), [&[39; 6][..], &[78; 8]].concat());

    // A slow core is the last to end one of fourteen tasks, and so releases the chain.
    let wide: String = (0..14).map(|task| format!("t{task} ")).collect();
    let graph = format!("digraph {{ unit=s; node [size=1] {{{wide}}} -> a -> b -> c }}");
    let makespan = with("").run(&Workload::parse(&graph).unwrap()).unwrap().makespan;
    assert!(makespan < 5.0 / 3.9 + 3.001, "{makespan}");
}

/// A stack for all, which treats the task that it is given `self.0`th in the way of its name.
#[derive(Clone, Copy)]
struct Stack(usize, &'static str);
struct Shared<T>(std::sync::Mutex<(usize, Vec<T>)>, Stack);
struct Handle<T>(std::sync::Arc<Shared<T>>);

impl Policy for Stack {
    fn name(&self) -> &str {
        self.1
    }

    fn start<T: Task>(&self, _: &Crew) -> Scheduler<T> {
        Scheduler::new(Shared(Default::default(), *self), |shared, _| Handle(shared))
    }
}

impl<T: Task> Inlet<T> for Shared<T> {
    fn push(&self, task: T, _: Option<WorkerId>) -> Placed {
        let (given, tasks) = &mut *self.0.lock().unwrap();
        *given += 1;
        assert!(*given != self.1.0 || self.1.1 != "panics", "on purpose");
        tasks.extend((*given != self.1.0).then_some(task));
        Placed::near(WorkerId(0))
    }
}

impl<T: Task> Queue<T> for Handle<T> {
    fn push(&mut self, task: T) -> Placed {
        self.0.push(task, None)
    }

    fn pop(&mut self, _: Search) -> Option<Pick<T>> {
        self.0.0.lock().unwrap().1.pop().map(Pick::own)
    }
}

#[test]
fn a_users_policy_decides_the_schedule_and_is_named_when_it_fails() {
    let graph = Workload::parse("digraph { a [size=4] b [size=1] c [size=1] }").unwrap();
    let with = |policy| Simulator::with_cores(2).policy(policy).run(&graph);
    let stack = with(Stack(0, "=1+1,\"<x>")).unwrap();
    assert_eq!(
        (stack.makespan, Simulator::with_cores(2).run(&graph).unwrap().makespan),
        (5.0, 4.0)
    );
    assert_eq!(
        with(Stack(2, "loses")).unwrap_err().to_string(),
        "policy \"loses\" never gave out 1 of the tasks that it was given"
    );
    assert_eq!(
        with(Stack(2, "panics")).unwrap_err().to_string(),
        "policy \"panics\" panicked: on purpose"
    );

    let mut csv = Vec::new();
    let mut svg = Vec::new();
    let outcomes = [stack];
    comparison::write_csv(&outcomes, &mut csv).unwrap();
    comparison::write_svg("<title>", &outcomes, &mut svg).unwrap();
    let [csv, svg] = [csv, svg].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(csv.contains("\n\"'=1+1,\"\"<x>\",auto,2,flops,5,4,"), "{csv}");
    assert!(svg.contains("&lt;x&gt;") && !svg.contains("<x>") && !svg.contains("<title>"));
}

#[test]
fn a_report_names_what_limited_a_run() {
    let findings = |simulator: Simulator, graph| {
        let trace = run(&simulator.tracing(true), graph).trace.unwrap();
        Report::new(&trace).unwrap().findings()
    };
    let cores = || Simulator::with_cores(8);
    let slow = |text| cores().parameters(Parameters::parse(text).unwrap());
    let crowded = on("pack:2 [numa] core:4 pu:1").placement(Placement::Zone(ZoneId(1)));
    for (findings, place, expected) in [
        (findings(cores(), "no_comm:8x50/1ms"), 0, "The tasks themselves limited"),
        (findings(cores(), "no_comm:2x50/1ms"), 1, "Dependencies limited the run: 75%"),
        (
            findings(slow("submit_ns = 500000"), "trivial:400x1/1ms"),
            1,
            "Submission limited the run: 87%",
        ),
        (
            findings(slow("dispatch_ns = 1000000"), "no_comm:8x50/1ms"),
            1,
            "Getting tasks to workers limited the run: 50%",
        ),
        (findings(crowded, "no_comm:8x50/1MiB/9ms"), 1, "Zone 1 held 100%"),
    ] {
        assert!(findings.len() == place + 1 && findings[place].contains(expected), "{findings:#?}");
    }
}

#[test]
fn a_report_says_of_only_one_cause_that_it_limited_the_run() {
    let slow = Parameters::parse("dispatch_ns = 1000000").unwrap();
    let simulator = Simulator::with_cores(8).parameters(slow).tracing(true);
    let trace = run(&simulator, "no_comm:2x50/1ms").trace.unwrap();
    let findings = Report::new(&trace).unwrap().findings();
    assert!(findings[1].starts_with("Dependencies limited the run"), "{findings:#?}");
    assert!(findings[2].starts_with("Getting tasks to workers also cost time"), "{findings:#?}");
}

#[test]
fn bad_parameters_and_descriptions_are_refused_by_name() {
    for (text, expected) in [
        ("\nzone_gbs = 3", "line 2: unknown field `zone_gbs`"),
        ("link_gb_s = 0", "link_gb_s must be from"),
        ("noise = nan", "noise must be from 0 to 10"),
        ("window = -1", "line 1: "),
    ] {
        assert!(Parameters::parse(text).unwrap_err().to_string().contains(expected), "{text}");
    }
    for (text, expected) in [
        ("cholesky:100", "cholesky:ORDER/TILE"),
        ("multifrontal:63/8/deep", "multifrontal:SIDE/TILE"),
        ("multifrontal:30000/1", "tasks, and the most is 16777216"),
        ("multifrontal:4000000000/8", "side may be 32768"),
        ("cholesky:4000000000/1", "tasks, and the most is 16777216"),
        ("fft:4000000x4000000000", "tasks, and the most is 16777216"),
        ("fft:8x0", "WIDTHxSTEPS"),
        ("fft:8x8/1MiB/2MiB", "WIDTHxSTEPS"),
        ("ftt:8x8", "there is no pattern \"ftt\""),
    ] {
        let refusal = Workload::open(text, &Parameters::default()).unwrap_err().to_string();
        assert!(refusal.contains(expected), "{refusal}");
    }
}
