//! `neardag simulate`.

use std::path::PathBuf;

use clap::Args;
use neardag::Placement;
use neardag_lab::{Outcome, Parameters, Simulator, Unit, Workload, comparison};
use neardag_support::number_text;
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::options::{TopologyOption, trace_file, variable};
use crate::output::{self, count};
use crate::output_file::OutputFile;
use crate::stats;

#[derive(Args)]
pub(crate) struct Simulate {
    /// A trace; a .stg, WfFormat or DOT file; or a built-in graph, such as cholesky:32768/512 or
    /// stencil_1d:1024x100/4MiB
    graph: PathBuf,

    /// Workers. With no topology, they are equal cores with free communication [default: those of
    /// a trace, or one per core of the topology or this machine] [env: NEARDAG_WORKERS]
    #[arg(long, value_name = "N")]
    workers: Option<usize>,

    #[command(flatten)]
    topology: TopologyOption,

    /// near, lfq, pbq, ltq, lhq, gather, dmdas, isolated, ws, fifo or heft; a list of them; or all
    /// [default: near] [env: NEARDAG_SCHEDULER]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    scheduler: Vec<String>,

    /// auto, deal, blocks, interleave, first-touch, high-bandwidth or zone:N; a list of them; or all
    /// [default: auto] [env: NEARDAG_PLACEMENT]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    placement: Vec<String>,

    /// Submit each step of a built-in pattern as one launch
    #[arg(long)]
    launch: bool,

    /// A TOML file that overrides the machine's and the runtime's figures
    #[arg(long, value_name = "FILE")]
    parameters: Option<PathBuf>,

    /// The seed of the noise in tasks' durations [default: 1]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,

    /// Write the run's trace; or its graph, if FILE ends in .dot [env: NEARDAG_TRACE]
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,

    /// Write the results as CSV
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,

    /// Draw the results as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

/// The names that an option or else its variable gives, each once. The first of `all` is the default.
fn names(given: &[String], variable_name: &str, all: &[String]) -> Vec<String> {
    let listed = if given.is_empty() { variable(variable_name) } else { Some(given.join(",")) };
    let mut names = Vec::new();
    for name in
        listed.as_deref().unwrap_or(&all[0]).split(',').map(|name| name.trim().to_lowercase())
    {
        let meant = if name == "all" { all.to_vec() } else { vec![name] };
        for name in meant {
            if !names.contains(&name) {
                names.push(name);
            }
        }
    }
    names
}

/// The machine to simulate.
struct MachineOptions {
    simulator: Simulator,
    /// False for equal cores with free communication.
    has_topology: bool,
}

impl Simulate {
    pub(crate) fn run(self, json: bool) -> Result<(), Failure> {
        let mut parameters =
            self.parameters.as_ref().map(Parameters::read).transpose()?.unwrap_or_default();
        parameters.seed = self.seed.unwrap_or(parameters.seed);
        let trace_file = trace_file(self.trace.as_deref());
        let topology = self.topology.name();
        let inputs = [Some(&*self.graph), self.parameters.as_deref(), topology.as_deref()];
        let outputs = [&trace_file, &self.csv, &self.plot].map(Option::as_deref);
        let [trace, csv, plot] = OutputFile::check_all(outputs, &inputs)?;
        let workload = Workload::open(&self.graph, &parameters)?;
        if let Some(run) = workload.recorded_run().filter(|run| run.ranks > 1) {
            output::note(&format!("warning: this is one of {} ranks, simulated alone", run.ranks));
        }
        let MachineOptions { simulator, has_topology } = self.machine(&workload)?;
        let simulator = simulator.parameters(parameters.clone()).launch(self.launch);
        let runs = self.variants(&simulator.tracing(trace.is_some()))?;
        if trace.is_some() && runs.len() > 1 {
            return Err(Failure::input(
                "a trace is of one run; choose one scheduler and one placement",
            ));
        }
        let outcomes = runs.iter().map(|run| run.run(&workload)).collect::<Result<Vec<_>, _>>()?;

        if let Some((file, trace)) = trace_file.zip(outcomes[0].trace.as_ref()) {
            trace.save(file)?;
        }
        let title = self
            .graph
            .file_name()
            .filter(|_| self.graph.exists())
            .unwrap_or(self.graph.as_os_str());
        let title = format!("{} on {}", title.display(), count(outcomes[0].workers, "worker"));
        if let Some(file) = csv {
            file.write(|out| comparison::write_csv(&outcomes, out))?;
        }
        if let Some(file) = plot {
            file.write(|out| comparison::write_svg(&title, &outcomes, out))?;
        }
        if json {
            let mut report = outcome_json(&workload, &outcomes[0]);
            report["recorded_seconds"] = json!(workload.recorded_run().map(|run| run.seconds));
            report["dropped"] = json!(workload.recorded_run().map(|run| run.dropped));
            report["launch"] = json!(self.launch);
            report["parameters"] = json!(parameters);
            report["runs"] =
                outcomes.iter().map(|outcome| outcome_json(&workload, outcome)).collect();
            return output::print_json(&report);
        }
        output::print(
            &(self.heading(&workload, &outcomes[0], has_topology) + &results(&workload, &outcomes)),
        )
    }

    /// The number of workers, by its option or else its variable.
    fn workers(&self) -> Result<Option<usize>, Failure> {
        if self.workers.is_some() {
            return Ok(self.workers);
        }
        let Some(text) = variable("NEARDAG_WORKERS") else { return Ok(None) };
        match text.parse() {
            Ok(workers) => Ok(Some(workers)),
            Err(_) => {
                Err(Failure::input(format!("NEARDAG_WORKERS must be a whole number, not {text:?}")))
            }
        }
    }

    fn machine(&self, workload: &Workload) -> Result<MachineOptions, Failure> {
        let workers = self.workers()?;
        if self.topology.name().is_none()
            && let Some(cores) = workers.or(workload.recorded_run().map(|run| run.workers))
        {
            return Ok(MachineOptions {
                simulator: Simulator::with_cores(cores),
                has_topology: false,
            });
        }
        let topology = self.topology.builder().read_topology()?;
        for warning in topology.warnings() {
            output::note(&format!("warning: {warning}"));
        }
        let mut simulator = Simulator::on(topology);
        if let Some(workers) = workers {
            simulator = simulator.workers(workers);
        }
        Ok(MachineOptions { simulator, has_topology: true })
    }

    /// Each policy with each placement, all checked before any is run.
    fn variants(&self, machine: &Simulator) -> Result<Vec<Simulator>, Failure> {
        let schedulers: Vec<_> = Simulator::scheduler_names().map(String::from).collect();
        let placements: Vec<_> =
            Placement::each_kind().map(|placement| placement.to_string()).collect();
        let mut variants = Vec::new();
        for scheduler in names(&self.scheduler, "NEARDAG_SCHEDULER", &schedulers) {
            for placement in names(&self.placement, "NEARDAG_PLACEMENT", &placements) {
                let variant = machine
                    .clone()
                    .scheduler(&scheduler)
                    .placement(placement.parse().map_err(Failure::input)?);
                variant.check()?;
                variants.push(variant);
            }
        }
        Ok(variants)
    }

    fn heading(&self, workload: &Workload, outcome: &Outcome, has_topology: bool) -> String {
        let time = |time| time_text(time, outcome.unit);
        format!(
            "graph      {}: {}, {}\n\
             machine    simulated, {}{}\n\
             work       {}, with a critical path of {}\n\
             bound      {}\n",
            self.graph.display(),
            count(workload.tasks(), "task"),
            count(workload.edges(), "edge"),
            count(outcome.workers, "worker"),
            if has_topology { "" } else { " on equal cores with free communication" },
            time(outcome.work),
            time(outcome.critical_path),
            time(outcome.lower_bound),
        )
    }
}

fn time_text(time: f64, unit: Unit) -> String {
    match unit {
        Unit::Seconds => neardag_support::seconds_text(time),
        _ => format!("{} {}", number_text(time), unit.name()),
    }
}

fn over_bound(outcome: &Outcome) -> f64 {
    if outcome.lower_bound > 0.0 { outcome.makespan / outcome.lower_bound } else { 1.0 }
}

fn steals(outcome: &Outcome) -> u64 {
    outcome.steals.iter().map(|(_, steals)| steals).sum()
}

fn results(workload: &Workload, outcomes: &[Outcome]) -> String {
    let mut text = String::new();
    if let Some(run) = workload.recorded_run() {
        let time = time_text(run.seconds, Unit::Seconds);
        let label = if run.simulated { " (simulated)" } else { "" };
        text += &format!("recorded   {time}{label} on {}", count(run.workers, "worker"));
        if run.dropped > 0 {
            text += &format!("; {} later tasks are not in the trace", run.dropped);
        }
        text.push('\n');
    }
    let [outcome] = outcomes else { return text + &table(outcomes) };
    text += &format!(
        "makespan   {} (simulated), {:.3}× the bound, with {} and {}\n\
         data       {:.1}% of bytes local, {}, {}\n",
        time_text(outcome.makespan, outcome.unit),
        over_bound(outcome),
        outcome.scheduler,
        outcome.placement,
        100.0 * outcome.local_share,
        count(steals(outcome) as usize, "steal"),
        count(outcome.migrations as usize, "migration"),
    );
    let [core, l3, cold] =
        [outcome.core_bytes, outcome.l3_bytes, outcome.cold_bytes].map(|bytes| bytes as f64);
    if core + l3 + cold > 0.0 {
        let [core, l3] = [core, l3].map(|bytes| 100.0 * bytes / (core + l3 + cold));
        text +=
            &format!("caches     {core:.1}% of bytes in the core's cache, {l3:.1}% in its L3\n");
    }
    if outcome.is_limited_by_submission() {
        text += &format!(
            "\nSubmission limited this run: {:.0}% of the workers' time went to it, or to waiting \
             for it.\nTry larger tasks, launches, expanding tasks, replay, or a larger window.",
            100.0 * outcome.submission_share
        );
    }
    text
}

fn table(outcomes: &[Outcome]) -> String {
    let mut sorted: Vec<_> = outcomes.iter().collect();
    sorted.sort_by(|a, b| a.makespan.total_cmp(&b.makespan));
    let row = |outcome: &&Outcome| {
        let note = match &outcome.scheduler[..] {
            "heft" => "  offline",
            _ if outcome.is_limited_by_submission() => "  limited by submission",
            _ => "",
        };
        format!(
            "{:9}  {:14}  {:>18}  {:6.3}×  {:5.1}%  {:8}{note}\n",
            outcome.scheduler,
            outcome.placement.to_string(),
            time_text(outcome.makespan, outcome.unit),
            over_bound(outcome),
            100.0 * outcome.local_share,
            steals(outcome),
        )
    };
    let rows: String = sorted.iter().map(row).collect();
    format!("\nscheduler  placement       simulated makespan    bound   local    steals\n{rows}")
}

fn outcome_json(workload: &Workload, outcome: &Outcome) -> Value {
    json!({
        "simulated": true, "tasks": workload.tasks(), "edges": workload.edges(),
        "workers": outcome.workers, "scheduler": outcome.scheduler,
        "placement": outcome.placement.to_string(), "unit": outcome.unit.name(),
        "work": outcome.work, "critical_path": outcome.critical_path,
        "lower_bound": outcome.lower_bound, "makespan": outcome.makespan,
        "local_share": outcome.local_share, "steals": stats::steals_json(&outcome.steals),
        "core_bytes": outcome.core_bytes, "l3_bytes": outcome.l3_bytes,
        "cold_bytes": outcome.cold_bytes, "efficiency": outcome.efficiency(),
        "migrations": outcome.migrations, "submission_share": outcome.submission_share,
        "submission_limited": outcome.is_limited_by_submission(),
    })
}
