//! The options that every command that runs tasks has.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use clap::{Args, ValueEnum};
use neardag::ranks::ReceiveNear;
use neardag::{Builder, Placement, Runtime};
use neardag_linalg::Offload;
use neardag_support::variable;

use crate::failure::Failure;
use crate::output;
use crate::output_file::refuse_overlap;

/// The trace's file, by its option or else its variable.
pub(crate) fn trace_file(option: Option<&Path>) -> Option<PathBuf> {
    option.map(PathBuf::from).or_else(|| variable("NEARDAG_TRACE").map(PathBuf::from))
}

#[derive(Args, Default)]
pub(crate) struct TopologyOption {
    /// Use another machine's shape: an hwloc XML file, or a string such as
    /// "pack:2 [numa] core:4 pu:1" [env: NEARDAG_TOPOLOGY]
    #[arg(long, value_name = "FILE|SYNTHETIC")]
    topology: Option<String>,
}

impl TopologyOption {
    /// The file or the string, by the option or else its variable.
    pub(crate) fn name(&self) -> Option<PathBuf> {
        self.topology.clone().or_else(|| variable("NEARDAG_TOPOLOGY")).map(PathBuf::from)
    }

    pub(crate) fn builder(&self) -> Builder {
        match &self.topology {
            Some(topology) => Runtime::builder().topology(topology),
            None => Runtime::builder(),
        }
    }
}

#[derive(Args, Default)]
#[command(next_help_heading = "Runtime options")]
pub(crate) struct RuntimeOptions {
    /// Threads that compute [default: one per usable core] [env: NEARDAG_WORKERS]
    #[arg(long, value_name = "N")]
    workers: Option<usize>,

    /// The policy: near, lfq, pbq, ltq, lhq, gather, dmdas, isolated, ws or fifo
    /// [default: near] [env: NEARDAG_SCHEDULER]
    #[arg(long, value_name = "NAME")]
    scheduler: Option<String>,

    /// Where buffers go: auto, deal, blocks, interleave, first-touch, high-bandwidth or zone:N
    /// [default: auto] [env: NEARDAG_PLACEMENT]
    #[arg(long, value_name = "NAME")]
    placement: Option<Placement>,

    /// Record the run, for `neardag report` and Perfetto; or its graph, if FILE ends in .dot
    /// [env: NEARDAG_TRACE]
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,

    /// Where data from other ranks go: consumer, nic or zone:N [default: consumer]
    /// [env: NEARDAG_RECEIVE_NEAR]
    #[arg(long, value_name = "WHERE")]
    receive_near: Option<ReceiveNear>,

    /// Keep data in a nameless file in this folder, so that they may be larger than memory
    /// [env: NEARDAG_SPILL_FOLDER]
    #[arg(long = "spill", value_name = "FOLDER")]
    spill_folder: Option<PathBuf>,

    /// How much of those data stays in memory, such as 8GiB; with no folder, the most scratch
    /// [default: three quarters of what is available] [env: NEARDAG_MEMORY_BUDGET]
    #[arg(long, value_name = "BYTES", value_parser = size)]
    memory_budget: Option<u64>,

    #[command(flatten)]
    topology: TopologyOption,
}

#[derive(Clone, Copy, ValueEnum)]
enum OffloadName {
    /// Every task that the devices have a kernel for
    All,
    /// The tasks that should end sooner on a device, by measured times
    Measured,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Device options")]
pub(crate) struct DeviceOptions {
    /// Work on devices: cuda, opencl or none; cuda:0,1 or opencl:all chooses which [default: none]
    /// [env: NEARDAG_DEVICE]
    #[arg(long, value_name = "NAME")]
    device: Option<String>,

    /// The most of each one's memory to use, such as 512MiB [default: three quarters]
    /// [env: NEARDAG_DEVICE_MEMORY]
    #[arg(long, value_name = "BYTES", value_parser = size)]
    device_memory: Option<u64>,

    /// Tasks that may use each at a time [default: 4] [env: NEARDAG_DEVICE_PERMITS]
    #[arg(long, value_name = "N")]
    device_permits: Option<usize>,

    /// What goes to them [default: all]
    #[arg(long, value_enum)]
    offload: Option<OffloadName>,
}

pub(crate) fn size(text: &str) -> Result<u64, &'static str> {
    neardag::parse_bytes(text)
        .map(|bytes| bytes as u64)
        .ok_or("expected a size such as 4096, 64k or 1.5GiB")
}

impl DeviceOptions {
    /// Adds the options that were given to `builder`.
    fn apply(&self, mut builder: Builder) -> Builder {
        if let Some(device) = &self.device {
            builder = builder.device(device);
        }
        if let Some(bytes) = self.device_memory {
            builder = builder.device_memory(bytes);
        }
        if let Some(permits) = self.device_permits {
            builder = builder.device_permits(permits);
        }
        builder
    }

    pub(crate) fn offload(&self) -> Offload {
        if let Some(OffloadName::Measured) = self.offload {
            Offload::Measured
        } else {
            Offload::All
        }
    }
}

/// A runtime whose trace is written only by [`traced`], so that a refused command leaves an old
/// trace alone.
pub(crate) struct Started(Runtime);

impl Deref for Started {
    type Target = Runtime;

    fn deref(&self) -> &Runtime {
        &self.0
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        self.0.discard_trace();
    }
}

impl RuntimeOptions {
    pub(crate) fn one_worker() -> Self {
        Self { workers: Some(1), ..Self::default() }
    }

    /// A builder with the options that were given. The library itself reads the variables.
    fn builder(&self) -> Builder {
        let mut builder = self.topology.builder();
        if let Some(workers) = self.workers {
            builder = builder.workers(workers);
        }
        if let Some(scheduler) = &self.scheduler {
            builder = builder.scheduler(scheduler);
        }
        if let Some(placement) = self.placement {
            builder = builder.placement(placement);
        }
        if let Some(trace) = &self.trace {
            builder = builder.trace(trace);
        }
        if let Some(receive_near) = self.receive_near {
            builder = builder.receive_near(receive_near);
        }
        if let Some(folder) = &self.spill_folder {
            builder = builder.spill_folder(folder);
        }
        if let Some(bytes) = self.memory_budget {
            builder = builder.memory_budget(bytes);
        }
        builder
    }

    /// Starts the runtime for a command that writes `output` and reads `inputs`.
    pub(crate) fn start(
        &self,
        device: &DeviceOptions,
        output: Option<&Path>,
        inputs: &[Option<&Path>],
    ) -> Result<Started, Failure> {
        let trace = trace_file(self.trace.as_deref());
        let topology = self.topology.name();
        refuse_overlap(&[output, trace.as_deref()], &[inputs, &[topology.as_deref()]].concat())?;
        let rt = Started(device.apply(self.builder()).on_stall(warn_once).build()?);
        if rt.stats().device.is_none()
            && (device.device_memory.is_some()
                || device.device_permits.is_some()
                || device.offload.is_some())
        {
            return Err(Failure::input(
                "a device's options need a device; add --device opencl or --device cuda",
            ));
        }
        if self.memory_budget.is_some() && rt.stats().disk.is_none() {
            warn_once("--memory-budget limits only scratch, unless there is a --spill");
        }
        for warning in rt.warnings().iter() {
            warn_once(warning);
        }
        Ok(rt)
    }
}

fn warn_once(warning: &str) {
    static SHOWN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if SHOWN.lock().is_ok_and(|mut shown| shown.insert(warning.into())) {
        output::note(&format!("warning: {warning}"));
    }
}

/// Runs `job` as the whole of the trace, if there is one.
pub(crate) fn traced<R>(rt: &Runtime, job: impl FnOnce() -> R) -> Result<R, Failure> {
    rt.restart_trace();
    let result = job();
    for warning in rt.warnings().iter() {
        warn_once(warning);
    }
    rt.finish_trace()?;
    Ok(result)
}
