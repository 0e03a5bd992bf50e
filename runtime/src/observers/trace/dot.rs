//! Writes a trace's graph in the DOT language.
#![forbid(unsafe_code)]

use std::io::{self, Write};

use super::model::{TaskRun, Trace, Usage};
use super::passages::{self, Passage};

impl Trace {
    /// Writes the graph for Graphviz. As in SimGrid's files, a task's `size` is its work, here in
    /// nanoseconds, and an edge's `size` is the bytes that pass along it.
    ///
    /// # Errors
    /// If `out` fails.
    pub fn write_dot(&self, out: &mut dyn Write) -> io::Result<()> {
        let labels: Vec<_> = self.names.iter().map(|name| label(name)).collect();
        writeln!(out, "digraph neardag {{\nunit=\"ns\";")?;
        for (id, task) in self.tasks.iter().enumerate() {
            let label = &labels[task.name as usize];
            let ns = task.end_ns - task.start_ns;
            writeln!(out, "{id} [label=\"{label}\" size=\"{ns}\"];")?;
            let mut data: Vec<_> = task.data.iter().map(|touch| touch.datum).collect();
            data.sort_unstable();
            for &earlier in &task.after {
                let bytes = written(&self.tasks[earlier as usize], &data);
                writeln!(out, "{earlier} -> {id} [size=\"{bytes}\"];")?;
            }
        }
        for Passage { producer, consumer, bytes } in passages::of(self) {
            writeln!(out, "{producer} -> {consumer} [size=\"{bytes}\"];")?;
        }
        writeln!(out, "}}")
    }
}

/// The bytes that `task` wrote of `data`, which is sorted.
fn written(task: &TaskRun, data: &[u32]) -> u64 {
    let passed = task.data.iter().filter(|touch| touch.usage != Usage::Read);
    let passed = passed.filter(|touch| data.binary_search(&touch.datum).is_ok());
    passed.map(|touch| touch.bytes).fold(0, u64::saturating_add)
}

/// Escapes a name, since Graphviz reads escapes and entities inside a label.
fn label(name: &str) -> String {
    let escaped = name.replace('\\', r"\\").replace('"', "\\\"").replace('&', "&amp;");
    escaped.replace('\n', r"\n").replace(char::is_control, " ")
}
