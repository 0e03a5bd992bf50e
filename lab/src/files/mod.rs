//! Reads graph files and traces. The format is told from the contents.

mod dax;
mod dot;
mod dot_tokens;
mod fields;
mod json;
mod stg;
mod trace;
mod trace_check;
mod wfformat;
mod workflow;

use std::path::Path;

use neardag::trace::Trace;

use self::json::Document;
use crate::{Error, Workload, text_file};

/// Reads a trace that a runtime or the simulator wrote.
///
/// # Errors
/// If the file cannot be read, is malformed or too large, or comes from a later version.
pub fn read_trace(path: impl AsRef<Path>) -> Result<Trace, Error> {
    let wrong = || Error::Input("this is not a trace; record one with --trace FILE.json".into());
    text_file::read(path.as_ref(), |text| {
        if !text.trim_start().starts_with('{') {
            return Err(wrong());
        }
        match json::parse(text)? {
            Document::Trace(trace) => Ok(trace),
            Document::Workflow(_) => Err(wrong()),
        }
    })
}

pub(crate) enum Contents {
    Trace(Box<Trace>),
    Graph(Workload),
}

/// Tells the format of `text` by its first character outside `#` comments, and parses the text.
pub(crate) fn parse(text: &str) -> Result<Contents, Error> {
    let mut lines = text.lines().map(str::trim_start).filter(|line| !line.starts_with('#'));
    let graph = match lines.find_map(|line| line.chars().next()) {
        None => return Err(Error::Input("the file is empty".into())),
        Some('{' | '[') => match json::parse(text)? {
            Document::Trace(trace) => return Ok(Contents::Trace(Box::new(trace))),
            Document::Workflow(workflow) => workflow.into_graph(text)?,
        },
        Some('<') => dax::parse(text)?.into_graph(text)?,
        Some(first) if first.is_ascii_digit() => stg::parse(text)?,
        Some(_) => dot::parse(text)?,
    };
    graph.into_workload().map(Contents::Graph)
}
