//! `neardag simulate`.

mod results;

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use neardag::Placement;
use neardag::trace::Trace;
use neardag_lab::internal::{parse_rate, parse_time};
use neardag_lab::{Outcome, Parameters, Simulator, Workload, comparison, scaling};
use neardag_support::variable;
use serde_json::json;

use crate::failure::Failure;
use crate::options::{TopologyOption, trace_file};
use crate::output;
use crate::output_file::OutputFile;

#[derive(Args)]
pub(crate) struct Simulate {
    /// A trace; a .stg, WfFormat, DAX or DOT file; or a built-in graph, such as cholesky:32768/512 or
    /// stencil_1d:1024x100/4MiB
    graph: PathBuf,

    /// Workers on each rank, or a list for a scaling curve. With no topology, they are equal cores with free
    /// communication [default: those of a trace, or one per core of the topology or this machine] [env: NEARDAG_WORKERS]
    #[arg(long, value_name = "N", value_delimiter = ',')]
    workers: Vec<usize>,

    /// Ranks, each with the given topology and workers; or a list for a scaling curve [default: those of a trace, or 1]
    #[arg(long, value_name = "N", value_delimiter = ',')]
    ranks: Vec<usize>,

    /// Let a built-in graph grow with the ranks: a pattern in width, and a matrix in order
    #[arg(long, requires = "ranks")]
    weak: bool,

    /// The network's latency [default: 1.5us]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    latency: Option<f64>,

    /// What each rank can send and receive, such as 12.5GB/s or 100Gbit/s [default: 12.5GB/s]
    #[arg(long, value_name = "RATE", value_parser = parse_rate)]
    bandwidth: Option<f64>,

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

    /// Draw the results as SVG: makespans, or for a curve speed-up and efficiency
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

/// Each once, in the order given. An empty list gives `None`, for the default.
fn each_once(counts: &[usize]) -> Vec<Option<usize>> {
    let firsts =
        counts.iter().enumerate().filter(|&(place, count)| !counts[..place].contains(count));
    if counts.is_empty() { vec![None] } else { firsts.map(|(_, &count)| Some(count)).collect() }
}

/// The machines to simulate.
struct Machines {
    simulators: Vec<Simulator>,
    /// False for equal cores with free communication.
    have_topology: bool,
}

impl Simulate {
    pub(crate) fn run(self, json: bool) -> Result<(), Failure> {
        let parameters = self.parameters()?;
        let trace_file = trace_file(self.trace.as_deref());
        let topology = self.topology.name();
        let mut inputs = vec![Some(&*self.graph), self.parameters.as_deref(), topology.as_deref()];
        let outputs = [&trace_file, &self.csv, &self.plot].map(Option::as_deref);
        OutputFile::check_all(outputs, &inputs)?;
        let workload = Workload::open(&self.graph, &parameters)?;
        let other_ranks: Vec<_> =
            (1..workload.ranks()).map(|rank| Trace::file_of_rank(&self.graph, rank)).collect();
        inputs.extend(other_ranks.iter().map(|file| Some(&**file)));
        let [trace, csv, plot] = OutputFile::check_all(outputs, &inputs)?;
        let mut notes = workload.notes().to_vec();
        for note in &notes {
            output::note(&format!("note: {note}"));
        }
        if let Some(run) = workload.recorded_run().filter(|run| run.ranks > workload.ranks()) {
            let warning = format!(
                "this is one of {} ranks, simulated alone; for the whole job, name rank 0's trace with the others beside it",
                run.ranks
            );
            output::note(&format!("warning: {warning}"));
            notes.push(warning);
        }
        let Machines { simulators, have_topology } = self.machines(&workload)?;
        let with_options = |simulator: Simulator| {
            simulator
                .parameters(parameters.clone())
                .launch(self.launch)
                .weak_scaling(self.weak)
                .tracing(trace.is_some())
        };
        let machines: Vec<_> = simulators.into_iter().map(with_options).collect();
        let most_ranks = self.ranks.iter().copied().max().unwrap_or(workload.ranks());
        let runs = self.variants(&machines, most_ranks)?;
        if trace.is_some() && runs.len() > 1 {
            return Err(Failure::input(
                "a trace is of one run; choose one scheduler, one placement and one machine",
            ));
        }
        let outcomes = runs.iter().map(|run| run.run(&workload)).collect::<Result<Vec<_>, _>>()?;

        if let Some((file, trace)) = trace_file.zip(outcomes[0].trace.as_ref()) {
            trace.save(file)?;
        }
        if let Some(file) = csv {
            file.write(|out| comparison::write_csv(&outcomes, out))?;
        }
        if let Some(file) = plot {
            file.write(|out| self.draw(&outcomes, out))?;
        }
        if json {
            let runs = results::json(&outcomes);
            let mut report = runs[0].clone();
            report["recorded_seconds"] = json!(workload.recorded_run().map(|run| run.seconds));
            report["dropped"] = json!(workload.recorded_run().map(|run| run.dropped));
            report["launch"] = json!(self.launch);
            report["weak"] = json!(self.weak);
            report["notes"] = json!(notes);
            report["parameters"] = json!(parameters);
            report["runs"] = json!(runs);
            return output::print_json(&report);
        }
        let heading =
            results::heading(&self.graph.to_string_lossy(), &outcomes, &parameters, have_topology);
        output::print(&(heading + &results::text(&workload, &outcomes)))
    }

    /// The file's parameters, with what the options override.
    fn parameters(&self) -> Result<Parameters, Failure> {
        let mut parameters =
            self.parameters.as_ref().map(Parameters::read).transpose()?.unwrap_or_default();
        parameters.seed = self.seed.unwrap_or(parameters.seed);
        parameters.network_latency_ns =
            self.latency.map_or(parameters.network_latency_ns, |seconds| seconds * 1e9);
        parameters.network_gb_s =
            self.bandwidth.map_or(parameters.network_gb_s, |bytes| bytes / 1e9);
        Ok(parameters)
    }

    fn draw(&self, outcomes: &[Outcome], out: &mut dyn Write) -> io::Result<()> {
        let name = self
            .graph
            .file_name()
            .filter(|_| self.graph.exists())
            .unwrap_or(self.graph.as_os_str());
        if results::are_a_curve(outcomes) {
            let growth = if self.weak { " a rank" } else { "" };
            return scaling::write_svg(&format!("{}{growth}", name.display()), outcomes, out);
        }
        comparison::write_svg(
            &format!("{} on {}", name.display(), results::machine_text(&outcomes[0])),
            outcomes,
            out,
        )
    }

    /// The numbers of workers, by their option or else its variable.
    fn workers(&self) -> Result<Vec<usize>, Failure> {
        let Some(text) = variable("NEARDAG_WORKERS").filter(|_| self.workers.is_empty()) else {
            return Ok(self.workers.clone());
        };
        let refusal =
            |_| Failure::input(format!("NEARDAG_WORKERS must be a whole number, not {text:?}"));
        Ok(vec![text.parse().map_err(refusal)?])
    }

    fn machines(&self, workload: &Workload) -> Result<Machines, Failure> {
        let mut workers = self.workers()?;
        if self.topology.name().is_none() && workers.is_empty() {
            workers.extend(workload.recorded_run().map(|run| run.workers_per_rank));
        }
        let have_topology = self.topology.name().is_some() || workers.is_empty();
        let machine = if have_topology {
            let topology = self.topology.builder().read_topology()?;
            for warning in topology.warnings() {
                output::note(&format!("warning: {warning}"));
            }
            Simulator::on(topology)
        } else {
            Simulator::with_cores(1)
        };
        let mut simulators = Vec::new();
        for workers in each_once(&workers) {
            let machine =
                workers.map_or(machine.clone(), |workers| machine.clone().workers(workers));
            let on_ranks =
                |ranks: Option<usize>| machine.clone().ranks(ranks.unwrap_or(workload.ranks()));
            simulators.extend(each_once(&self.ranks).into_iter().map(on_ranks));
        }
        Ok(Machines { simulators, have_topology })
    }

    /// Each policy with each placement on each machine, all checked before any is run.
    fn variants(
        &self,
        machines: &[Simulator],
        most_ranks: usize,
    ) -> Result<Vec<Simulator>, Failure> {
        // `all` leaves out what can only be refused.
        let applies = |name: &&str| most_ranks == 1 || *name != "heft";
        let schedulers: Vec<_> =
            Simulator::scheduler_names().filter(applies).map(String::from).collect();
        let placements: Vec<_> =
            Placement::each_kind().map(|placement| placement.to_string()).collect();
        let mut variants = Vec::new();
        for scheduler in names(&self.scheduler, "NEARDAG_SCHEDULER", &schedulers) {
            for placement in names(&self.placement, "NEARDAG_PLACEMENT", &placements) {
                let placement = placement.parse().map_err(Failure::input)?;
                for machine in machines {
                    let variant = machine.clone().scheduler(&scheduler).placement(placement);
                    variant.check()?;
                    variants.push(variant);
                }
            }
        }
        Ok(variants)
    }
}
