//! What a runtime's workers share.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crossbeam_utils::CachePadded;
use neardag_schedulers::Inlet;
use neardag_topology::{Crew, WorkerId, ZoneId};

use super::blocking::BlockingPool;
use super::core_sharing::CoreSharing;
use super::nested::NestedWork;
use super::outside::Outside;
use super::polling_turn::PollingTurn;
use crate::kernel::context::{ExecutionContext, Locator};
use crate::kernel::counters::Counters;
use crate::kernel::dispatch::Dispatcher;
use crate::kernel::machine::Machine;
use crate::kernel::observer::Observer;
use crate::kernel::poller::Poller;
use crate::kernel::token::Token;
use crate::memory::zones::Zones;
use crate::support::arena::Stable;
use crate::support::overflow::{Explain, Handler};
use crate::support::platform;
use crate::support::registry::Registry;
use crate::support::stack::StackSize;
use crate::support::warnings::Warnings;

pub(crate) struct Team {
    pub(crate) machine: Machine,
    pub(crate) dispatcher: Dispatcher,
    pub(crate) zones: Arc<Zones>,
    pub(crate) nested: NestedWork,
    pub(crate) outside: Arc<Outside>,
    /// By worker, spare ones included.
    pub(crate) counters: Box<[CachePadded<Counters>]>,
    pub(crate) pollers: Registry<Arc<dyn Poller>>,
    pub(super) polling_turn: PollingTurn,
    pub(crate) core_sharing: OnceLock<Arc<dyn CoreSharing>>,
    pub(crate) observers: Vec<Arc<dyn Observer>>,
    pub(crate) stack: StackSize,
    pub(crate) warnings: Warnings,
    /// `None` if the host handles a stack's overflow itself.
    overflow_handler: Option<Handler>,
    /// By CPU number, the nearest worker.
    worker_on_cpu: Vec<Option<WorkerId>>,
}

impl Team {
    /// Whether some observer works out the graph, and so must see each task.
    #[inline]
    pub(crate) fn is_graph_inferred(&self) -> bool {
        self.observers.iter().any(|observer| observer.infers_graph())
    }

    pub(crate) fn new(
        machine: Machine,
        inlet: Arc<dyn Inlet<Token>>,
        zones: Arc<Zones>,
        observers: Vec<Arc<dyn Observer>>,
        stack: StackSize,
        blocking_threads: usize,
    ) -> Self {
        let blocking = BlockingPool::new(blocking_threads, stack.bytes);
        Self {
            outside: Arc::new(Outside::new(blocking, Arc::clone(&machine.sleep))),
            dispatcher: Dispatcher::new(&machine, inlet),
            zones,
            nested: NestedWork::new(machine.worker_numbers()),
            counters: (0..machine.worker_numbers()).map(|_| CachePadded::default()).collect(),
            pollers: Registry::default(),
            polling_turn: PollingTurn::new(),
            core_sharing: OnceLock::new(),
            observers,
            stack,
            warnings: Warnings::default(),
            overflow_handler: Handler::install(),
            worker_on_cpu: workers_by_cpu(&machine.crew),
            machine,
        }
    }

    /// The number of workers, without the spare ones.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.machine.crew.workers().len()
    }

    /// Whether every worker sleeps, and none has been woken.
    pub(crate) fn is_everyone_parked(&self) -> bool {
        self.machine.sleep.is_everyone_parked()
            && self.core_sharing.get().is_none_or(|sharing| !sharing.is_borrowing())
    }

    /// The worker that is nearest to the calling thread's present CPU.
    pub(crate) fn worker_here(&self) -> Option<WorkerId> {
        *self.worker_on_cpu.get(platform::current_cpu()?)?
    }

    /// Runs `code`, during which an overflow of the stack with this `guard` calls `explain`.
    #[inline]
    pub(super) fn watch_stack(
        &self,
        guard: Range<usize>,
        explain: &Explain<'_>,
        code: impl FnOnce(),
    ) {
        match &self.overflow_handler {
            Some(handler) => handler.watch(guard, explain, code),
            None => code(),
        }
    }
}

impl Stable<Team> {
    /// The context of the tasks that `worker` runs.
    pub(super) fn context(self, worker: WorkerId, zone: ZoneId) -> ExecutionContext {
        let locator: &(dyn Locator + 'static) = &*self.zones;
        // SAFETY: A1; the counters, the caches and the zones are the team's.
        unsafe {
            ExecutionContext {
                worker,
                zone,
                is_spare: worker.0 >= self.size(),
                counters: Stable::new(&*self.counters[worker.0]),
                caches: Stable::new(&self.machine.caches),
                locator: self.zones.are_several().then(|| Stable::new(locator)),
            }
        }
    }
}

/// The table for [`Team::worker_here`]: a core's own worker if each has one, and otherwise the
/// first of its zone. The table is empty on an imposed topology.
fn workers_by_cpu(crew: &Crew) -> Vec<Option<WorkerId>> {
    let topology = crew.topology();
    let mut table = Vec::new();
    if !topology.is_this_machine() {
        return table;
    }
    let one_each = crew.workers().len() == topology.cores().len();
    for (index, core) in topology.cores().iter().enumerate() {
        let worker =
            if one_each { Some(WorkerId(index)) } else { crew.workers_of(core.zone).next() };
        for &cpu in &core.cpus {
            table.resize(table.len().max(cpu + 1), None);
            table[cpu] = worker;
        }
    }
    table
}
