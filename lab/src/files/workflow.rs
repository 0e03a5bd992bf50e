//! A workflow as WfFormat and DAX both give it: tasks and files that go by their names.

use std::collections::HashMap;

use super::fields::check_id;
use crate::error::{at_line, excerpt};
use crate::workload::DatumAccess;
use crate::workload::unordered::Unordered;
use crate::{Error, Unit};

pub(super) struct Workflow {
    pub(super) tasks: Vec<Task>,
    /// Continues a sentence whose subject is a task that has no time.
    pub(super) untimed: &'static str,
}

#[derive(Default)]
pub(super) struct Task {
    pub(super) id: String,
    /// Another name by which other tasks may refer to this one.
    pub(super) alias: Option<String>,
    pub(super) label: Option<String>,
    pub(super) seconds: Option<f64>,
    pub(super) parents: Vec<String>,
    pub(super) children: Vec<String>,
    pub(super) files: Vec<FileUse>,
}

pub(super) struct FileUse {
    pub(super) name: String,
    pub(super) writes: bool,
    /// A file with no size is left out of the graph.
    pub(super) bytes: Option<f64>,
}

impl Workflow {
    /// Makes the workflow's graph. `text` is the file, which is searched for the line of a name
    /// that is at fault.
    pub(super) fn into_graph(self, text: &str) -> Result<Unordered, Error> {
        let fault = |name: &str, cause: &str| {
            let quoted = serde_json::Value::from(name).to_string();
            let cause = format!("`{}` {cause}", excerpt(name));
            match text.find(&quoted) {
                Some(at) => at_line(text[..at].matches('\n').count() + 1, cause),
                None => Error::Input(cause),
            }
        };
        let mut graph = Unordered::new(Unit::Seconds);
        let sizes = self.tasks.iter().flat_map(|task| &task.files).filter_map(|file| file.bytes);
        let times = self.tasks.iter().filter_map(|task| task.seconds);
        let negative = times.chain(sizes).filter(|&amount| amount < 0.0).count();
        if negative > 0 {
            graph
                .notes
                .push(format!("{negative} times and sizes are below zero, and count as zero"));
        }
        let mut index = HashMap::new();
        for task in &self.tasks {
            check_id(&task.id).map_err(Error::Input)?;
            let place = graph.declare(&task.id)?;
            if index.insert(&task.id, place).is_some() {
                return Err(fault(&task.id, "is the id of two tasks"));
            }
            graph.tasks[place as usize].work =
                task.seconds.ok_or_else(|| fault(&task.id, self.untimed))?.max(0.0);
            graph.tasks[place as usize].label.clone_from(&task.label);
        }
        for (task, place) in self.tasks.iter().zip(0..) {
            if let Some(alias) = &task.alias {
                index.entry(alias).or_insert(place);
            }
        }
        let mut data = HashMap::new();
        for (task, place) in self.tasks.iter().zip(0..) {
            let other =
                |id: &String| index.get(id).copied().ok_or_else(|| fault(id, "is not a task's id"));
            for parent in &task.parents {
                graph.link(other(parent)?, place)?;
            }
            for child in &task.children {
                graph.link(place, other(child)?)?;
            }
            for &FileUse { ref name, writes, bytes } in &task.files {
                let Some(bytes) = bytes else { continue };
                check_id(name).map_err(Error::Input)?;
                let count = data.len() as u32;
                let datum = *data.entry(name).or_insert(count);
                graph.access(place, DatumAccess { datum, writes, bytes: bytes as u64 })?;
            }
        }
        Ok(graph)
    }
}
