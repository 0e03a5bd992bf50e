//! A deterministic discrete-event simulator that drives the runtime's own policies and placement.

mod actors;
mod channel;
mod data;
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
mod outcome;
mod queues;
mod search;
mod simulation;
mod steps;
mod submitter;
mod timers;
mod token;
mod workers;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use neardag::Placement;
use neardag::policy::internal::{Dealer, MOST_ZONES};
use neardag::policy::{self, Crew, Level, Policy, Scheduler};
use neardag::topology::Topology;
use neardag::trace::{TaskRun, Trace};

use self::data::DataPlacement;
use self::event_loop::LostTasks;
use self::model::{Model, Submission};
pub use self::outcome::Outcome;
use self::simulation::{Counters, Simulation};
use self::token::Token;
use crate::{Error, Parameters, Workload};

const HEFT: &str = "heft";
const MOST_WORKERS: usize = 4096;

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
            Some(graph) => Submission::Launches(graph),
        };
        let is_offline = self.custom.is_none() && self.name == HEFT;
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
        let has_memory = self.topology.is_some();
        let submission = self.submission(workload)?;
        let model = Model::new(workload, self.crew()?, &self.parameters, has_memory, submission)?;
        let blame = |fault: String| Error::Policy(format!("policy {:?} {fault}", self.name));
        let simulate = || {
            let mut data = DataPlacement::new(&model, self.placement);
            let custom = self.custom.as_ref().map(|start| start(&model.crew));
            let scheduler = custom.or_else(|| policy::by_name(&self.name, &model.crew));
            let scheduler = scheduler.unwrap_or_else(|| heft::start(&model, &mut data));
            let trace = self.tracing.then(|| self.blank_trace(&model));
            let mut simulation = Simulation::new(&model, scheduler, data, trace);
            match simulation.run() {
                Ok(()) => Ok(self.outcome(simulation)),
                Err(LostTasks(tasks)) => {
                    Err(blame(format!("never gave out {tasks} of the tasks that it was given")))
                }
            }
        };
        catch_unwind(AssertUnwindSafe(simulate)).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("with no message");
            Err(blame(format!("panicked: {text}")))
        })
    }

    /// A trace with every task, but none of their times or data.
    fn blank_trace(&self, model: &Model) -> Trace {
        let dag = model.dag();
        let mut trace = neardag::internal::empty_trace(&model.crew);
        trace.simulated = true;
        trace.locality_assumed = true;
        trace.scheduler = self.name.clone();
        trace.placement = self.placement.to_string();
        trace.window = model.window;
        trace.names = dag.names.clone();
        trace.tasks.extend(dag.tasks.iter().enumerate().map(|(task, spec)| {
            let mut run = TaskRun::default();
            run.name = spec.name;
            run.priority = spec.priority;
            run.after = dag.after[task].to_vec();
            run
        }));
        trace
    }

    fn outcome(
        &self,
        Simulation { model, counters, data, mut trace, .. }: Simulation<'_>,
    ) -> Outcome {
        let Counters { makespan, local_bytes, remote_bytes, steals, lost_to_submission, .. } =
            counters;
        let workers = model.crew.workers().len();
        if let Some(trace) = &mut trace {
            trace.spans.sort_by_cached_key(|span| span.start_ns);
        }
        // The bound and the makespan are sums in different orders, so rounding alone can put the
        // bound just above the makespan.
        let bound = model.lower_bound();
        let is_rounding = (makespan..=makespan * (1.0 + 1e-9)).contains(&bound);
        Outcome {
            scheduler: self.name.clone(),
            placement: self.placement,
            workers,
            unit: model.unit,
            work: model.workload.work() * model.work_unit,
            critical_path: model.workload.critical_path() * model.work_unit,
            lower_bound: if is_rounding { makespan } else { bound },
            makespan,
            local_share: if remote_bytes > 0.0 {
                local_bytes / (local_bytes + remote_bytes)
            } else {
                1.0
            },
            core_bytes: counters.core_bytes,
            l3_bytes: counters.l3_bytes,
            cold_bytes: counters.cold_bytes,
            steals: Level::ALL.iter().copied().zip(steals).collect(),
            migrations: data.migrations,
            submission_share: if makespan > 0.0 {
                lost_to_submission / (workers as f64 * makespan)
            } else {
                0.0
            },
            trace,
        }
    }
}

impl fmt::Debug for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulator").field("scheduler", &self.name).finish_non_exhaustive()
    }
}
