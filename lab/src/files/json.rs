//! Tells the two JSON formats apart. serde_json refuses nesting beyond 128.

use neardag::trace::Trace;
use serde::Deserialize;

use super::trace::{Events, FormatTag, Header};
use super::wfformat::{Flat, Split};
use super::workflow::Workflow;
use crate::error::{Error, at_line, excerpt};

pub(super) enum Document {
    Trace(Trace),
    Workflow(Workflow),
}

/// What a file says that it is. The preamble is decoded before the rest, as a later version of a
/// format may not fit our fields.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
struct Preamble {
    other_data: Option<FormatTag>,
    schema_version: Option<serde_json::Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TraceDocument {
    other_data: Header,
    trace_events: Events,
}

#[derive(Deserialize)]
struct WorkflowFile<W> {
    workflow: Option<W>,
}

fn decode<'t, T: Deserialize<'t>>(text: &'t str) -> Result<T, Error> {
    serde_json::from_str(text).map_err(|error| {
        let message = error.to_string();
        let column = error.column();
        let cause = message.rsplit_once(" at line ").map_or(&message[..], |(cause, _)| cause);
        let cause = if error.is_eof() { "the file ends too soon" } else { cause };
        let cause = if cause.len() > 300 { excerpt(cause) } else { cause.into() };
        match column {
            // At column 0, the parser has just passed the end of the line that is at fault.
            0 => at_line(error.line().saturating_sub(1).max(1), cause),
            _ => at_line(error.line(), format!("{cause} (column {column})")),
        }
    })
}

pub(super) fn parse(text: &str) -> Result<Document, Error> {
    let unknown = || Error::Input("this JSON is neither a neardag trace nor WfFormat".into());
    if text.trim_start().starts_with('[') {
        return Err(unknown());
    }
    let Preamble { other_data, schema_version } = decode(text)?;
    if let Some(tag) = other_data
        && tag.is_ours()?
    {
        let TraceDocument { other_data, trace_events } = decode(text)?;
        return trace_events.into_trace(other_data).map(Document::Trace);
    }
    let version = schema_version.map(|version| version.to_string().replace('"', ""));
    let workflow =
        if version.is_some_and(|own| ["1.0", "1.1", "1.2", "1.3", "1.4"].contains(&&own[..])) {
            decode::<WorkflowFile<Flat>>(text)?.workflow.map(Workflow::from)
        } else {
            decode::<WorkflowFile<Split>>(text)?.workflow.map(Workflow::from)
        };
    workflow.map(Document::Workflow).ok_or_else(unknown)
}
