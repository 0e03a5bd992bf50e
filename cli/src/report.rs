//! `neardag report`.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;

use crate::failure::Failure;
use crate::output;
use crate::output_file::OutputFile;

#[derive(Args)]
pub(crate) struct Report {
    /// A trace, from --trace or NEARDAG_TRACE
    trace: PathBuf,

    /// Where to write the page [default: the trace's name, ending in .html]
    #[arg(long, short, value_name = "FILE.html")]
    output: Option<PathBuf>,

    /// Also write the graph, for Graphviz
    #[arg(long, value_name = "FILE.dot")]
    dot: Option<PathBuf>,
}

impl Report {
    pub(crate) fn run(self, json: bool) -> Result<(), Failure> {
        let name = self.output.clone().unwrap_or_else(|| self.trace.with_extension("html"));
        let trace = neardag_lab::read_job_trace(&self.trace)?;
        let of_rank = |rank| neardag::trace::Trace::file_of_rank(&self.trace, rank);
        let inputs: Vec<_> =
            (0..=trace.workers.last().map_or(0, |worker| worker.rank)).map(of_rank).collect();
        let inputs: Vec<_> = inputs.iter().map(|name| Some(&**name)).collect();
        let [page, dot] = OutputFile::check_all([Some(&name), self.dot.as_deref()], &inputs)?;
        let named = |error| Failure::input(format!("{}: {error}", self.trace.display()));
        let report = neardag_lab::Report::new(&trace).map_err(named)?;
        let title = self.trace.file_name().unwrap_or_default().to_string_lossy();
        if let Some(file) = page {
            file.write(|out| report.write_html(&title, out))?;
        }
        if let Some(file) = dot {
            file.write(|out| trace.write_dot(out))?;
        }
        let findings = report.findings();
        if json {
            return output::print_json(&json!({
                "output": name.to_string_lossy(), "simulated": trace.simulated,
                "tasks": trace.tasks.len(), "dropped": trace.dropped, "findings": findings,
            }));
        }
        // A task's name must not drive the terminal.
        let lines: String =
            findings.iter().map(|s| s.replace(char::is_control, " ") + "\n").collect();
        let label = if trace.simulated { "This run was simulated.\n" } else { "" };
        output::print(&format!("{label}{lines}\nThe report is in {}", name.display()))
    }
}
