//! WfFormat. From 1.5 on, structure and files are under `specification`, and times under `execution`. Before that, each
//! task has all its own.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;

use super::fields::is_work;
use super::workflow::{self, FileUse, Workflow};

/// A workflow of version 1.5.
#[derive(Deserialize)]
pub(super) struct Split {
    specification: Specification,
    execution: Execution,
}

/// A workflow of versions 1.0 to 1.4.
#[derive(Deserialize)]
pub(super) struct Flat {
    #[serde(alias = "jobs")]
    tasks: Vec<FlatTask>,
}

#[derive(Deserialize)]
struct FlatTask {
    name: String,
    id: Option<String>,
    #[serde(rename = "runtimeInSeconds")]
    seconds: Option<Amount>,
    runtime: Option<Amount>,
    parents: Option<Vec<String>>,
    children: Option<Vec<String>>,
    files: Option<Vec<FlatFile>>,
}

#[derive(Deserialize)]
struct FlatFile {
    name: String,
    link: String,
    #[serde(rename = "sizeInBytes", alias = "size")]
    bytes: Option<Amount>,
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

impl From<Split> for Workflow {
    fn from(Split { specification, execution }: Split) -> Self {
        let times: HashMap<_, _> =
            execution.tasks.into_iter().map(|task| (task.id, task.runtime_in_seconds.0)).collect();
        // The list of files is optional.
        let files = specification.files.into_iter().flatten();
        let sizes: HashMap<_, _> = files.map(|file| (file.id, file.size_in_bytes.0)).collect();
        let uses = |names: Option<Vec<String>>, writes| {
            let sizes = &sizes;
            names.into_iter().flatten().map(move |name| FileUse {
                bytes: sizes.get(&name).copied(),
                name,
                writes,
            })
        };
        let task = |task: Task| workflow::Task {
            seconds: times.get(&task.id).copied(),
            id: task.id,
            alias: None,
            label: task.name,
            parents: task.parents.unwrap_or_default(),
            children: task.children.unwrap_or_default(),
            files: uses(task.input_files, false).chain(uses(task.output_files, true)).collect(),
        };
        let tasks = specification.tasks.into_iter().map(task).collect();
        Self { tasks, untimed: "has no time under workflow.execution.tasks" }
    }
}

impl From<Flat> for Workflow {
    fn from(Flat { tasks }: Flat) -> Self {
        let file = |FlatFile { name, link, bytes }| FileUse {
            name,
            writes: link.eq_ignore_ascii_case("output"),
            bytes: bytes.map(|bytes| bytes.0),
        };
        // Tasks refer to each other by name, unless names repeat.
        let names: HashSet<_> = tasks.iter().map(|task| &task.name).collect();
        let goes_by_id = names.len() < tasks.len();
        let task = |task: FlatTask| workflow::Task {
            id: task.id.clone().filter(|_| goes_by_id).unwrap_or_else(|| task.name.clone()),
            alias: task.id,
            label: goes_by_id.then_some(task.name),
            seconds: task.seconds.or(task.runtime).map(|seconds| seconds.0),
            parents: task.parents.unwrap_or_default(),
            children: task.children.unwrap_or_default(),
            files: task.files.into_iter().flatten().map(file).collect(),
        };
        Self {
            tasks: tasks.into_iter().map(task).collect(),
            untimed: "has no `runtime` or `runtimeInSeconds`",
        }
    }
}
