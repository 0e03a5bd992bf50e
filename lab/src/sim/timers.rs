//! One alarm for each thing that can act, and which of them is next.

/// A tournament: each node names the earliest alarm below it, and the lowest slot wins a tie.
pub(super) struct Timers {
    nodes: Vec<(f64, u32)>,
}

pub(super) const NEVER: f64 = f64::INFINITY;

impl Timers {
    pub(super) fn new(slots: usize) -> Self {
        Self { nodes: vec![(NEVER, 0); 2 * slots.next_power_of_two().max(2)] }
    }

    pub(super) fn set(&mut self, slot: usize, time: f64) {
        let mut node = self.nodes.len() / 2 + slot;
        self.nodes[node] = (time, slot as u32);
        while node > 1 {
            let (left, right) = (self.nodes[node & !1], self.nodes[node | 1]);
            let first = if right.0 < left.0 { right } else { left };
            node /= 2;
            if std::mem::replace(&mut self.nodes[node], first) == first {
                break;
            }
        }
    }

    pub(super) fn get(&self, slot: usize) -> f64 {
        self.nodes[self.nodes.len() / 2 + slot].0
    }

    /// The time and slot of the next alarm. It stays set.
    pub(super) fn next(&self) -> Option<(f64, usize)> {
        let (time, slot) = self.nodes[1];
        (time < NEVER).then_some((time, slot as usize))
    }
}
