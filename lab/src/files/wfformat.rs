//! WfFormat 1.5: structure and files under `specification`, and times under `execution`.

use std::collections::HashMap;

use serde::Deserialize;

use super::fields::{check_id, is_work};
use crate::error::{at_line, excerpt};
use crate::workload::DatumAccess;
use crate::workload::unordered::Unordered;
use crate::{Error, Unit};

#[derive(Deserialize)]
pub(super) struct Workflow {
    specification: Specification,
    execution: Execution,
}

#[derive(Deserialize)]
struct Specification {
    tasks: Vec<Task>,
    files: Option<Vec<File>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Task {
    id: String,
    name: Option<String>,
    parents: Option<Vec<String>>,
    children: Option<Vec<String>>,
    input_files: Option<Vec<String>>,
    output_files: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    id: String,
    size_in_bytes: Amount,
}

#[derive(Deserialize)]
struct Execution {
    tasks: Vec<TaskRuntime>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TaskRuntime {
    id: String,
    runtime_in_seconds: Amount,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
struct Amount(f64);

impl TryFrom<f64> for Amount {
    type Error = String;

    fn try_from(value: f64) -> Result<Self, String> {
        if is_work(&value) {
            Ok(Self(value))
        } else {
            Err(format!("{value:e} cannot be a time or a size"))
        }
    }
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
        let Specification { tasks, files } = &self.specification;
        let file_ids = files.iter().flatten().map(|file| &file.id);
        for id in tasks.iter().map(|task| &task.id).chain(file_ids) {
            check_id(id).map_err(Error::Input)?;
        }
        let mut graph = Unordered::new(Unit::Seconds);
        let mut index = HashMap::new();
        let timings = self.execution.tasks.iter();
        let times: HashMap<_, _> =
            timings.map(|task| (&task.id, task.runtime_in_seconds.0)).collect();
        for task in tasks {
            let place = graph.declare(&task.id)?;
            if index.insert(&task.id, place).is_some() {
                return Err(fault(&task.id, "is the id of two tasks"));
            }
            let untimed = || fault(&task.id, "has no time under workflow.execution.tasks");
            graph.tasks[place as usize].work = *times.get(&task.id).ok_or_else(untimed)?;
            graph.tasks[place as usize].label.clone_from(&task.name);
        }
        let files = files.iter().flatten().zip(0..);
        let files: HashMap<_, _> =
            files.map(|(file, datum)| (&file.id, (datum, file.size_in_bytes.0 as u64))).collect();
        for (task, place) in tasks.iter().zip(0..) {
            let other =
                |id: &String| index.get(id).copied().ok_or_else(|| fault(id, "is not a task's id"));
            for parent in task.parents.iter().flatten() {
                graph.link(other(parent)?, place)?;
            }
            for child in task.children.iter().flatten() {
                graph.link(place, other(child)?)?;
            }
            // The list of files is optional, and a file that is not in it has no size.
            for (names, writes) in [(&task.input_files, false), (&task.output_files, true)] {
                for &(datum, bytes) in names.iter().flatten().filter_map(|name| files.get(name)) {
                    graph.access(place, DatumAccess { datum, writes, bytes })?;
                }
            }
        }
        Ok(graph)
    }
}
