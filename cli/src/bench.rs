//! `neardag bench`.

use std::path::Path;

use clap::Args;
use neardag::ranks::Group;
use neardag::topology::internal::available_memory_bytes;
use neardag_lab::metg::{self, Sample};
use neardag_lab::{Graph, Kernel, Pattern, Run};
use serde_json::json;

use crate::agreement::Invocation;
use crate::failure::Failure;
use crate::options::{RuntimeOptions, traced};
use crate::output::{self, bytes_text, count};
use crate::{ranks, stats};

/// The length of a task of the compute or sleep kernel, if none is given.
const DEFAULT_TASK_NS: u64 = 1000;
/// A minute.
const LONGEST_TASK_NS: u64 = 60_000_000_000;
const RUNS_PER_SAMPLE: usize = 3;

#[derive(Args)]
pub(crate) struct Bench {
    /// trivial, no_comm, stencil_1d, stencil_1d_periodic, dom, tree, fft, all_to_all, nearest or
    /// spread
    pattern: Pattern,

    /// Tasks in a step
    #[arg(long, value_name = "W", default_value = "16")]
    width: u32,

    /// Steps
    #[arg(long, value_name = "T", default_value = "1000")]
    steps: u32,

    /// Inputs of a task, in the patterns nearest and spread
    #[arg(long, value_name = "R", default_value = "3")]
    radix: u32,

    /// A task's work: empty, compute, memory or sleep [default: empty, or compute with --task-ns or
    /// --metg]
    #[arg(long, value_name = "NAME")]
    kernel: Option<Kernel>,

    /// A task's length in nanoseconds [default: 1000, or one pass for the memory kernel]
    #[arg(long, value_name = "D", value_parser = clap::value_parser!(u64).range(..=LONGEST_TASK_NS))]
    task_ns: Option<u64>,

    /// The size of a task's output
    #[arg(long, value_name = "B", default_value = "16", value_parser = crate::options::size)]
    bytes: u64,

    /// Also sweep the task's length, to find the shortest that runs at 50% and 70% efficiency
    #[arg(long)]
    metg: bool,

    /// Record the steps that repeat, and replay them
    #[arg(long)]
    replay: bool,

    /// Submit each step as one launch
    #[arg(long)]
    launch: bool,

    #[command(flatten)]
    runtime: RuntimeOptions,
}

impl Bench {
    /// What all ranks must agree on. `kernel` and `task_ns` are the options with their defaults
    /// filled in.
    fn request(&self, kernel: Kernel, task_ns: Option<u64>) -> Invocation {
        // Every field is named, so that a new option cannot be overlooked.
        let Self {
            pattern,
            width,
            steps,
            radix,
            bytes,
            metg,
            replay,
            launch,
            kernel: _,
            task_ns: _,
            runtime: _,
        } = self;
        Invocation::new("bench")
            .option("the pattern", Some(pattern.name()))
            .option("--width", Some(width))
            .option("--steps", Some(steps))
            .option("--radix", Some(radix))
            .flag("--metg", *metg)
            .option("--kernel", Some(kernel.name()))
            .option("--task-ns", task_ns)
            .option("--bytes", Some(bytes))
            .flag("--replay", *replay)
            .flag("--launch", *launch)
    }

    pub(crate) fn run(self, json: bool) -> Result<(), Failure> {
        let graph = Graph::new(self.pattern, self.width, self.steps, self.radix)?;
        let works = self.metg || self.task_ns.is_some_and(|ns| ns > 0);
        let kernel = self.kernel.unwrap_or(if works { Kernel::Compute } else { Kernel::Empty });
        if kernel == Kernel::Empty && self.task_ns.is_some_and(|ns| ns > 0) {
            return Err(Failure::input(
                "the empty kernel has no length; choose compute, memory or sleep",
            ));
        }
        let has_length = matches!(kernel, Kernel::Compute | Kernel::Sleep);
        let task_ns = self.task_ns.or(has_length.then_some(DEFAULT_TASK_NS));
        let with = |kernel| {
            neardag_lab::Bench::new(graph, kernel)
                .bytes(self.bytes as usize)
                .replay(self.replay)
                .launch(self.launch)
        };
        let mut bench = with(kernel)?;
        let rt = self.runtime.start(&Default::default(), None, &[])?;
        let world = ranks::join(&rt, &self.request(kernel, task_ns))?;
        ranks::all_or_none(
            &world,
            check_memory(bench.memory_bytes() as f64 / world.size() as f64),
        )?;
        if let Some(ns) = task_ns {
            bench = bench.task_ns(ns as f64);
        }
        let Run { seconds, stats, .. } = traced(&rt, || bench.run_on(&world))??;
        // An empty task has no efficiency, so its sweep computes.
        let swept = with(if kernel == Kernel::Empty { Kernel::Compute } else { kernel })?;
        let sweep = if self.metg { Some(sweep(&world, swept)?) } else { None };

        let tasks_per_rank = world.all_gather(stats.tasks)?;
        let tasks = graph.tasks();
        let edges = graph.edges();
        let ns_per_task = seconds * 1e9 / tasks as f64;
        if json {
            let mut report = json!({
                "pattern": self.pattern.name(), "width": self.width, "steps": self.steps,
                "kernel": kernel.name(), "replay": self.replay, "launch": self.launch,
                "workers": rt.workers(),
                "ranks": world.size(), "tasks_per_rank": tasks_per_rank,
                "scheduler": rt.scheduler(), "placement": rt.placement().to_string(),
                "tasks": tasks, "edges": edges, "seconds": seconds,
                "ns_per_task": ns_per_task, "stats": stats::stats_json(&stats),
            });
            if let Some(sweep) = sweep {
                let point =
                    |s: &Sample| json!({ "task_ns": s.task_ns, "efficiency": s.efficiency });
                report["metg_ns"] = json!(metg::at(&sweep, 0.5));
                report["metg70_ns"] = json!(metg::at(&sweep, 0.7));
                report["sweep"] = sweep.iter().map(point).collect();
            }
            return output::print_json(&report);
        }
        output::print(&format!(
            "graph   {}, {} wide, {}, {edges} edges{}{}\n\
             run     {} kernel, scheduler {}, {}\n\
             tasks   {}\n\
             data    {}\n\
             time    {seconds:.6} s, {ns_per_task:.0} ns per task\n{}",
            self.pattern.name(),
            self.width,
            count(self.steps as usize, "step"),
            if self.launch { ", launched" } else { "" },
            if self.replay { ", replayed" } else { "" },
            kernel.name(),
            rt.scheduler(),
            stats::crew_text(&world),
            stats::tasks_text(&stats),
            stats::locality_text(&stats) + &stats::peers_text(&stats, "peer    "),
            sweep.as_deref().map(sweep_text).unwrap_or_default(),
        ))
    }
}

fn check_memory(needed: f64) -> Result<(), Failure> {
    match available_memory_bytes(Path::new("/")).map(|bytes| bytes as f64) {
        Some(available) if needed > available => {
            let [needed, available] = [needed, available].map(bytes_text);
            Err(Failure::input(format!(
                "the buffers need {needed} of memory, but {available} is available"
            )))
        }
        _ => Ok(()),
    }
}

fn sweep(world: &Group<'_>, bench: neardag_lab::Bench) -> Result<Vec<Sample>, Failure> {
    let mut sweep = Vec::new();
    for ns in metg::kernel_lengths() {
        sweep.push(bench.task_ns(ns).sample(world, RUNS_PER_SAMPLE)?);
        if metg::is_complete(&sweep) {
            break;
        }
    }
    Ok(sweep)
}

fn sweep_text(sweep: &[Sample]) -> String {
    let row = |s: &Sample| format!("{:13.0}  {:9.1}%\n", s.task_ns, 100.0 * s.efficiency);
    let [half, most] = [0.5, 0.7]
        .map(|e| metg::at(sweep, e).map_or("not reached".into(), |ns| format!("{ns:.0} ns")));
    let rows: String = sweep.iter().map(row).collect();
    format!("\nmean task, ns  efficiency\n{rows}\nMETG    {half} at 50% efficiency, {most} at 70%")
}
