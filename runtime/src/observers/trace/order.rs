//! Works out dependencies from accesses, after the fact.
//!
//! A running program makes no edge to a task that has finished, so recording its edges would give a
//! graph that depends on timing. Recording accesses gives the whole graph, and costs less.
#![forbid(unsafe_code)]

use super::model::Usage;

/// When a run of readers meets a run of commuting tasks, each task of the later run depends on all of
/// the earlier run. All but the first list only this many, the newest, lest the cost be quadratic.
const MOST_SHARED: usize = 64;

/// Gives each task its predecessors, as the tasks are added in submission order.
///
/// ```
/// use neardag::internal::Precedence;
/// use neardag::trace::Usage::{Read, Write};
///
/// let mut precedence = Precedence::default();
/// let after = [Write, Read, Read, Write].map(|usage| precedence.add([(0, usage)]));
/// assert_eq!(after, [vec![], vec![0], vec![0], vec![1, 2]]);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Precedence {
    tasks: u32,
    data: Vec<AccessRuns>,
}

/// A datum's last two runs of accesses that need no order among themselves.
#[derive(Clone, Debug, Default)]
struct AccessRuns {
    usage: Option<Usage>,
    current: Vec<u32>,
    previous: Vec<u32>,
}

impl Precedence {
    /// Enters the next task, whose data are numbered from zero without large gaps, and returns the
    /// tasks that it depends on, in increasing order.
    pub fn add(&mut self, accesses: impl IntoIterator<Item = (u32, Usage)>) -> Vec<u32> {
        let task = self.tasks;
        let mut after = Vec::new();
        self.tasks += 1;
        for (datum, usage) in accesses {
            self.data.resize_with(self.data.len().max(datum as usize + 1), AccessRuns::default);
            let AccessRuns { usage: last, current, previous } = &mut self.data[datum as usize];
            if last.replace(usage) != Some(usage) || usage == Usage::Write {
                std::mem::swap(current, previous);
                current.clear();
            }
            let listed = if current.is_empty() { previous.len() } else { MOST_SHARED };
            after.extend(previous.iter().rev().take(listed).filter(|&&earlier| earlier != task));
            current.push(task);
        }
        after.sort_unstable();
        after.dedup();
        after
    }
}
