//! The options that every command that runs tasks has.

use std::path::PathBuf;

use clap::Args;
use neardag::ranks::ReceiveNear;
use neardag::{Builder, Placement, Runtime};

use crate::failure::Failure;
use crate::output;

#[derive(Args)]
pub(crate) struct TopologyOption {
    /// Use another machine's shape: an hwloc XML file, or a string such as
    /// "pack:2 [numa] core:4 pu:1" [env: NEARDAG_TOPOLOGY]
    #[arg(long, value_name = "FILE|SYNTHETIC")]
    topology: Option<String>,
}

impl TopologyOption {
    pub(crate) fn is_given(&self) -> bool {
        self.topology.is_some()
    }

    pub(crate) fn builder(&self) -> Builder {
        self.topology.iter().fold(Runtime::builder(), Builder::topology)
    }
}

#[derive(Args)]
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

    #[command(flatten)]
    topology: TopologyOption,
}

impl RuntimeOptions {
    /// Starts the runtime. The library itself reads the variables.
    pub(crate) fn start(&self) -> Result<Runtime, Failure> {
        let builder = self.workers.into_iter().fold(self.topology.builder(), Builder::workers);
        let builder = self.placement.into_iter().fold(builder, Builder::placement);
        let builder = self.trace.iter().fold(builder, Builder::trace);
        let builder = self.receive_near.into_iter().fold(builder, Builder::receive_near);
        let builder = builder.on_stall(|report| output::note(&format!("warning: {report}")));
        let rt = self.scheduler.iter().fold(builder, Builder::scheduler).build()?;
        rt.warnings().iter().for_each(|warning| output::note(&format!("warning: {warning}")));
        Ok(rt)
    }
}

/// Runs `job` as the whole of the trace, if there is one.
pub(crate) fn traced<R>(rt: &Runtime, job: impl FnOnce() -> R) -> Result<R, Failure> {
    rt.restart_trace();
    let known = rt.warnings();
    let result = job();
    let new = rt
        .warnings()
        .into_iter()
        .filter(|w| !known.contains(w) && !w.starts_with("nothing has finished"));
    new.for_each(|warning| output::note(&format!("warning: {warning}")));
    rt.finish_trace()?;
    Ok(result)
}
