//! A deterministic discrete-event simulator that drives the runtime's own policies, placement and protocols.

mod actors;
mod agenda;
mod channel;
mod cluster;
mod cluster_state;
mod data;
mod elsewhere;
mod engine;
mod event_loop;
mod expansion_state;
mod expansions;
mod heft;
mod idlers;
mod instructions;
mod launch_state;
mod launches;
mod lines;
mod model;
mod network;
mod outcome;
mod queues;
mod search;
mod simulation;
mod steps;
mod submitter;
mod temporaries;
mod timers;
mod token;
mod tracing;
mod workers;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use neardag::Placement;
use neardag::policy::internal::{Dealer, MOST_ZONES};
use neardag::policy::{self, Crew, Level, Policy, Scheduler};
use neardag::topology::Topology;
use neardag::trace::Trace;

use self::cluster::Stuck;
use self::cluster_state::Cluster;
use self::data::DataPlacement;
use self::model::{Model, Submission};
use self::network::Network;
pub use self::outcome::Outcome;
use self::simulation::{Counters, Simulation};
use self::token::Token;
use crate::workload::{Layout, chain};
use crate::{Error, Parameters, Workload, merge};

const HEFT: &str = "heft";
const MOST_WORKERS: usize = 4096;
const MOST_RANKS: usize = 1 << 14;
/// On all ranks together.
const MOST_WORKERS_IN_JOB: usize = 1 << 20;

/// Simulates a workload on some machine, under some policy and placement.
///
/// ```
/// use neardag::topology::Topology;
/// use neardag_lab::{Parameters, Simulator, Workload};
///
/// let graph = Workload::built_in("stencil_1d:128x20/4MiB", &Parameters::default())?;
/// let machine = Simulator::on(Topology::synthetic("pack:2 [numa] core:8 pu:1")?);
/// let near = machine.run(&graph)?;
/// let ws = machine.scheduler("ws").run(&graph)?;
/// assert!(near.lower_bound <= near.makespan && near.local_share > ws.local_share);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use = "options do nothing until a workload is run"]
pub struct Simulator {
    topology: Option<Arc<Topology>>,
    workers: Option<usize>,
    name: String,
    custom: Option<Arc<StartPolicy>>,
    placement: Placement,
    parameters: Parameters,
    tracing: bool,
    launch: bool,
    ranks: Option<usize>,
    weak_scaling: bool,
}

type StartPolicy = dyn Fn(&Crew) -> Scheduler<Token> + Send + Sync;

impl Simulator {
    /// Equal cores with free communication, under the default policy.
    pub fn with_cores(cores: usize) -> Self {
        Self {
            topology: None,
            workers: Some(cores),
            name: policy::NAMES[0].into(),
            custom: None,
            placement: Placement::default(),
            parameters: Parameters::default(),
            tracing: false,
            launch: false,
            ranks: None,
            weak_scaling: false,
        }
    }

    /// A machine, with a worker on each core.
    pub fn on(topology: impl Into<Arc<Topology>>) -> Self {
        Self { topology: Some(topology.into()), workers: None, ..Self::with_cores(0) }
    }

    /// The names that [`scheduler`](Self::scheduler) takes: the runtime's, and `heft`.
    pub fn scheduler_names() -> impl Iterator<Item = &'static str> {
        policy::NAMES.iter().copied().chain([HEFT])
    }

    /// The number of workers, from 1 to 4,096 or the number of cores.
    pub fn workers(self, workers: usize) -> Self {
        Self { workers: Some(workers), ..self }
    }

    /// The number of ranks, up to 16,384, each of which has this machine and these workers. The default is
    /// [that of the workload](Workload::ranks). Only a built-in pattern or factorisation can have another.
    pub fn ranks(self, ranks: usize) -> Self {
        Self { ranks: Some(ranks), ..self }
    }

    /// Whether a built-in graph grows with the ranks, so that each has as many data as one has alone: a pattern in
    /// width, and a matrix in order.
    pub fn weak_scaling(self, weak_scaling: bool) -> Self {
        Self { weak_scaling, ..self }
    }

    /// A built-in policy, by name.
    pub fn scheduler(self, name: &str) -> Self {
        Self { name: name.trim().to_lowercase(), custom: None, ..self }
    }

    /// A policy of your own: any that [`neardag::Builder::policy`] takes.
    pub fn policy(self, policy: impl Policy) -> Self {
        let name = policy.name().to_owned();
        Self { name, custom: Some(Arc::new(move |crew| policy.start(crew))), ..self }
    }

    /// How the workload's data are placed.
    pub fn placement(self, placement: Placement) -> Self {
        Self { placement, ..self }
    }

    /// The figures of the machine and the runtime.
    pub fn parameters(self, parameters: Parameters) -> Self {
        Self { parameters, ..self }
    }

    /// Whether the outcome is to have a trace.
    pub fn tracing(self, tracing: bool) -> Self {
        Self { tracing, ..self }
    }

    /// Whether each step of the workload is submitted as one launch. The workload must then be a
    /// built-in pattern other than `tree`.
    pub fn launch(self, launch: bool) -> Self {
        Self { launch, ..self }
    }

    /// How the tasks of `workload` are to be submitted.
    fn submission(&self, workload: &Workload) -> Result<Submission, Error> {
        let refuse = |cause: &str| Err(Error::Input(format!("cannot launch this graph: {cause}")));
        let online = match workload.0.steps {
            _ if !self.launch => Submission::Tasks,
            None => {
                return refuse("it has no steps; only a pattern such as stencil_1d:128x100 has");
            }
            Some(graph) if graph.projection(1).is_none() => {
                return refuse(&format!(
                    "the inputs of {} do not lie at fixed offsets from a point",
                    graph.pattern().name()
                ));
            }
            // Points that have transfers are submitted one by one.
            Some(_) if workload.ranks() > 1 => Submission::Tasks,
            Some(graph) => Submission::Launches(graph),
        };
        let is_offline = self.custom.is_none() && self.name == HEFT;
        if is_offline && workload.ranks() > 1 {
            return Err(Error::Input("heft plans for one rank; choose another scheduler".into()));
        }
        Ok(if is_offline { Submission::Offline } else { online })
    }

    /// Checks the options, as [`run`](Self::run) does first.
    ///
    /// # Errors
    /// If an option is not acceptable.
    pub fn check(&self) -> Result<(), Error> {
        self.crew().map(drop)
    }

    fn crew(&self) -> Result<Crew, Error> {
        self.parameters.check()?;
        if self.custom.is_none() && !Self::scheduler_names().any(|name| name == self.name) {
            let names = Self::scheduler_names().collect::<Vec<_>>().join(", ");
            return Err(Error::Input(format!(
                "there is no scheduler {:?}; choose from: {names}",
                self.name
            )));
        }
        let cores = self.topology.as_ref().map_or(0, |topology| topology.cores().len());
        let workers = self.workers.unwrap_or(cores);
        let most = MOST_WORKERS.max(cores);
        if !(1..=most).contains(&workers) {
            return Err(Error::Input(format!(
                "the number of workers must be from 1 to {most}, not {workers}"
            )));
        }
        let ranks = self.ranks.unwrap_or(1);
        if !(1..=MOST_RANKS).contains(&ranks) {
            return Err(Error::Input(format!(
                "the number of ranks must be from 1 to {MOST_RANKS}, not {ranks}"
            )));
        }
        if ranks * workers > MOST_WORKERS_IN_JOB {
            let job = format!("{ranks} ranks of {workers} workers");
            return Err(Error::Input(format!(
                "{job} are over {MOST_WORKERS_IN_JOB} workers in all"
            )));
        }
        let flat = || Topology::synthetic(&format!("core:{workers} pu:1")).map(Arc::new);
        let topology =
            self.topology.clone().map_or_else(flat, Ok).map_err(|e| Error::Input(e.to_string()))?;
        if topology.zones().len() > MOST_ZONES {
            return Err(Error::Input(format!("the simulator takes up to {MOST_ZONES} zones")));
        }
        let crew = Crew::new(topology, workers);
        if let Some(objection) = Dealer::new(&crew, self.placement).objection(self.placement) {
            return Err(Error::Input(objection));
        }
        Ok(crew)
    }

    /// Simulates a run. The same options and workload always give the same outcome.
    ///
    /// # Errors
    /// If an option is not acceptable, the workload cannot be launched as asked, or the policy panics
    /// or loses a task.
    pub fn run(&self, workload: &Workload) -> Result<Outcome, Error> {
        if workload.0.recorded.as_ref().is_some_and(|recorded| recorded.lacks_inner_tasks) {
            let cause = "the trace has expanding tasks, and does not say what the tasks inside them waited for";
            return Err(Error::Input(cause.into()));
        }
        let crew = self.crew()?;
        let ranks = self.ranks.unwrap_or(workload.ranks()) as u32;
        let workload = workload
            .for_layout(Layout { ranks, workers: crew.workers().len() }, self.weak_scaling)?;
        let submission = self.submission(&workload)?;
        let model = |(workload, rank)| {
            // Each rank has noise of its own.
            let parameters = Parameters {
                seed: self.parameters.seed.wrapping_add(rank),
                ..self.parameters.clone()
            };
            Model::new(workload, crew.clone(), &parameters, self.topology.is_some(), submission)
        };
        let models =
            workload.of_each_rank().iter().zip(0..).map(model).collect::<Result<Vec<_>, _>>()?;
        let blame = |fault: String| Error::Policy(format!("policy {:?} {fault}", self.name));
        let simulate = || {
            let network = Network::new(&self.parameters, &models[0], models.len());
            let mut cluster =
                Cluster::new(models.iter().map(|model| self.start_rank(model)).collect(), network);
            match cluster.run(self.lead_time(&workload, &models[0])) {
                Ok(()) => self.outcome(&workload, cluster),
                Err(Stuck::LostTasks(tasks)) => {
                    Err(blame(format!("never gave out {tasks} of the tasks that it was given")))
                }
                Err(Stuck::Ranks(cause)) => {
                    Err(Error::Input(format!("the trace cannot be simulated: {cause}")))
                }
            }
        };
        catch_unwind(AssertUnwindSafe(simulate)).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("with no message");
            Err(blame(format!("panicked: {text}")))
        })
    }

    fn start_rank<'m>(&self, model: &'m Model) -> Simulation<'m> {
        let mut data = DataPlacement::new(model, self.placement);
        let custom = self.custom.as_ref().map(|start| start(&model.crew));
        let scheduler = custom.or_else(|| policy::by_name(&self.name, &model.crew));
        let scheduler = scheduler.unwrap_or_else(|| heft::start(model, &mut data));
        Simulation::new(model, scheduler, data, self.tracing.then(|| tracing::blank(model)))
    }

    /// What a rank's submitter spends on the other ranks' points. It goes through them once for each of the two rows.
    fn lead_time(&self, workload: &Workload, model: &Model) -> f64 {
        let launched = workload.0.steps.filter(|_| self.launch && workload.ranks() > 1);
        let points = launched.map_or(0, |graph| 2 * graph.width());
        model.submitters_time(instructions::SURVEYED_POINT * f64::from(points))
    }

    fn job_trace(&self, ranks: Vec<Simulation<'_>>) -> Result<Trace, Error> {
        let size = ranks.len();
        let finish = |(rank, Simulation { model, trace, .. }): (usize, Simulation<'_>)| {
            let mut trace = trace.expect("the ranks were traced");
            tracing::finish(&mut trace, model, rank);
            trace.ranks = size;
            trace.scheduler = self.name.clone();
            trace.placement = self.placement.to_string();
            trace
        };
        merge::join(ranks.into_iter().enumerate().map(finish).collect())
    }

    fn outcome(
        &self,
        workload: &Workload,
        Cluster { ranks, network, now: makespan, .. }: Cluster<'_>,
    ) -> Result<Outcome, Error> {
        let ranks: Vec<_> = ranks.into_iter().map(|rank| rank.simulation).collect();
        let model = ranks[0].model;
        let total =
            |part: fn(&Counters) -> f64| ranks.iter().map(|rank| part(&rank.counters)).sum::<f64>();
        let count = |part: &dyn Fn(&Counters) -> u64| {
            ranks.iter().map(|rank| part(&rank.counters)).fold(0, u64::saturating_add)
        };
        let local_bytes = total(|own| own.local_bytes);
        let remote_bytes = total(|own| own.remote_bytes);
        let workers = model.crew.workers().len();
        let all_time = (workers * ranks.len()) as f64 * makespan;
        // The bound and the makespan are sums in different orders, so rounding alone can put the
        // bound just above the makespan.
        let bound = lower_bound(&ranks);
        let is_rounding = (makespan..=makespan * (1.0 + 1e-9)).contains(&bound);
        Ok(Outcome {
            scheduler: self.name.clone(),
            placement: self.placement,
            workers,
            ranks: ranks.len(),
            weak_scaling: self.weak_scaling,
            tasks: workload.tasks(),
            edges: workload.edges(),
            messages: network.messages,
            network_bytes: network.bytes,
            unit: model.unit,
            work: workload.work() * model.work_unit,
            critical_path: workload.critical_path() * model.work_unit,
            lower_bound: if is_rounding { makespan } else { bound },
            makespan,
            local_share: if remote_bytes > 0.0 {
                local_bytes / (local_bytes + remote_bytes)
            } else {
                1.0
            },
            core_cache_bytes: count(&|own| own.core_cache_bytes),
            l3_bytes: count(&|own| own.l3_bytes),
            cold_bytes: count(&|own| own.cold_bytes),
            steals: Level::ALL
                .iter()
                .map(|&level| (level, count(&|own| own.steals[level as usize])))
                .collect(),
            migrations: ranks.iter().map(|rank| rank.data.migrations).sum(),
            submission_share: if makespan > 0.0 {
                total(|own| own.lost_to_submission) / all_time
            } else {
                0.0
            },
            trace: self.tracing.then(|| self.job_trace(ranks)).transpose()?,
        })
    }
}

/// No schedule can beat the longest chain, or what the busiest rank's cores and zones can do.
fn lower_bound(ranks: &[Simulation<'_>]) -> f64 {
    let dags: Vec<_> = ranks.iter().map(|rank| rank.model.dag()).collect();
    let fastest = ranks[0].model.fastest();
    let chain = chain::longest(&dags, |rank, task| ranks[rank].model.least_time(task, fastest));
    ranks.iter().map(|rank| rank.model.least_time_for_all()).fold(chain, f64::max)
}

impl fmt::Debug for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulator").field("scheduler", &self.name).finish_non_exhaustive()
    }
}
