//! A started runtime: its threads and engines, which last until its `Runtime` and owned scopes have all gone.

use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use neardag_topology::{Crew, cpu_list};

use super::builder::settings::Settings;
use super::threads::Starter;
use crate::engines::device::manager::DeviceManager;
use crate::engines::disk::DiskEngine;
use crate::engines::ranks::options::Options;
use crate::engines::ranks::world::World;
use crate::graph::life::SpareGraphs;
use crate::graph::services::Services;
use crate::kernel::machine::Machine;
use crate::kernel::observer::Observer;
use crate::memory::spill::paging::Spill;
use crate::observers::placement::PlacementLearning;
use crate::observers::sanitizer::Sanitizer;
use crate::observers::trace::file::TraceFile;
use crate::observers::trace::model::empty_trace;
use crate::observers::trace::tracer::Tracer;
use crate::observers::trace::{Trace, WorkerSite};
use crate::support::arena::Stable;
use crate::support::error::{Error, ErrorKind};
use crate::support::stack::{SpareStack, StackSize};
use crate::support::{platform, sanitizer};
use crate::workers::caller_slot::CallerSlot;
use crate::workers::team::Team;

pub(super) struct Instance {
    /// Declared first so that it is dropped before the services, which its graphs point to (A1).
    pub(super) spare_graphs: Arc<SpareGraphs>,
    threads: Vec<JoinHandle<()>>,
    pub(super) policy_name: String,
    pub(super) warnings: Vec<String>,
    pub(super) tracer: Option<Arc<Tracer>>,
    pub(super) trace_file: Option<TraceFile>,
    pub(super) device: Option<Arc<DeviceManager>>,
    pub(super) rank_options: Options,
    pub(super) world: OnceLock<Result<World, Error>>,
    pub(super) services: Arc<Services>,
}

impl Instance {
    pub(super) fn start(settings: Settings) -> Result<Self, Error> {
        let Settings { crew, scheduler, stack, .. } = settings;
        let workers = crew.workers().len();
        let mut warnings = crew.topology().warnings().to_vec();
        warnings.extend(crowding(&crew));
        warnings.extend(settings.warnings);
        let callers_stack = if settings.submitter_works { Some(map_stack(stack)?) } else { None };
        let caller_slot = CallerSlot::new(workers, callers_stack, Arc::clone(&settings.sleep));

        let zones = Arc::new(settings.zones);
        let mut observers = Vec::<Arc<dyn Observer>>::new();
        if let Some(tracer) = &settings.tracer {
            observers.push(Arc::clone(tracer) as _);
        }
        if zones.are_several() {
            observers.push(Arc::new(PlacementLearning(Arc::clone(&zones))));
        }
        if let Some(spill) = &zones.spill {
            observers.push(Arc::new(DiskEngine::new(Arc::clone(spill))));
        }
        if sanitizer::is_present() {
            observers.push(Arc::new(Sanitizer));
        }
        let cache_bytes_per_worker = neardag_schedulers::internal::cache_bytes_per_worker(&crew);
        let machine = Machine::new(crew, settings.spare_workers, settings.sleep);
        let services = Services {
            team: Team::new(
                machine,
                Arc::clone(&scheduler.inlet),
                zones,
                observers,
                stack,
                settings.blocking_threads,
            ),
            caller_slot,
            window: settings.window,
            budget_bytes: settings.budget_bytes,
            cache_bytes_per_worker,
            scope_states: Default::default(),
            activities: Default::default(),
        };
        // From here on, an early return drops the runtime, which ends the threads started so far.
        let mut runtime = Self {
            spare_graphs: Arc::new(SpareGraphs::new(workers + settings.spare_workers)),
            threads: Vec::new(),
            policy_name: settings.policy_name,
            warnings,
            tracer: settings.tracer,
            trace_file: None,
            device: None,
            rank_options: settings.rank_options,
            world: OnceLock::new(),
            services: Arc::new(services),
        };
        let services = runtime.services();
        let mut starter = Starter::new(services, &mut runtime.threads);
        starter.workers(&scheduler, &runtime.policy_name, settings.on_worker_start)?;
        if let Some(device) = settings.device {
            let device = DeviceManager::install(services, device, runtime.tracer.clone());
            runtime.device = Some(Arc::clone(&device));
            for index in 0..device.threads() {
                let device = Arc::clone(&device);
                let serve = move |started: &dyn Fn(_)| device.serve(index, started);
                starter.engine_thread(format!("neardag-dev-{index}"), serve)?;
            }
        }
        if let Some(spill) = &services.team.zones.spill {
            for (name, serve) in
                [("read", Spill::serve_as_reader as fn(&Spill)), ("write", Spill::serve_as_writer)]
            {
                let spill = Arc::clone(spill);
                starter.engine_thread(format!("neardag-{name}"), move |started| {
                    started(Ok(()));
                    serve(&spill);
                })?;
            }
        }
        if let Some(cause) = starter.wait()? {
            runtime.warnings.push(format!("workers are not pinned: {cause}"));
        }
        if let Some(period) = scheduler.maintenance {
            starter.helper(period)?;
        }
        starter.watchdog(runtime.rank_options.patience.clone())?;
        starter.wait()?;
        runtime.trace_file = settings.trace_file;
        Ok(runtime)
    }

    pub(super) fn services(&self) -> Stable<Services> {
        // SAFETY: A1; dropping the instance ends its threads first, and scopes borrow it or keep it.
        unsafe { Stable::new(&*self.services) }
    }

    /// Fails in a forked child, which has none of the runtime's threads.
    pub(super) fn check_process(&self) -> Result<(), Error> {
        self.services.team.machine.check_process()
    }

    /// The tracer, unless this is a forked child, where its lock may be held.
    pub(super) fn usable_tracer(&self) -> Option<&Tracer> {
        self.tracer.as_deref().filter(|_| self.check_process().is_ok())
    }

    pub(super) fn joined(&self) -> Option<&World> {
        self.world.get()?.as_ref().ok().filter(|_| self.check_process().is_ok())
    }

    pub(super) fn finish_trace(&self) -> Result<Option<Trace>, Error> {
        self.check_process()?;
        let Some(logs) = self.tracer.as_ref().and_then(|tracer| tracer.finish()) else {
            return Ok(None);
        };
        let (rank, ranks) =
            self.joined().map_or((0, 1), |world| (world.rank as usize, world.size as usize));
        let mut crew = empty_trace(&self.services.team.machine.crew);
        if let Some(device) = &self.device {
            for thread in 0..device.threads() {
                let zone = device.nearest_zone(thread).0;
                let nearest = crew.workers.iter().find(|site| site.zone == zone).copied();
                crew.workers.push(WorkerSite { device: true, ..nearest.unwrap_or_default() });
            }
        }
        let machine = &self.services.team.machine;
        for spare in 0..machine.spare_workers {
            let near = crew.workers[spare % machine.crew.workers().len()];
            crew.workers.push(WorkerSite { borrowed: true, ..near });
        }
        let trace = logs.assemble(Trace {
            rank,
            ranks,
            run: self.joined().map_or(0, |world| world.run),
            locality_assumed: !self.services.team.zones.steering.is_exact(),
            scheduler: self.policy_name.clone(),
            placement: self.services.team.zones.dealer.placement().to_string(),
            window: self.services.window,
            ..crew
        });
        if let Some(file) = self.trace_file.as_ref().and_then(|file| file.of_rank(rank)) {
            file.write(&trace)?;
        }
        Ok(Some(trace))
    }

    /// Keeps what the runtime's threads share from ever being dropped.
    fn leak_shared_state(&self) {
        std::mem::forget((Arc::clone(&self.services), Arc::clone(&self.spare_graphs)));
    }
}

fn map_stack(size: StackSize) -> Result<Box<SpareStack>, Error> {
    SpareStack::new(size).map(Box::new).map_err(|cause| {
        let advice = "lower the option stack_size, or NEARDAG_STACK_SIZE";
        let cause = format!("cannot map a stack of {} bytes: {cause}; {advice}", size.bytes);
        Error::new(ErrorKind::System, cause)
    })
}

/// The warning for a crew that is larger than its mask or its quota.
fn crowding(crew: &Crew) -> Option<String> {
    let topology = crew.topology();
    let workers = crew.workers().len();
    let cpus = topology.cpus();
    if topology.is_this_machine() && workers > cpus.len() {
        let mask = cpu_list(&cpus);
        let count = cpus.len();
        return Some(format!(
            "{workers} workers share the CPU mask {mask}, which has room for {count}"
        ));
    }
    let quota = topology.quota().filter(|quota| workers > quota.whole_cpus())?;
    Some(format!("{workers} workers share a cgroup quota of {} CPUs", quota.cpus))
}

impl Drop for Instance {
    fn drop(&mut self) {
        if self.check_process().is_err() {
            // A forked child has none of the threads, and any lock may be held for ever.
            std::mem::forget((std::mem::take(&mut self.threads), self.world.take()));
            return self.leak_shared_state();
        }
        if let Some(Ok(world)) = self.world.get_mut() {
            self.threads.extend(world.leave());
        }
        self.services.caller_slot.shut();
        if let Some(device) = &self.device {
            device.shut();
        }
        if let Some(spill) = &self.services.team.zones.spill {
            spill.shut();
        }
        for thread in &self.threads {
            thread.thread().unpark();
        }
        if self.threads.iter().any(platform::is_this_thread) {
            // A policy has dropped us on a thread that still uses the services, and that others may wait for.
            return self.leak_shared_state();
        }
        self.services.team.outside.blocking.shut();
        for thread in self.threads.drain(..) {
            _ = thread.join();
        }
        if self.trace_file.is_some() {
            _ = self.finish_trace();
        }
    }
}
