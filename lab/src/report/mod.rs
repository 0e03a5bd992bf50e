//! Explains a trace, as one HTML page that needs no network.

mod analysis;
mod arrows;
mod columns;
mod device;
mod figures;
mod limit;
mod links;
mod packing;
mod page;
mod pair;
mod ranks;
mod rows;
mod tables;
mod time;
mod verdict;

use std::io::{self, Write};

use neardag::trace::Trace;

use self::analysis::Analysis;
pub use self::limit::LimitedBy;
pub use self::ranks::{RankLoad, RankTraffic};
use crate::Error;

/// What a trace shows about its run.
///
/// ```
/// let rt = neardag::Runtime::builder().workers(2).trace_in_memory().build()?;
/// let mut x = 0;
/// rt.scope(|s| {
///     let x = s.lend(&mut x);
///     (0..10).for_each(|_| s.task("add").submit(x.write(), |x| *x += 1));
/// })?;
/// let trace = rt.finish_trace()?.expect("tracing was on");
/// let report = neardag_lab::Report::new(&trace)?;
/// assert_eq!(report.critical_path().len(), 10);
/// report.write_html("ten additions", &mut std::io::sink())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Report<'t> {
    analysis: Analysis<'t>,
}

impl<'t> Report<'t> {
    /// Analyses a trace.
    ///
    /// # Errors
    /// If the trace has no tasks, or too many.
    pub fn new(trace: &'t Trace) -> Result<Self, Error> {
        Ok(Self { analysis: Analysis::new(trace)? })
    }

    /// A few sentences on what limited the run, the weightiest first.
    pub fn findings(&self) -> Vec<String> {
        verdict::sentences(&self.analysis)
    }

    /// The cause that kept workers out of tasks for longest, if that was a tenth of their time; or else the tasks.
    pub fn limited_by(&self) -> LimitedBy {
        verdict::limited_by(&self.analysis)
    }

    /// The share of the workers' time that went to something. The shares of [`LimitedBy::ALL`] add up to one.
    pub fn share(&self, limit: LimitedBy) -> f64 {
        self.analysis.share(limit)
    }

    /// The time from the first submission to the end of the last task.
    pub fn seconds(&self) -> f64 {
        self.analysis.length / 1e9
    }

    /// The ids of the longest chain of dependent tasks, by their measured durations. It follows transfers from rank
    /// to rank. A task comes ahead of those that are nested in it.
    pub fn critical_path(&self) -> &[u32] {
        &self.analysis.chain.tasks
    }

    /// The time in the critical path's tasks and transfers. It is no more than [`seconds`](Self::seconds).
    pub fn critical_path_seconds(&self) -> f64 {
        self.analysis.chain.length_ns as f64 / 1e9
    }

    /// What each of the trace's ranks did.
    pub fn ranks(&self) -> &[RankLoad] {
        &self.analysis.loads
    }

    /// The data that went between each two ranks, if any did.
    pub fn traffic(&self) -> &[RankTraffic] {
        &self.analysis.rank_traffic
    }

    /// Writes the page.
    ///
    /// # Errors
    /// If `out` fails.
    pub fn write_html(&self, title: &str, out: &mut dyn Write) -> io::Result<()> {
        out.write_all(page::whole(&self.analysis, title, self.analysis.length).as_bytes())
    }

    /// Writes one page that sets two runs side by side, each with its title.
    ///
    /// # Errors
    /// If `out` fails.
    pub fn write_pair_html(runs: [(&str, &Self); 2], out: &mut dyn Write) -> io::Result<()> {
        out.write_all(pair::whole(runs.map(|(title, report)| (title, &report.analysis))).as_bytes())
    }

    /// A sentence on how this run differs from an `earlier` one.
    pub fn difference_from(&self, earlier: &Report<'_>) -> String {
        pair::difference(&earlier.analysis, &self.analysis)
    }
}
