//! Pegasus's DAX: `job`s with the files that they use, and then each `child` with its `parent`s.

use std::collections::HashMap;

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use super::fields::{is_work, parse_work};
use super::workflow::{FileUse, Task, Workflow};
use crate::Error;
use crate::error::{at_line, excerpt};

#[derive(Default)]
struct Parser {
    /// The names of the elements that are open, in small letters.
    open: Vec<String>,
    has_root: bool,
    tasks: Vec<Task>,
    /// Each `child` with its parents.
    families: Vec<(String, Vec<String>)>,
    /// Whether the open element is a profile that has its job's time.
    is_in_runtime: bool,
}

pub(super) fn parse(text: &str) -> Result<Workflow, Error> {
    let mut reader = Reader::from_str(text);
    reader.config_mut().expand_empty_elements = true;
    let mut parser = Parser::default();
    loop {
        let taken = match reader.read_event() {
            Ok(Event::Eof) if parser.open.is_empty() => break,
            Ok(Event::Eof) => Err("the file ends too soon".into()),
            Ok(event) => parser.take(event),
            Err(error) => Err(excerpt(&error.to_string())),
        };
        taken.map_err(|cause| {
            let read = &text.as_bytes()[..text.len().min(reader.buffer_position() as usize)];
            at_line(read.trim_ascii_end().iter().filter(|&&byte| byte == b'\n').count() + 1, cause)
        })?;
    }
    let Parser { mut tasks, families, .. } = parser;
    let places: HashMap<_, _> = tasks.iter().map(|task| task.id.clone()).zip(0..).collect();
    for (child, parents) in families {
        let unknown = || Error::Input(format!("the child `{}` is not a job's id", excerpt(&child)));
        let place: usize = *places.get(&child).ok_or_else(unknown)?;
        tasks[place].parents.extend(parents);
    }
    Ok(Workflow { tasks, untimed: "has no `runtime`, as an attribute or in a profile" })
}

/// An attribute's value. Its name may be in any letter case.
fn attribute(element: &BytesStart<'_>, name: &str) -> Result<Option<String>, String> {
    // Looking for repeats takes the square of the number of attributes.
    for attribute in element.attributes().with_checks(false) {
        let attribute = attribute.map_err(|error| error.to_string())?;
        if attribute.key.as_ref().eq_ignore_ascii_case(name.as_bytes()) {
            let value = attribute.unescape_value().map_err(|error| excerpt(&error.to_string()))?;
            return Ok(Some(value.into_owned()));
        }
    }
    Ok(None)
}

/// Pegasus's generator draws times and sizes at random, and some in its published workflows are below zero.
fn parse_runtime(text: &str) -> Result<f64, String> {
    match text.trim().strip_prefix('-') {
        Some(rest) => parse_work(rest).map(|seconds| -seconds),
        None => parse_work(text),
    }
}

fn file_use(element: &BytesStart<'_>) -> Result<FileUse, String> {
    // Version 2 has `file`, and version 3 `name`.
    let name = attribute(element, "file")?
        .or(attribute(element, "name")?)
        .ok_or("a `uses` names no file")?;
    let link = attribute(element, "link")?.unwrap_or_default().to_lowercase();
    let size = |text: String| {
        let bytes = text.trim().parse().ok().filter(|bytes: &f64| is_work(&bytes.abs()));
        bytes.ok_or_else(|| {
            format!("a file's size must be a number of bytes, not `{}`", excerpt(&text))
        })
    };
    let bytes = attribute(element, "size")?.map(size).transpose()?;
    Ok(FileUse { name, writes: link == "output" || link == "inout", bytes })
}

impl Parser {
    fn take(&mut self, event: Event<'_>) -> Result<(), String> {
        match event {
            Event::Start(element) => {
                let name = String::from_utf8_lossy(element.local_name().as_ref()).to_lowercase();
                self.start(&name, &element)?;
                self.open.push(name);
            }
            Event::End(_) => {
                self.open.pop();
                self.is_in_runtime = false;
            }
            Event::Text(text) if self.is_in_runtime => self.take_runtime(&text)?,
            Event::CData(text) if self.is_in_runtime => self.take_runtime(&text)?,
            _ => {}
        }
        Ok(())
    }

    fn take_runtime(&mut self, text: &[u8]) -> Result<(), String> {
        if !text.trim_ascii().is_empty() {
            let seconds = parse_runtime(&String::from_utf8_lossy(text))?;
            self.tasks.last_mut().expect("the profile is in a job").seconds = Some(seconds);
        }
        Ok(())
    }

    fn start(&mut self, name: &str, element: &BytesStart<'_>) -> Result<(), String> {
        let required =
            |key| attribute(element, key)?.ok_or_else(|| format!("a `{name}` has no `{key}`"));
        let is_job = |name: &str| ["job", "dag", "dax"].contains(&name);
        match (&self.open[..], name) {
            ([], "adag") if !std::mem::replace(&mut self.has_root, true) => {}
            ([], _) => return Err("this XML is not a DAX workflow, which is one `adag`".into()),
            ([_], _) if is_job(name) => self.tasks.push(Task {
                id: required("id")?,
                label: attribute(element, "name")?,
                seconds: attribute(element, "runtime")?
                    .map(|text| parse_runtime(&text))
                    .transpose()?,
                ..Task::default()
            }),
            ([_], "child") => self.families.push((required("ref")?, Vec::new())),
            ([_, outer], "parent") if outer == "child" => {
                self.families.last_mut().expect("the child is listed").1.push(required("ref")?);
            }
            ([_, outer], "uses") if is_job(outer) => {
                self.tasks.last_mut().expect("the job is listed").files.push(file_use(element)?);
            }
            ([_, outer], "profile") if is_job(outer) => {
                self.is_in_runtime = attribute(element, "key")?
                    .is_some_and(|key| key.eq_ignore_ascii_case("runtime"));
            }
            _ => {}
        }
        Ok(())
    }
}
