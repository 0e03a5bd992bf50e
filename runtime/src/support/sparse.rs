//! An array whose values are made when they are first used, and which can visit just those in use.
//!
//! It is a tree of eight branches a node, so its cost follows the number of users, and only the
//! logarithm of its length. Each node has a bit for each branch under which a value has been used.
//! The bits are relaxed: threads only set them while they use values, and whoever drains the array
//! must come after all of those, and before the next. They order nothing, and so have no loom model.
#![forbid(unsafe_code)]

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

const BRANCHES: usize = u8::BITS as usize;
const BITS_PER_LEVEL: u32 = BRANCHES.ilog2();

pub(crate) struct Sparse<T> {
    root: Node<T>,
    len: usize,
    /// An index that is shifted right by this gives the root's branch.
    root_shift: u32,
}

struct Node<T> {
    used: AtomicU8,
    branches: [OnceLock<Branch<T>>; BRANCHES],
}

enum Branch<T> {
    Node(Box<Node<T>>),
    Value(Box<CachePadded<T>>),
}

impl<T> Node<T> {
    fn new() -> Self {
        Self { used: AtomicU8::new(0), branches: [const { OnceLock::new() }; BRANCHES] }
    }

    /// `path` is the index of this node among those of its level.
    fn drain_used(&self, path: usize, visit: &mut impl FnMut(usize, &T)) {
        let mut used = self.used.swap(0, Relaxed);
        while used != 0 {
            let branch = used.trailing_zeros() as usize;
            used &= used - 1;
            match self.branches[branch].get().expect("a branch is made before it counts as used") {
                Branch::Node(node) => node.drain_used(path * BRANCHES + branch, visit),
                Branch::Value(value) => visit(path * BRANCHES + branch, value),
            }
        }
    }
}

impl<T: Default> Sparse<T> {
    pub(crate) fn new(len: usize) -> Self {
        let highest_bit = len.saturating_sub(1).checked_ilog2().unwrap_or(0);
        Self { root: Node::new(), len, root_shift: highest_bit - highest_bit % BITS_PER_LEVEL }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The value at `index`, which now counts as used. No two values share a cache line.
    #[inline]
    pub(crate) fn use_at(&self, index: usize) -> &T {
        assert!(index < self.len);
        let mut node = &self.root;
        let mut shift = self.root_shift;
        loop {
            let branch = (index >> shift) % BRANCHES;
            let below = node.branches[branch].get_or_init(|| match shift {
                0 => Branch::Value(Box::default()),
                _ => Branch::Node(Box::new(Node::new())),
            });
            // Storing only a change keeps the node's cache line shared.
            if node.used.load(Relaxed) >> branch & 1 == 0 {
                node.used.fetch_or(1 << branch, Relaxed);
            }
            match below {
                Branch::Value(value) => return value,
                Branch::Node(next) => node = next,
            }
            shift -= BITS_PER_LEVEL;
        }
    }

    /// Visits, in order, each value that has been used since the last call, with its index. The values
    /// themselves stay. No other thread may be using the array.
    pub(crate) fn drain_used(&self, visit: &mut impl FnMut(usize, &T)) {
        self.root.drain_used(0, visit);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::Sparse;

    #[test]
    fn only_the_values_that_were_used_since_the_last_drain_are_visited() {
        for len in [2, 8, 9, 64, 65, 512, 65_536] {
            let array = Sparse::<Cell<u32>>::new(len);
            let drain = || {
                let mut visited = Vec::new();
                array.drain_used(&mut |index, value| visited.push((index, value.get())));
                visited
            };
            for index in [len - 1, 0, len - 1] {
                array.use_at(index).update(|uses| uses + 1);
            }
            assert_eq!(drain(), [(0, 1), (len - 1, 2)]);
            assert_eq!(drain(), []);
            array.use_at(len - 1);
            assert_eq!(drain(), [(len - 1, 2)]);
        }
    }
}
