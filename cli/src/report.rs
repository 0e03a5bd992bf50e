//! `neardag report`.

use std::path::{Path, PathBuf};

use clap::Args;
use neardag::trace::Trace;
use neardag_lab::{LimitedBy, RankLoad, RankTraffic};
use serde_json::{Map, Value, json};

use crate::failure::Failure;
use crate::output;
use crate::output_file::OutputFile;

#[derive(Args)]
pub(crate) struct Report {
    /// A trace, from --trace or NEARDAG_TRACE
    trace: PathBuf,

    /// Another run's trace, to set beside the first
    #[arg(conflicts_with = "dot")]
    other: Option<PathBuf>,

    /// Where to write the page [default: the trace's name, ending in .html; for two, FIRST-and-SECOND.html]
    #[arg(long, short, value_name = "FILE.html")]
    output: Option<PathBuf>,

    /// Also write the graph, for Graphviz
    #[arg(long, value_name = "FILE.dot")]
    dot: Option<PathBuf>,
}

/// A trace's file, and what it shows.
struct Run<'t> {
    file: &'t Path,
    trace: &'t Trace,
    report: neardag_lab::Report<'t>,
}

impl Report {
    pub(crate) fn run(self, json: bool) -> Result<(), Failure> {
        let files: Vec<_> = [&self.trace].into_iter().chain(&self.other).collect();
        let traces =
            files.iter().map(neardag_lab::read_job_trace).collect::<Result<Vec<_>, _>>()?;
        let of_ranks = |(file, trace): (&&PathBuf, &Trace)| {
            (0..trace.merged_ranks())
                .map(|rank| Trace::file_of_rank(file, rank))
                .collect::<Vec<_>>()
        };
        let inputs: Vec<_> = files.iter().zip(&traces).flat_map(of_ranks).collect();
        let inputs: Vec<_> = inputs.iter().map(|name| Some(&**name)).collect();
        let name = self.page_name();
        let [page, dot] = OutputFile::check_all([Some(&name), self.dot.as_deref()], &inputs)?;
        let runs = files.iter().zip(&traces).map(|(file, trace)| Run::new(file, trace));
        let runs = runs.collect::<Result<Vec<_>, _>>()?;
        if let Some(file) = page {
            file.write(|out| match &runs[..] {
                [first, second] => {
                    let titles = [first, second].map(|run| run.file.to_string_lossy());
                    neardag_lab::Report::write_pair_html(
                        [(&titles[0], &first.report), (&titles[1], &second.report)],
                        out,
                    )
                }
                _ => runs[0]
                    .report
                    .write_html(&self.trace.file_name().unwrap_or_default().to_string_lossy(), out),
            })?;
        }
        if let Some(file) = dot {
            file.write(|out| traces[0].write_dot(out))?;
        }
        if json {
            let mut all = runs[0].json();
            all["output"] = json!(name.to_string_lossy());
            if runs.len() > 1 {
                all["runs"] = runs.iter().map(Run::json).collect();
            }
            return output::print_json(&all);
        }
        let text = match &runs[..] {
            [first, second] => {
                let [a, b] = [first, second]
                    .map(|run| format!("{}:\n{}", run.file.display(), run.findings()));
                format!("{a}\n{b}\n{}\n", second.report.difference_from(&first.report))
            }
            _ => runs[0].findings(),
        };
        output::print(&format!("{text}\nThe report is in {}", name.display()))
    }

    fn page_name(&self) -> PathBuf {
        self.output.clone().unwrap_or_else(|| match &self.other {
            None => self.trace.with_extension("html"),
            Some(other) => {
                let [first, second] =
                    [&self.trace, other].map(|file| file.file_stem().unwrap_or_default().display());
                self.trace.with_file_name(format!("{first}-and-{second}.html"))
            }
        })
    }
}

impl<'t> Run<'t> {
    fn new(file: &'t Path, trace: &'t Trace) -> Result<Self, Failure> {
        let named = |error| Failure::input(format!("{}: {error}", file.display()));
        Ok(Self { file, trace, report: neardag_lab::Report::new(trace).map_err(named)? })
    }

    /// One to a line.
    fn findings(&self) -> String {
        let label = if self.trace.simulated { "This run was simulated.\n" } else { "" };
        // A task's name must not drive the terminal.
        let lines = self
            .report
            .findings()
            .into_iter()
            .map(|line| line.replace(char::is_control, " ") + "\n");
        label.to_owned() + &lines.collect::<String>()
    }

    fn json(&self) -> Value {
        let Self { trace, report, .. } = self;
        let shares: Map<_, _> = LimitedBy::ALL
            .iter()
            .map(|&limit| (limit.name().into(), json!(report.share(limit))))
            .collect();
        let rank =
            |&RankLoad { rank, workers, tasks, load, waiting_share, borrowed_seconds, .. }| {
                json!({
                    "rank": rank, "workers": workers, "tasks": tasks, "load": load,
                    "waiting_share": waiting_share, "borrowed_seconds": borrowed_seconds,
                })
            };
        let traffic = |&RankTraffic { from, to, transfers, bytes, .. }| json!({ "from": from, "to": to, "transfers": transfers, "bytes": bytes });
        json!({
            "simulated": trace.simulated, "tasks": trace.tasks.len(), "dropped": trace.dropped,
            "findings": report.findings(), "seconds": report.seconds(),
            "critical_path_seconds": report.critical_path_seconds(),
            "limited_by": report.limited_by().name(), "shares": shares,
            "ranks": report.ranks().iter().map(rank).collect::<Value>(),
            "traffic": report.traffic().iter().map(traffic).collect::<Value>(),
        })
    }
}
