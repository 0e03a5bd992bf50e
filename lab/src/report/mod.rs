//! Explains a trace, as one HTML page that needs no network.

mod analysis;
mod columns;
mod device;
mod figures;
mod page;
mod time;
mod verdict;

use std::io::{self, Write};

use neardag::trace::Trace;

use self::analysis::Analysis;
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
    trace: &'t Trace,
    analysis: Analysis,
}

impl<'t> Report<'t> {
    /// Analyses a trace.
    ///
    /// # Errors
    /// If the trace has no tasks, or too many.
    pub fn new(trace: &'t Trace) -> Result<Self, Error> {
        Ok(Self { trace, analysis: Analysis::new(trace)? })
    }

    /// A few sentences on what limited the run, the weightiest first.
    pub fn findings(&self) -> Vec<String> {
        verdict::sentences(self.trace, &self.analysis)
    }

    /// The ids of the longest chain of dependent tasks, by their measured durations.
    pub fn critical_path(&self) -> &[u32] {
        &self.analysis.chain
    }

    /// Writes the page.
    ///
    /// # Errors
    /// If `out` fails.
    pub fn write_html(&self, title: &str, out: &mut dyn Write) -> io::Result<()> {
        page::write(self.trace, &self.analysis, &self.findings(), title, out)
    }
}
