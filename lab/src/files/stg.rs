//! The Standard Task Graph format: a count, and then `id cost k` and `k` predecessors on each line.
//!
//! The set's own files have an entry and an exit task that cost nothing and are not in the count.
//! Some copies count those two tasks, and others drop them. Every variant is read without them.

use std::collections::HashMap;

use super::fields::parse_work;
use crate::error::{at_line, excerpt};
use crate::limits::MOST_TASKS;
use crate::workload::unordered::Unordered;
use crate::{Error, Unit};

struct Row {
    line: usize,
    id: u64,
    cost: f64,
    after: Vec<u64>,
}

pub(super) fn parse(text: &str) -> Result<Unordered, Error> {
    let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
    let mut lines = (1..).zip(lines).filter(|(_, line)| !line.is_empty());
    let (first, count) = lines.next().unwrap_or((1, ""));
    let count =
        count.parse::<usize>().ok().filter(|&count| count <= MOST_TASKS).ok_or_else(|| {
            let found = excerpt(count);
            at_line(
                first,
                format!("expected the number of tasks, up to {MOST_TASKS}, but found `{found}`"),
            )
        })?;
    let rows =
        lines.take(count + 3).map(|(line, text)| row(line, text).map_err(|e| at_line(line, e)));
    let rows = rows.collect::<Result<Vec<_>, _>>()?;

    let is_free = |row: Option<&Row>| row.is_some_and(|row| row.cost == 0.0);
    let has_entry = is_free(rows.first())
        && rows[0].after.is_empty()
        && rows.len() > 1
        && (rows[0].id == 0 || rows.len() == count + 2);
    let has_both = has_entry && is_free(rows.last());
    // Without an exit, a file with an entry and `count` lines has lost its last two.
    if rows.len() != count + 2 && (rows.len() != count || has_entry && !has_both) {
        let line = rows.last().map_or(first, |row| row.line);
        let found = rows.len();
        let cause = match found {
            _ if found > count + 2 => "more follow".to_owned(),
            _ if has_entry => format!("the file ends after {} and the entry", found - 1),
            _ => format!("the file ends after {found}"),
        };
        return Err(at_line(line, format!("line {first} promises {count} tasks, but {cause}")));
    }
    let mut graph = Unordered::new(Unit::Unnamed);
    let mut index = HashMap::new();
    let exit = rows.last().map(|row| row.id);
    // A last task that another waits for is no exit.
    let has_both = has_both && rows.iter().flat_map(|row| &row.after).all(|&id| Some(id) != exit);
    for (place, row) in rows.iter().enumerate() {
        let dropped = has_both && (place == 0 || place + 1 == rows.len());
        let task = if dropped {
            None
        } else {
            let task = graph.declare(&row.id.to_string())?;
            graph.tasks[task as usize].work = row.cost;
            Some(task)
        };
        if index.insert(row.id, task).is_some() {
            return Err(at_line(row.line, format!("there is a task {} already", row.id)));
        }
    }
    // A file that has dropped the entry may still name it, as task 0, among the predecessors.
    index.entry(0).or_insert(None);
    for row in &rows {
        for earlier in &row.after {
            let missing = || at_line(row.line, format!("there is no task {earlier} to wait for"));
            if let Some((earlier, later)) =
                index.get(earlier).ok_or_else(missing)?.zip(index[&row.id])
            {
                graph.link(earlier, later)?;
            }
        }
    }
    Ok(graph)
}

fn row(line: usize, text: &str) -> Result<Row, String> {
    let whole = |word: &str| {
        word.parse::<u64>().map_err(|_| format!("`{}` is not a whole number", excerpt(word)))
    };
    let mut words = text.split_whitespace();
    let (Some(id), Some(cost), Some(count)) = (words.next(), words.next(), words.next()) else {
        return Err("expected a task's id, its cost and its number of predecessors".into());
    };
    let id = whole(id)?;
    let cost = parse_work(cost)?;
    let count = whole(count)?;
    let after = words.map(whole).collect::<Result<Vec<_>, _>>()?;
    if after.len() as u64 != count {
        return Err(format!("task {id} is to have {count} predecessors, but has {}", after.len()));
    }
    Ok(Row { line, id, cost, after })
}
