//! What everything costs in one simulation, in its own unit of time.

use std::time::Duration;

use neardag::policy::internal::Caches;
use neardag::policy::{Crew, Level, SMALLEST_LOCATED_BYTES, WorkerId, ZoneId};
use neardag::topology::{Topology, VpId};

use super::instructions;
use crate::workload::{Crossing, Role, TaskGraph, TaskSpec};
use crate::{Error, Graph, Parameters, Unit, Workload};

/// How the workload's tasks reach the workers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Submission {
    /// One by one, from the scope's submitter and from expanders.
    Tasks,
    /// As one launch for each step of this graph.
    Launches(Graph),
    /// The schedule is known in advance, so nothing is submitted or searched for.
    Offline,
}

pub(super) struct Model {
    pub(super) workload: Workload,
    pub(super) crew: Crew,
    pub(super) unit: Unit,
    pub(super) submission: Submission,
    /// The simulated time that one second is.
    pub(super) second: f64,
    /// The simulated time that one unit of the workload's work takes at speed 1.
    pub(super) work_unit: f64,
    /// By task, the factor by which noise lengthens it.
    pub(super) noise_factors: Vec<f32>,
    /// By worker, its relative speed.
    pub(super) speeds: Vec<f64>,
    /// The rates of memory, or `None` if communication is free.
    pub(super) memory: Option<MemoryModel>,
    /// The submitter's time for a task and for each access.
    submit: f64,
    /// Whether a trace gives the submitter's times instead.
    is_submission_measured: bool,
    /// Whether the submitter uses the caller's slot, which is worker 0.
    pub(super) uses_caller_slot: bool,
    pub(super) window: u64,
    pub(super) dispatch: f64,
    /// The time that a steal adds: within a zone, within a socket, and between sockets.
    steal: [f64; 3],
    /// The time to send a relay, and that a relay takes for each of its columns.
    pub(super) relay: f64,
    /// The time to move a cache line: within an L3, a zone and a socket, and between sockets.
    line: [f64; 4],
    /// By worker, the numbers of its core, L3, zone and socket.
    addresses: Vec<[u32; 4]>,
    /// The time of a policy's read, atomic update and lock, beside that of moving their lines.
    pub(super) queue_steps: [f64; 3],
    pub(super) search: f64,
    pub(super) wake: f64,
    pub(super) wake_call: f64,
}

/// The machine's memory. Rates are in bytes per unit of time.
pub(super) struct MemoryModel {
    pub(super) core_rate: f64,
    /// By channel, its rate: first the zones, and then the link from each socket to each.
    pub(super) rates: Vec<f64>,
    sockets: usize,
    socket_of_zone: Vec<usize>,
    pub(super) socket_of_worker: Vec<usize>,
}

impl MemoryModel {
    fn new(crew: &Crew, parameters: &Parameters, second: f64) -> Self {
        let topology = crew.topology();
        let rate = |gb_s: f64| gb_s * 1e9 / second;
        let socket = |vp: VpId| {
            let mut dag = topology.ancestors(vp).map(|vp| topology.vp(vp));
            dag.find(|vp| vp.level == Level::Socket).map(|vp| vp.index)
        };
        let sockets = topology.count(Level::Socket).max(1);
        let zones = topology.zones().iter().map(|zone| {
            if zone.is_high_bandwidth() {
                parameters.high_bandwidth_gb_s
            } else {
                parameters.zone_gb_s
            }
        });
        let links = std::iter::repeat_n(parameters.link_gb_s, sockets * sockets);
        // A zone that spans sockets is as near to one as to another, so no link leads to the zone.
        let socket_of_zone =
            topology.zones().iter().map(|zone| socket(zone.vp).unwrap_or(usize::MAX));
        Self {
            core_rate: rate(parameters.core_gb_s),
            rates: zones.chain(links).map(rate).collect(),
            sockets,
            socket_of_zone: socket_of_zone.collect(),
            socket_of_worker: crew.workers().map(|w| socket(crew.vp(w)).unwrap_or(0)).collect(),
        }
    }

    /// The link that an access crosses, if any: towards the worker if it reads, and otherwise away.
    pub(super) fn link(&self, worker: usize, zone: ZoneId, writes: bool) -> Option<usize> {
        let core = self.socket_of_worker[worker];
        let data = self.socket_of_zone[zone.0];
        let (from, to) = if writes { (core, data) } else { (data, core) };
        (data != usize::MAX && from != to)
            .then(|| self.socket_of_zone.len() + from * self.sockets + to)
    }
}

/// Each pair of sockets has a link, so more sockets would take more memory than any real machine
/// warrants.
const MOST_SOCKETS: usize = 256;

impl Model {
    /// Without `has_memory`, communication is free.
    pub(super) fn new(
        workload: &Workload,
        crew: Crew,
        parameters: &Parameters,
        has_memory: bool,
        submission: Submission,
    ) -> Result<Self, Error> {
        if crew.topology().count(Level::Socket) > MOST_SOCKETS {
            return Err(Error::Input(format!("the simulator takes up to {MOST_SOCKETS} sockets")));
        }
        let dag = &*workload.0;
        let recorded = workload.0.recorded.as_ref();
        let (unit, second, work_unit) = match (dag.unit, has_memory) {
            (Unit::Flops, false) => (Unit::Flops, parameters.core_gflops * 1e9, 1.0),
            (Unit::Flops, true) => (Unit::Seconds, 1.0, 1e-9 / parameters.core_gflops),
            (_, true) => (Unit::Seconds, 1.0, 1.0),
            (unit, false) => (unit, 1.0, 1.0),
        };
        let ns = second * 1e-9;
        // A bare graph on equal cores is the textbook's model, in which the runtime costs nothing.
        let ideal = dag.from_file && !has_memory;
        let cost = |given: Option<f64>, default: f64| {
            ns * given.unwrap_or(if ideal { 0.0 } else { default })
        };
        let default_window = (neardag::internal::WINDOW_PER_WORKER * crew.workers().len()) as u64;
        let window = parameters.window.or(recorded.and_then(|recorded| recorded.window));
        let measured = recorded.is_some() && parameters.submit_ns.is_none();
        let noise = parameters.noise.unwrap_or(if has_memory && recorded.is_none() {
            Parameters::NOISE
        } else {
            0.0
        });
        let mut chance = fastrand::Rng::with_seed(parameters.seed);
        let steal = parameters.steal_ns.or(has_memory.then_some(Parameters::STEAL_NS));
        let line = match (parameters.line_ns, parameters.steal_ns) {
            (Some(line), _) => line,
            (None, Some([zone, socket, far])) => [zone, zone, socket, far].map(|steal| steal / 3.0),
            (None, None) if has_memory => Parameters::LINE_NS,
            (None, None) => [0.0; 4],
        };
        let has_queue_costs = has_memory && parameters.search_ns != Some(0.0);
        let queue_steps = parameters.queue_ns.or(has_queue_costs.then_some(Parameters::QUEUE_NS));
        let usual_wake_call = Parameters::WAKE_CALL_NS.min(parameters.wake_ns);
        let wake_call = parameters.wake_call_ns.or(has_memory.then_some(usual_wake_call));
        let dispatch = cost(
            parameters.dispatch_ns,
            recorded.map_or(Parameters::DISPATCH_NS, |r| r.dispatch * 1e9),
        );
        let model = Self {
            submission,
            workload: workload.clone(),
            unit,
            second,
            work_unit,
            // The noise is exponentially distributed, with the mean `noise`.
            noise_factors: dag
                .tasks
                .iter()
                .map(|_| (1.0 - noise * (1.0 - chance.f64()).ln()) as f32)
                .collect(),
            speeds: speeds(&crew, parameters)?,
            memory: has_memory.then(|| MemoryModel::new(&crew, parameters, second)),
            submit: cost(parameters.submit_ns, Parameters::SUBMIT_NS),
            is_submission_measured: measured,
            uses_caller_slot: recorded.is_none_or(|recorded| recorded.uses_caller_slot),
            window: window.unwrap_or(if ideal { u64::MAX } else { default_window }),
            dispatch,
            relay: dispatch * instructions::RELAY / instructions::DISPATCH,
            line: line.map(|line| line * ns),
            addresses: crew.workers().map(|worker| address(&crew, worker)).collect(),
            steal: steal.unwrap_or_default().map(|steal| steal * ns),
            search: cost(parameters.search_ns, Parameters::SEARCH_NS),
            queue_steps: queue_steps.unwrap_or_default().map(|step| step * ns),
            wake: parameters.wake_ns * ns,
            wake_call: wake_call.unwrap_or(0.0) * ns,
            crew,
        };
        Ok(if submission == Submission::Offline {
            Self {
                submit: 0.0,
                is_submission_measured: false,
                window: u64::MAX,
                search: 0.0,
                ..model
            }
        } else {
            model
        })
    }

    pub(super) fn dag(&self) -> &TaskGraph {
        &self.workload.0
    }

    /// The time that submitting `task` by itself takes.
    pub(super) fn submit_time(&self, task: usize) -> f64 {
        let role = self.role(task);
        // A trace's launches were submitted point by point, and so its times for those do not count.
        if let Some(recorded) = self.dag().recorded.as_ref().filter(|_| self.is_submission_measured)
            && !matches!(role, Role::Point(..))
        {
            return recorded.submit[task] * self.second;
        }
        let shared = if self.dag().crossings.is_empty() { 0.0 } else { instructions::SHARED_TASK };
        self.submitters_time(match role {
            Role::Program | Role::Continuation | Role::Deferral => {
                shared + instructions::ACCESS * (1 + self.dag().accesses[task].len()) as f64
            }
            Role::Point(..) => instructions::LAUNCH,
            Role::Crossing(_) => match self.dag().crossing_of(task) {
                Some(Crossing::Expiry { .. }) => instructions::EXPIRY,
                _ => instructions::TRANSFER,
            },
            Role::Entry(_) | Role::Arrival | Role::Departure => instructions::GATE_SUBMISSION,
            // The runtime submits the exits and the end first, so the expander waits for their cost.
            Role::Expander(expansion) => {
                let exits = self.dag().expansions[expansion as usize].named;
                instructions::EXPANDING_TASK + instructions::GATE_SUBMISSION * f64::from(exits)
            }
            Role::Exit | Role::End(_) => 0.0,
        })
    }

    /// The time that a submitter takes for so many instructions.
    pub(super) fn submitters_time(&self, count: f64) -> f64 {
        self.submit * (count / instructions::ACCESS)
    }

    pub(super) fn time_of(&self, duration: Duration) -> f64 {
        duration.as_secs_f64() * self.second
    }

    /// How `task` is submitted. To an offline schedule, each task stands alone, and the runtime's own are only empty ones.
    pub(super) fn spec(&self, task: usize) -> TaskSpec {
        let spec = self.dag().tasks[task];
        if self.submission != Submission::Offline {
            return spec;
        }
        TaskSpec {
            role: Role::Program,
            parent: None,
            is_implied: false,
            holds_window: true,
            ..spec
        }
    }

    pub(super) fn role(&self, task: usize) -> Role {
        self.spec(task).role
    }

    /// The expansion that submits `task`, or `None` if the scope's submitter does.
    pub(super) fn parent(&self, task: usize) -> Option<u32> {
        self.spec(task).parent
    }

    /// Whether moving a cache line ever takes time.
    pub(super) fn lines_cost(&self) -> bool {
        self.line != [0.0; 4]
    }

    /// The time that a cache line takes between the cores of two workers.
    pub(super) fn line_time(&self, from: usize, to: usize) -> f64 {
        let [from, to] = [from, to].map(|worker| &self.addresses[worker]);
        match (0..4).rev().find(|&level| from[level] != to[level]) {
            Some(widest_difference) => self.line[widest_difference],
            None => 0.0,
        }
    }

    /// The bytes that must come from memory however the tasks are scheduled: each datum's first access,
    /// and every access to a datum that no cache can hold.
    fn least_traffic(&self) -> f64 {
        let caches = Caches::new(&self.crew);
        let largest = self.crew.workers().map(|w| caches.largest_bytes(w)).max().unwrap_or(0);
        let mut least = vec![f64::INFINITY; self.dag().data];
        let mut uncached = 0.0;
        for task in 0..self.dag().tasks.len() {
            for access in &self.dag().accesses[task] {
                let bytes = access.bytes as f64 * f64::from(self.noise_factors[task]);
                let least = &mut least[access.datum as usize];
                if access.bytes >= largest {
                    uncached += bytes;
                    *least = 0.0;
                } else if access.bytes >= SMALLEST_LOCATED_BYTES {
                    *least = least.min(bytes);
                }
            }
        }
        uncached + least.into_iter().filter(|bytes| bytes.is_finite()).sum::<f64>()
    }

    pub(super) fn steal_time(&self, within: Level) -> f64 {
        match within {
            Level::Machine if self.crew.topology().count(Level::Socket) > 1 => self.steal[2],
            Level::Machine | Level::Socket => self.steal[1],
            _ => self.steal[0],
        }
    }

    /// The bytes that a task moves through its core. Smaller data cost only their latency.
    fn traffic(&self, task: usize) -> f64 {
        let accesses = self.dag().accesses[task].iter();
        accesses.filter(|a| a.bytes >= SMALLEST_LOCATED_BYTES).map(|a| a.bytes as f64).sum()
    }

    /// A task's time on a core that has the machine to itself. Computing overlaps with moving.
    pub(super) fn time_alone(&self, task: usize, speed: f64) -> f64 {
        let moving =
            self.memory.as_ref().map_or(0.0, |memory| self.traffic(task) / memory.core_rate);
        let computing = self.dag().tasks[task].work * self.work_unit / speed;
        computing.max(moving) * f64::from(self.noise_factors[task])
    }

    pub(super) fn fastest(&self) -> f64 {
        self.speeds.iter().copied().fold(0.0, f64::max)
    }

    /// A task's time on the longest chain: its least, or its delay if it needs no worker.
    pub(super) fn least_time(&self, task: usize, fastest: f64) -> f64 {
        let spec = &self.dag().tasks[task];
        if spec.needs_worker() {
            self.time_alone(task, fastest)
        } else {
            spec.work * self.work_unit
        }
    }

    /// No schedule can beat the cores' total speed, or the zones' total rate.
    pub(super) fn least_time_for_all(&self) -> f64 {
        let tasks =
            (0..self.dag().tasks.len()).filter(|&task| self.dag().tasks[task].needs_worker());
        let fastest = self.fastest();
        let with_noise = |task: usize, amount: f64| amount * f64::from(self.noise_factors[task]);
        let work: f64 = tasks.clone().map(|t| with_noise(t, self.dag().tasks[t].work)).sum();
        let occupied: f64 = tasks.clone().map(|task| self.time_alone(task, fastest)).sum();
        let moving = self.memory.as_ref().map_or(0.0, |memory| {
            let zones = &memory.rates[..self.crew.topology().zones().len()];
            self.least_traffic() / zones.iter().sum::<f64>()
        });
        let computing = work * self.work_unit / self.speeds.iter().sum::<f64>();
        [computing, occupied / self.speeds.len() as f64, moving].into_iter().fold(0.0, f64::max)
    }
}

/// The numbers of a worker's core, L3, zone and socket. Without an L3, the zone stands for one.
fn address(crew: &Crew, worker: WorkerId) -> [u32; 4] {
    let topology = crew.topology();
    let above = |level| {
        let mut vps = topology.ancestors(crew.vp(worker)).map(|vp| topology.vp(vp));
        vps.find(|vp| vp.level == level).map_or(0, |vp| vp.index)
    };
    [crew.core(worker).0, above(Level::L3), crew.zone(worker).0, above(Level::Socket)]
        .map(|number| number as u32)
}

/// By worker, its relative speed. Workers that share a core share its speed.
fn speeds(crew: &Crew, parameters: &Parameters) -> Result<Vec<f64>, Error> {
    let topology = crew.topology();
    let kinds = match (&parameters.core_speeds, topology.core_kinds().len()) {
        (None, _) => speeds_by_clock(topology),
        (Some(given), kinds) if given.len() == kinds => given.clone(),
        (Some(given), kinds) => {
            let given = given.len();
            let cause =
                format!("core_speeds needs one entry for each kind of core: {kinds}, not {given}");
            return Err(Error::Input(cause));
        }
    };
    let mut sharers = vec![0.0; topology.cores().len()];
    for worker in crew.workers() {
        sharers[crew.core(worker).0] += 1.0;
    }
    let speed = |worker: WorkerId| {
        let core = crew.core(worker).0;
        kinds[topology.cores()[core].kind] / sharers[core]
    };
    Ok(crew.workers().map(speed).collect())
}

fn speeds_by_clock(topology: &Topology) -> Vec<f64> {
    let kinds = topology.core_kinds();
    let clocks = kinds.iter().map(|kind| kind.max_mhz.filter(|&mhz| mhz > 0).map(f64::from));
    let assumed =
        || (0..kinds.len()).rev().map(|steps| Parameters::SLOWER_KIND.powi(steps as i32)).collect();
    let clocks: Vec<_> = clocks.collect::<Option<_>>().unwrap_or_else(assumed);
    let fastest = clocks.iter().copied().fold(0.0, f64::max);
    clocks.iter().map(|clock| clock / fastest).collect()
}
