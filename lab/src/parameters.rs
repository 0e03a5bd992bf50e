//! The figures that describe a simulated machine and runtime.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{Error, text_file};

/// The simulator's figures. `docs/simulator.md` gives the source of each default.
///
/// A figure that is `None` depends on the graph: a trace brings its own costs, and a graph file
/// that is simulated without a topology has none.
///
/// ```
/// let parameters = neardag_lab::Parameters::parse("link_gb_s = 25\nseed = 7")?;
/// assert_eq!((parameters.link_gb_s, parameters.zone_gb_s), (25.0, 43.0));
/// # Ok::<(), neardag_lab::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Parameters {
    /// The rate of the fastest kind of core, for work that is given in operations.
    pub core_gflops: f64,
    /// The relative speed of each kind of core, slowest first. The default is by clock rate.
    pub core_speeds: Option<Vec<f64>>,
    /// The most that one core can move, in GB/s.
    pub core_gb_s: f64,
    /// What a zone's memory delivers, shared among the tasks that use it.
    pub zone_gb_s: f64,
    /// What a zone of HBM or MCDRAM delivers, shared among the tasks that use it.
    pub high_bandwidth_gb_s: f64,
    /// What the link between two sockets carries each way, shared among the tasks that use it.
    pub link_gb_s: f64,
    /// The time that a message takes from one rank to another, beside its bytes and its work at both ends.
    pub network_latency_ns: f64,
    /// What each rank can send, and also receive, in GB/s.
    pub network_gb_s: f64,
    /// Whether a message without data waits behind the data that its rank is sending, as over TCP.
    pub network_in_order: bool,
    /// A larger datum goes by rendezvous, as under the runtime's option of this name.
    pub rendezvous_bytes: u64,
    /// The time that a rank's core takes to send a message, and again to receive one.
    pub message_ns: Option<f64>,
    /// The rate at which a core takes in a large datum, in GB/s. With `None`, the network does that by itself.
    pub receive_gb_s: Option<f64>,
    /// The submitter's time for each access of a task, and once more for the task itself.
    pub submit_ns: Option<f64>,
    /// A worker's time from one task to the next.
    pub dispatch_ns: Option<f64>,
    /// The time that a steal adds under a policy of your own, whose queues the simulator cannot see:
    /// within a zone, within a socket, and between sockets.
    pub steal_ns: Option<[f64; 3]>,
    /// The time that a cache line takes from one core to another: within an L3, within a zone,
    /// within a socket, and between sockets. The default is a third of `steal_ns`, if that is given.
    pub line_ns: Option<[f64; 4]>,
    /// The time of each step on a queue whose cache line the core has: a read, an atomic update, and
    /// a lock with the work under it. The default is none if `search_ns` is zero.
    pub queue_ns: Option<[f64; 3]>,
    /// The time of a search that fails, beside its steps on queues. With zero, an idle worker looks
    /// everywhere at once, and never sleeps.
    pub search_ns: Option<f64>,
    /// The time that a sleeping worker takes to wake.
    pub wake_ns: f64,
    /// The time that waking a worker takes the thread that does it. The default is no more than
    /// `wake_ns`.
    pub wake_call_ns: Option<f64>,
    /// How many unfinished tasks there may be before the submitter waits.
    pub window: Option<u64>,
    /// The mean share by which chance lengthens a task.
    pub noise: Option<f64>,
    /// The seed of the noise.
    pub seed: u64,
}

impl Default for Parameters {
    fn default() -> Self {
        Self {
            core_gflops: 30.0,
            core_speeds: None,
            core_gb_s: 21.0,
            zone_gb_s: 43.0,
            high_bandwidth_gb_s: 100.0,
            link_gb_s: 50.0,
            network_latency_ns: 1500.0,
            network_gb_s: 12.5,
            network_in_order: false,
            rendezvous_bytes: 16 << 10,
            message_ns: None,
            receive_gb_s: None,
            submit_ns: None,
            dispatch_ns: None,
            steal_ns: None,
            line_ns: None,
            queue_ns: None,
            search_ns: None,
            wake_ns: 20_000.0,
            wake_call_ns: None,
            window: None,
            noise: None,
            seed: 1,
        }
    }
}

impl Parameters {
    pub(crate) const SUBMIT_NS: f64 = 25.0;
    pub(crate) const DISPATCH_NS: f64 = 100.0;
    pub(crate) const STEAL_NS: [f64; 3] = [330.0, 360.0, 630.0];
    pub(crate) const LINE_NS: [f64; 4] = [25.0, 110.0, 120.0, 210.0];
    pub(crate) const QUEUE_NS: [f64; 3] = [2.0, 10.0, 25.0];
    pub(crate) const SEARCH_NS: f64 = 125.0;
    pub(crate) const WAKE_CALL_NS: f64 = 6500.0;
    pub(crate) const MESSAGE_NS: f64 = 600.0;
    pub(crate) const NOISE: f64 = 0.02;
    /// The speed of each kind of core against the next faster, where clock rates are not known.
    pub(crate) const SLOWER_KIND: f64 = 0.7;

    /// The defaults, with what a TOML file overrides.
    ///
    /// # Errors
    /// If the file cannot be read, or has a key or a value that is not acceptable.
    #[inline]
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        text_file::read(path.as_ref(), Self::parse)
    }

    /// As [`read`](Self::read), from text.
    ///
    /// # Errors
    /// As [`read`](Self::read).
    // Inlined so that the TOML parser is compiled only in a program that uses it, at that
    // program's opt-level.
    #[inline]
    pub fn parse(text: &str) -> Result<Self, Error> {
        let parameters: Self = toml::from_str(text).map_err(|error| {
            let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
            Error::Input(format!("line {}: {}", before.matches('\n').count() + 1, error.message()))
        })?;
        parameters.check()?;
        Ok(parameters)
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let within = |name: &str, values: &[f64], least: f64, most: f64| match values
            .iter()
            .find(|value| !(least..=most).contains(value))
        {
            None => Ok(()),
            Some(value) => {
                Err(Error::Input(format!("{name} must be from {least} to {most}, not {value}")))
            }
        };
        let rate = |name, value| within(name, &[value], 1e-6, 1e9);
        let time = |name, values: &[f64]| within(name, values, 0.0, 1e10);
        rate("core_gflops", self.core_gflops)?;
        rate("core_gb_s", self.core_gb_s)?;
        rate("zone_gb_s", self.zone_gb_s)?;
        rate("high_bandwidth_gb_s", self.high_bandwidth_gb_s)?;
        rate("link_gb_s", self.link_gb_s)?;
        rate("network_gb_s", self.network_gb_s)?;
        self.receive_gb_s.map_or(Ok(()), |value| rate("receive_gb_s", value))?;
        time("network_latency_ns", &[self.network_latency_ns])?;
        time("message_ns", self.message_ns.as_slice())?;
        within("core_speeds", self.core_speeds.as_deref().unwrap_or_default(), 1e-3, 1e3)?;
        time("submit_ns", self.submit_ns.as_slice())?;
        time("dispatch_ns", self.dispatch_ns.as_slice())?;
        time("steal_ns", &self.steal_ns.unwrap_or_default())?;
        time("line_ns", &self.line_ns.unwrap_or_default())?;
        time("queue_ns", &self.queue_ns.unwrap_or_default())?;
        time("wake_call_ns", self.wake_call_ns.as_slice())?;
        time("search_ns", self.search_ns.as_slice())?;
        time("wake_ns", &[self.wake_ns])?;
        within("window", self.window.map(|tasks| tasks as f64).as_slice(), 1.0, 1e18)?;
        within("noise", self.noise.as_slice(), 0.0, 10.0)
    }
}
