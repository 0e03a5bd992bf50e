//! The DOT language, in which a task's `size` is its work and an edge's `size` its bytes.

use std::borrow::Cow;
use std::collections::HashMap;

use super::dot_tokens::{DotToken, Tokens};
use super::fields::{check_id, parse_work};
use crate::error::{at_line, excerpt};
use crate::workload::DatumAccess;
use crate::workload::unordered::Unordered;
use crate::{Error, Unit};

/// Subgraphs may be nested this deep.
const DEEPEST: usize = 100;
const MOST_BYTES: f64 = (1_u64 << 60) as f64;

/// An attribute's value, with its line for an error.
#[derive(Clone)]
struct Value<'t> {
    text: Cow<'t, str>,
    line: usize,
}

/// The attributes that a workload uses. All others are passed over.
#[derive(Clone, Default)]
struct Attributes<'t> {
    size: Option<Value<'t>>,
    label: Option<Cow<'t, str>>,
    /// The unit of the tasks' sizes. Only the graph's own `unit` counts.
    unit: Option<Value<'t>>,
}

/// What a name at the start of a statement turned out to be.
#[derive(PartialEq)]
enum StatementName {
    Task,
    GraphAttribute,
}

/// What `node [...]` and `edge [...]` have set.
#[derive(Clone, Default)]
struct Defaults<'t> {
    task: Attributes<'t>,
    edge: Attributes<'t>,
    /// How many subgraphs are open.
    depth: usize,
}

struct Parser<'t> {
    tokens: Tokens<'t>,
    graph: Unordered,
    index: HashMap<Cow<'t, str>, u32>,
    /// The tasks named so far within the open subgraphs.
    named: Vec<u32>,
    /// How many data the edges have made so far.
    data: u32,
    /// The graph's `unit` in seconds. Without one, work is in floating-point operations.
    seconds: Option<f64>,
    /// Whether any task has been given a `size`.
    has_sizes: bool,
}

pub(super) fn parse(text: &str) -> Result<Unordered, Error> {
    let mut tokens = Tokens::new(text)?;
    tokens.skip("strict")?;
    if tokens.current.is("graph") {
        return Err(at_line(
            tokens.line(),
            "dependencies have a direction, so this must be a `digraph`",
        ));
    }
    if !tokens.skip("digraph")? {
        return Err(
            tokens.expected("a DOT digraph, a Standard Task Graph, WfFormat, DAX or a trace")
        );
    }
    let graph = Unordered::new(Unit::Flops);
    let index = HashMap::new();
    let named = Vec::new();
    let mut parser =
        Parser { tokens, graph, index, named, data: 0, seconds: None, has_sizes: false };
    parser.block(Defaults::default())?;
    parser.tokens.skip(";")?;
    if parser.tokens.current != DotToken::End {
        return Err(parser.tokens.expected("the end of the file"));
    }
    if !parser.has_sizes {
        parser.graph.tasks.iter_mut().for_each(|task| task.work = 1.0);
        parser.graph.unit = Unit::Unnamed;
        parser.graph.notes.push("no task has a `size`, so each takes one unit".into());
    }
    if !parser.graph.tasks.is_empty() && parser.graph.tasks.iter().all(|task| task.work == 0.0) {
        // A graph that has a cycle too is refused for the cycle, which is the graver fault.
        parser.graph.into_workload()?;
        return Err(Error::Input("no task has any work; give each a `size` above zero".into()));
    }
    if let Some(seconds) = parser.seconds {
        parser.graph.unit = Unit::Seconds;
        for task in &mut parser.graph.tasks {
            task.work *= seconds;
        }
    }
    Ok(parser.graph)
}

impl<'t> Parser<'t> {
    /// A graph or subgraph from its name, if it has one, to its closing brace.
    fn block(&mut self, mut defaults: Defaults<'t>) -> Result<(), Error> {
        if defaults.depth > DEEPEST {
            return Err(at_line(
                self.tokens.line(),
                format!("subgraphs are nested over {DEEPEST} deep"),
            ));
        }
        if !self.tokens.current.is("{") {
            self.tokens.name("`{`")?;
        }
        self.tokens.expect("{")?;
        while !self.tokens.skip("}")? {
            if !self.tokens.skip(";")? {
                self.statement(&mut defaults)?;
            }
            if defaults.depth == 0 {
                self.named.clear();
            }
        }
        Ok(())
    }

    fn statement(&mut self, defaults: &mut Defaults<'t>) -> Result<(), Error> {
        if self.tokens.skip("node")? {
            return self.attributes(&mut defaults.task);
        } else if self.tokens.skip("edge")? {
            return self.attributes(&mut defaults.edge);
        } else if self.tokens.skip("graph")? {
            let mut attributes = Attributes::default();
            self.attributes(&mut attributes)?;
            return self.set_unit(attributes);
        }
        let is_subgraph = self.tokens.current.is("{") || self.tokens.current.is("subgraph");
        let mut ends = vec![self.end(defaults)?];
        while self.tokens.skip("->")? {
            ends.push(self.end(defaults)?);
        }
        if self.tokens.current.is("--") {
            return Err(self.tokens.expected("`->`, as dependencies have a direction"));
        }
        let mut attributes =
            if ends.len() > 1 { defaults.edge.clone() } else { Attributes::default() };
        self.attributes(&mut attributes)?;
        match &ends[..] {
            [_] if is_subgraph => Ok(()),
            [tasks] => tasks.iter().try_for_each(|&task| self.describe(task, &attributes)),
            _ => ends.windows(2).try_for_each(|pair| self.connect(&pair[0], &pair[1], &attributes)),
        }
    }

    /// The tasks at one end of an edge: those of a list or a subgraph. A `key = value` has none.
    fn end(&mut self, defaults: &Defaults<'t>) -> Result<Vec<u32>, Error> {
        let first = self.named.len();
        if self.tokens.skip("subgraph")? || self.tokens.current.is("{") {
            self.block(Defaults { depth: defaults.depth + 1, ..defaults.clone() })?;
        } else {
            while self.task_or_attribute(defaults)? == StatementName::Task
                && self.tokens.skip(",")?
            {}
        }
        let mut tasks = self.named[first..].to_vec();
        tasks.sort_unstable();
        tasks.dedup();
        Ok(tasks)
    }

    /// Reads a task's name, or a `key = value` that sets an attribute of the graph.
    fn task_or_attribute(&mut self, defaults: &Defaults<'t>) -> Result<StatementName, Error> {
        let line = self.tokens.line();
        let name = self.tokens.name("a task or `}`")?;
        if self.tokens.skip("=")? {
            let mut attributes = Attributes::default();
            self.value(&name, &mut attributes)?;
            self.set_unit(attributes)?;
            return Ok(StatementName::GraphAttribute);
        }
        while self.tokens.skip(":")? {
            self.tokens.name("a port")?;
        }
        let task = match self.index.get(&name) {
            Some(&task) => task,
            None => {
                check_id(&name).map_err(|cause| at_line(line, cause))?;
                let task = self.graph.declare(&name)?;
                self.index.insert(name, task);
                self.describe(task, &defaults.task)?;
                task
            }
        };
        self.named.push(task);
        Ok(StatementName::Task)
    }

    fn attributes(&mut self, attributes: &mut Attributes<'t>) -> Result<(), Error> {
        while self.tokens.skip("[")? {
            while !self.tokens.skip("]")? {
                let key = self.tokens.name("an attribute or `]`")?;
                self.tokens.expect("=")?;
                self.value(&key, attributes)?;
                // At most one separator follows an attribute.
                if !self.tokens.skip(",")? {
                    self.tokens.skip(";")?;
                }
            }
        }
        Ok(())
    }

    fn value(&mut self, key: &str, attributes: &mut Attributes<'t>) -> Result<(), Error> {
        let line = self.tokens.line();
        let text = self.tokens.name("a value")?;
        if key.eq_ignore_ascii_case("size") {
            attributes.size = Some(Value { text, line });
        } else if key.eq_ignore_ascii_case("label") {
            attributes.label = Some(text);
        } else if key.eq_ignore_ascii_case("unit") {
            attributes.unit = Some(Value { text, line });
        }
        Ok(())
    }

    fn set_unit(&mut self, attributes: Attributes<'t>) -> Result<(), Error> {
        let Some(Value { text: name, line }) = attributes.unit else { return Ok(()) };
        let units = [("ns", 1e-9), ("us", 1e-6), ("ms", 1e-3), ("s", 1.0)];
        let unit = units.iter().find(|unit| unit.0.eq_ignore_ascii_case(&name));
        let unknown =
            || at_line(line, format!("the unit must be ns, us, ms or s, not `{}`", excerpt(&name)));
        self.seconds = Some(unit.ok_or_else(unknown)?.1);
        Ok(())
    }

    fn describe(&mut self, task: u32, attributes: &Attributes<'t>) -> Result<(), Error> {
        let task = &mut self.graph.tasks[task as usize];
        if let Some(Value { text: size, line }) = &attributes.size {
            task.work = parse_work(size).map_err(|cause| at_line(*line, cause))?;
            self.has_sizes = true;
        }
        if let Some(label) = attributes.label.as_deref() {
            task.label = Some(label.replace(r"\N", &task.id).replace("&amp;", "&"));
        }
        Ok(())
    }

    /// Adds an edge from each task of `from` to each of `to`. An edge with bytes is a datum of its
    /// own. SimGrid writes a size of −1 for an edge without bytes.
    fn connect(
        &mut self,
        from: &[u32],
        to: &[u32],
        attributes: &Attributes<'t>,
    ) -> Result<(), Error> {
        let bytes = attributes.size.as_ref().map_or(Ok(0), edge_bytes)?;
        // An edge with bytes is a dependency and two accesses.
        let links = from.len() as u128 * to.len() as u128 * if bytes > 0 { 3 } else { 1 };
        self.graph.check_room(links).map_err(|cause| at_line(self.tokens.line(), cause))?;
        for (&earlier, &later) in
            from.iter().flat_map(|earlier| to.iter().map(move |later| (earlier, later)))
        {
            self.graph.link(earlier, later)?;
            if bytes > 0 {
                self.graph
                    .access(earlier, DatumAccess { datum: self.data, writes: true, bytes })?;
                self.graph.access(later, DatumAccess { datum: self.data, writes: false, bytes })?;
                self.data += 1;
            }
        }
        Ok(())
    }
}

/// The bytes that an edge's `size` gives. A negative size is zero bytes.
fn edge_bytes(Value { text, line }: &Value<'_>) -> Result<u64, Error> {
    match text.trim().parse::<f64>() {
        Ok(bytes) if bytes <= MOST_BYTES => Ok(bytes as u64),
        _ => {
            let found = excerpt(text);
            Err(at_line(*line, format!("an edge's size must be a number of bytes, not `{found}`")))
        }
    }
}
