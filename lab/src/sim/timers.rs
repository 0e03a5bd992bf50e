//! One alarm for each thing that can act, and which of them is next.

/// A tournament: each node names the earliest alarm below it, and the lowest timer wins a tie.
pub(super) struct Timers {
    nodes: Vec<(f64, u32)>,
}

pub(super) const NEVER: f64 = f64::INFINITY;

impl Timers {
    pub(super) fn new(timers: usize) -> Self {
        Self { nodes: vec![(NEVER, 0); 2 * timers.next_power_of_two().max(2)] }
    }

    pub(super) fn set(&mut self, timer: usize, time: f64) {
        let mut node = self.nodes.len() / 2 + timer;
        self.nodes[node] = (time, timer as u32);
        while node > 1 {
            let left = self.nodes[node & !1];
            let right = self.nodes[node | 1];
            let first = if right.0 < left.0 { right } else { left };
            node /= 2;
            // If this node's winner is unchanged, so is the winner of every node above.
            if std::mem::replace(&mut self.nodes[node], first) == first {
                break;
            }
        }
    }

    pub(super) fn get(&self, timer: usize) -> f64 {
        self.nodes[self.nodes.len() / 2 + timer].0
    }

    /// The time of the next alarm, and whose timer it is. The timer stays set.
    pub(super) fn next(&self) -> Option<(f64, usize)> {
        let (time, timer) = self.nodes[1];
        (time < NEVER).then_some((time, timer as usize))
    }
}
