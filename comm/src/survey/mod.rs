//! Measures the network between rank 0 and each other rank, and explains what slows it down.
#![forbid(unsafe_code)]

mod findings;
mod probe;
mod sweep;

use std::collections::BTreeMap;
use std::time::Duration;

pub use self::findings::Finding;
use self::findings::{CandidateInterface, Facts};
pub use self::probe::{Drill, DrillTiming, ProbeNetworks};
pub use self::sweep::{Point, SEGMENTS, Sweep};
use crate::wire::Wire;
use crate::{Error, GatherFn, PROTOCOLS, PeerStats, Rank, Settings, Tuning, links, system, ucx};

/// The sizes that bandwidth can be measured with.
pub const MESSAGE_BYTES: std::ops::RangeInclusive<usize> = 1..=1 << 30;
/// A stream keeps about this much under way.
const STREAM_BYTES: usize = 8 << 20;
const LATENCY_TIME: Duration = Duration::from_millis(100);
const STREAM_TIME: Duration = Duration::from_millis(700);

/// What to measure.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Plan {
    /// The size of the messages that measure bandwidth; 1 MiB by default.
    pub bytes: usize,
    /// Whether to compare the protocols too, once for each transport.
    pub sweep: bool,
}

impl Default for Plan {
    fn default() -> Self {
        Self { bytes: 1 << 20, sweep: false }
    }
}

/// The way from rank 0 to one peer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Path {
    /// What passed while the bandwidth was measured.
    pub stats: PeerStats,
    /// Half the median round trip of eight bytes.
    pub latency: Duration,
    /// The bandwidth of a stream of messages.
    pub bytes_per_second: f64,
}

/// What was measured and found. Only rank 0 has paths and sweeps.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Survey {
    /// The path to each other rank.
    pub paths: Vec<Path>,
    /// A sweep for each transport, if the plan asked for sweeps.
    pub sweeps: Vec<Sweep>,
    /// Every rank's findings.
    pub findings: Vec<Finding>,
}

/// Surveys the network. Every rank calls this with the same `plan`. `far_thread` has the zones of the
/// network card and of the communication thread, if they differ.
///
/// # Errors
/// If the ranks cannot meet, or one is lost.
pub fn run(
    rank: Rank,
    gather: &mut GatherFn<'_>,
    settings: Settings,
    plan: Plan,
    far_thread: Option<(usize, usize)>,
) -> Result<Survey, Error> {
    let mut tunings = vec![settings.tuning];
    if plan.sweep {
        tunings.extend(PROTOCOLS.map(Tuning::forcing));
    }
    let before = counters();
    let mut probe = ProbeNetworks::join(rank, gather, settings.timeout, &tunings)?;
    let mut survey = if rank == 0 {
        lead(&mut probe, plan)?
    } else {
        probe.serve()?;
        Survey::default()
    };
    let own = findings::diagnose(&Facts { far_thread, ..facts(rank, &probe, &before) });
    let all = gather(&own.to_bytes())?;
    survey.findings = all.iter().filter_map(|bytes| Vec::from_bytes(bytes)).flatten().collect();
    probe.close(gather)?;
    Ok(survey)
}

/// Rank 0's part of a survey: measures the path to each other rank.
fn lead(probe: &mut ProbeNetworks, plan: Plan) -> Result<Survey, Error> {
    let mut survey = Survey::default();
    let ping =
        Drill { tuning: 0, segments: &[8], reply_bytes: 8, depth: 1, duration: LATENCY_TIME };
    let depth = (STREAM_BYTES / plan.bytes).clamp(2, 256);
    let stream =
        Drill { segments: &[plan.bytes], reply_bytes: 0, depth, duration: STREAM_TIME, ..ping };
    for rank in 1..probe.first().size() {
        let stats = |probe: &ProbeNetworks| probe.stats(0).swap_remove(rank as usize - 1);
        let latency = probe.drill(rank, ping)?.median / 2;
        let before = stats(probe);
        let bytes_per_second = probe.drill(rank, stream)?.rate * plan.bytes as f64;
        let stats = stats(probe).since(&before);
        // Each side can tell only from its own traffic whether its links work.
        for (request, reply_bytes) in [(1 << 20, 0), (0, 1 << 20)] {
            let segments = &[request][..];
            let duration = Duration::ZERO;
            probe.drill(rank, Drill { segments, reply_bytes, depth: 2, duration, ..ping })?;
        }
        if plan.sweep && survey.paths.iter().all(|path| path.stats.transport != stats.transport) {
            survey.sweeps.push(sweep::measure(probe, rank)?);
            // This brings the peer back to the first tuning's network.
            probe.drill(rank, Drill { duration: Duration::ZERO, ..ping })?;
        }
        survey.paths.push(Path { stats, latency, bytes_per_second });
    }
    probe.dismiss()?;
    Ok(survey)
}

/// By interface, the bytes that the kernel has sent.
fn counters() -> BTreeMap<String, u64> {
    let names = system::interfaces().into_iter().map(|interface| interface.name);
    names.filter_map(|name| Some((name.clone(), system::transmitted_bytes(&name)?))).collect()
}

/// What this rank has seen of its TCP links, given the kernel's counters from `before` the survey.
fn facts(rank: Rank, probe: &ProbeNetworks, before: &BTreeMap<String, u64>) -> Facts {
    let network = probe.first();
    let mut peers = probe.stats(0);
    let after = counters();
    peers.retain(|peer| peer.transport == "tcp");
    let is_neighbour = |peer: &&PeerStats| network.info(peer.rank).host == network.info(rank).host;
    let neighbour_by_tcp =
        peers.iter().find(is_neighbour).map(|peer| (peer.rank, peer.reason.clone()));
    let devices = ucx::setting("NET_DEVICES");
    let interfaces = system::interfaces();
    let links = || peers.iter().flat_map(|peer| &peer.rails);
    let listed = links::listed(devices.as_deref()).unwrap_or_default();
    let names = listed.into_iter().chain(links().map(|link| &link.name[..]));
    let names: std::collections::BTreeSet<_> =
        names.filter(|&name| name != "lo" && !name.contains(':') && !peers.is_empty()).collect();
    let candidate = |name: &str| CandidateInterface {
        name: name.into(),
        interface: interfaces.iter().find(|interface| interface.name == name).cloned(),
        has_link: links().any(|link| link.name == name),
        given_bytes: links().filter(|link| link.name == name).map(|link| link.sent.bytes).sum(),
        carried_bytes: after
            .get(name)
            .zip(before.get(name))
            .map_or(0, |(a, b)| a.saturating_sub(*b)),
        filters_arp: system::filters_arp(name),
    };
    Facts {
        rank,
        neighbour_by_tcp,
        bypasses_slingshot: !peers.is_empty() && system::has_device("cxi"),
        candidates: names.into_iter().map(candidate).collect(),
        far_thread: None,
    }
}
