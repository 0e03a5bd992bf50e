//! Reads graph files and traces, in UTF-8 or in UTF-16 with a byte-order mark. The format is told from the contents.

mod dot;
mod dot_tokens;
mod json;
mod stg;
mod trace;
mod wfformat;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::UTF_8;
use encoding_rs_io::DecodeReaderBytesBuilder;
use neardag::trace::Trace;

use self::json::Document;
use crate::workload::unordered::MOST_WORK;
use crate::{Error, Workload};

/// The largest file that is read. A trace takes about 250 bytes per task.
pub(crate) const LARGEST_FILE_BYTES: u64 = 4 << 30;

/// Reads a trace that a runtime or the simulator wrote.
///
/// # Errors
/// If the file cannot be read, is malformed or too large, or comes from a later version.
pub fn read_trace(path: impl AsRef<Path>) -> Result<Trace, Error> {
    let wrong = || Error::Input("this is not a trace; record one with --trace FILE.json".into());
    read(path.as_ref(), |text| {
        if !text.trim_start().starts_with('{') {
            return Err(wrong());
        }
        match json::parse(text)? {
            Document::Trace(trace) => Ok(trace),
            Document::Workflow(_) => Err(wrong()),
        }
    })
}

/// Calls `parse` with the text of a file, and puts the file's name before any error.
pub(crate) fn read<T>(
    path: &Path,
    parse: impl FnOnce(&str) -> Result<T, Error>,
) -> Result<T, Error> {
    let text = text_of(path).map_err(|cause| Error::Input(cause.to_string()));
    let named = |error| Error::Input(format!("{}: {error}", path.display()));
    text.and_then(|text| parse(&with_plain_line_ends(text))).map_err(named)
}

fn text_of(path: &Path) -> std::io::Result<String> {
    let too_large =
        || std::io::Error::other(format!("the file is over {LARGEST_FILE_BYTES} bytes"));
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    if size > LARGEST_FILE_BYTES {
        return Err(too_large());
    }
    let decoded =
        DecodeReaderBytesBuilder::new().encoding(Some(UTF_8)).bom_override(true).build(file);
    let mut input = decoded.take(LARGEST_FILE_BYTES + 1);
    let mut bytes = Vec::with_capacity(size as usize + 1);
    input.by_ref().take(1024).read_to_end(&mut bytes)?;
    // An endless device is refused here, and not once it has filled the memory.
    if bytes.contains(&0) {
        return Err(std::io::Error::other(
            "this is not text; if it is compressed, unpack it first, and if it is UTF-16 without a \
             byte-order mark, save it as UTF-8",
        ));
    }
    input.read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST_FILE_BYTES {
        return Err(too_large());
    }
    String::from_utf8(bytes).map_err(std::io::Error::other)
}

/// Refuses a name that tells one thing from another, if it had bytes that are not text.
///
/// All such bytes have become U+FFFD, so two names that differ in the file could now be equal.
fn check_id(id: &str) -> Result<(), String> {
    if id.contains(char::REPLACEMENT_CHARACTER) {
        return Err(format!("the name `{}` is not UTF-8; save the file as UTF-8", excerpt(id)));
    }
    Ok(())
}

pub(crate) fn with_plain_line_ends(text: String) -> String {
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text }
}

pub(crate) fn parse_workload(text: &str) -> Result<Workload, Error> {
    let mut lines = text.lines().map(str::trim_start).filter(|line| !line.starts_with('#'));
    let graph = match lines.find_map(|line| line.chars().next()) {
        None => return Err(Error::Input("the file is empty".into())),
        Some('{' | '[') => match json::parse(text)? {
            Document::Trace(trace) => return Workload::from_trace(&trace),
            Document::Workflow(workflow) => workflow.into_graph(text)?,
        },
        Some(first) if first.is_ascii_digit() => stg::parse(text)?,
        Some(_) => dot::parse(text)?,
    };
    graph.into_workload()
}

fn at_line(line: usize, cause: impl std::fmt::Display) -> Error {
    Error::Input(format!("line {line}: {cause}"))
}

/// The start of a user's text, fit to be printed in a message.
pub(crate) fn excerpt(text: &str) -> String {
    const LONGEST: usize = 60;
    let shown = text.chars().take(LONGEST).map(|c| if c.is_control() { ' ' } else { c });
    shown.chain(text.chars().nth(LONGEST).map(|_| '…')).collect()
}

fn is_work(work: &f64) -> bool {
    (0.0..=MOST_WORK).contains(work)
}

fn parse_work(text: &str) -> Result<f64, String> {
    let refusal = || {
        format!("a task's work must be a number from 0 to {MOST_WORK:e}, not `{}`", excerpt(text))
    };
    text.trim().parse().ok().filter(is_work).ok_or_else(refusal)
}
