//! What a runtime's threads and scopes share.
#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use crossbeam_utils::CachePadded;
use neardag_schedulers::{Costs, Inlet, Placed};
use neardag_topology::{Crew, WorkerId, ZoneId};

use crate::device::station::Station;
use crate::numa::zones::Zones;
use crate::protocol::sleep::Sleep;
use crate::ranks::mailbox::Mailbox;
use crate::scope::graph::Graph;
use crate::scope::shared::Shared;
use crate::stats::Counters;
use crate::support::overflow::Handler;
use crate::support::stack::StackSize;
use crate::task::token::Token;
use crate::trace::tracer::Tracer;
use crate::warnings::Warnings;
use crate::worker::Worker;
use crate::worker::bound::Bound;
use crate::worker::nest::Nests;
use crate::worker::seat::Seat;
use crate::{Error, ErrorKind, platform};

pub(crate) struct Core {
    pub(crate) crew: Crew,
    pub(crate) zones: Arc<Zones>,
    pub(crate) costs: Costs,
    pub(crate) bound: Bound,
    pub(crate) inlet: Arc<dyn Inlet<Token>>,
    pub(crate) sleep: Arc<Sleep>,
    pub(crate) nests: Nests,
    pub(crate) seat: Seat,
    /// Once there are other ranks.
    pub(crate) mailbox: OnceLock<Arc<Mailbox>>,
    pub(crate) device: Option<Station>,
    pub(crate) tracer: Option<Arc<Tracer>>,
    pub(crate) counters: Box<[CachePadded<Counters>]>,
    /// By zone, the tasks that data from other ranks have made ready.
    pub(crate) activations: Box<[AtomicU64]>,
    /// The most unfinished tasks that a scope holds.
    pub(crate) window: u64,
    pub(crate) budget_bytes: u64,
    /// By CPU number, the nearest worker.
    pub(crate) worker_on_cpu: Vec<Option<WorkerId>>,
    pub(crate) fork_generation: u64,
    pub(crate) stack: StackSize,
    /// Unless the host handles a stack's overflow itself.
    pub(crate) overflow_handler: Option<Handler>,
    pub(crate) warnings: Warnings,
    #[expect(clippy::vec_box, reason = "a graph is large, and goes in and out whole")]
    pub(crate) spare_graphs: CachePadded<Mutex<Vec<Box<Graph>>>>,
    /// Every scope state ever made, so that none is freed while a worker may touch it (A1).
    pub(crate) scope_states: Mutex<Vec<Arc<Shared>>>,
}

impl Core {
    /// Fails in a forked child, which has none of the runtime's threads.
    #[inline]
    pub(crate) fn check_process(&self) -> Result<(), Error> {
        if self.fork_generation == platform::fork_generation() {
            return Ok(());
        }
        let cause = "this runtime was made before the process forked; make a new one in the child";
        Err(Error::new(ErrorKind::Forked, cause))
    }

    /// Makes sure that a worker will look for a task that has just been queued.
    #[inline]
    pub(crate) fn announce(&self, Placed { near, confined, insistent, .. }: Placed) {
        if insistent {
            self.sleep.wake_neighbour(near.0);
        }
        if confined { self.sleep.notify_group(near.0) } else { self.sleep.notify(near.0) }
    }

    /// Runs `code`, on the stack whose guard has these addresses, so that an overflow is explained.
    #[inline]
    pub(crate) fn watch_stack(&self, guard: std::ops::Range<usize>, code: impl FnOnce()) {
        let explain = |out: &mut dyn std::fmt::Write| {
            out.write_str("neardag: ")?;
            Worker::describe_running_task(out)?;
            write!(
                out,
                " has overflowed its stack of {} bytes; raise the option stack_size, or NEARDAG_STACK_SIZE",
                self.stack.bytes
            )
        };
        match &self.overflow_handler {
            Some(handler) => handler.watch(guard, &explain, code),
            None => code(),
        }
    }

    /// The device, for code that only a runtime with one can reach.
    pub(crate) fn station(&self) -> &Station {
        self.device.as_ref().expect("only a runtime with a device has tasks for one")
    }

    /// The zone with workers that is nearest to the device.
    pub(crate) fn device_zone(&self) -> ZoneId {
        self.costs.nearest(self.station().zone.unwrap_or(ZoneId(0)))
    }

    pub(crate) fn count_activation(&self, zone: ZoneId) {
        self.activations[zone.0].fetch_add(1, Relaxed);
    }

    /// The worker that is nearest to the calling thread's present CPU.
    pub(crate) fn worker_here(&self) -> Option<WorkerId> {
        *self.worker_on_cpu.get(platform::current_cpu()?)?
    }
}

/// The table for [`Core::worker_here`]: a core's own worker if each has one, and otherwise the
/// first of its zone. It is empty on an imposed topology.
pub(crate) fn workers_by_cpu(crew: &Crew) -> Vec<Option<WorkerId>> {
    let (topology, mut table) = (crew.topology(), Vec::new());
    let one_each = crew.workers().len() == topology.cores().len();
    for (index, core) in topology.cores().iter().enumerate().filter(|_| topology.is_this_machine())
    {
        let worker =
            if one_each { Some(WorkerId(index)) } else { crew.workers_of(core.zone).next() };
        for &cpu in &core.cpus {
            table.resize(table.len().max(cpu + 1), None);
            table[cpu] = worker;
        }
    }
    table
}
