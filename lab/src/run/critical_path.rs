//! The longest chain of a run, by measured durations.

use rustc_hash::FxHashSet;

use super::graph::{Node, Piece, RunGraph};

#[derive(Debug)]
pub(crate) struct CriticalPath {
    /// From first to last. Each ends before the next starts, so together they lie within the run.
    pub(crate) nodes: Vec<u32>,
    /// The ids of its tasks, each where it first comes.
    pub(crate) tasks: Vec<u32>,
    pub(crate) length_ns: u64,
    /// The part of that which is in transfers.
    pub(crate) transfers_ns: u64,
}

impl RunGraph<'_> {
    /// By node, what it adds to a chain.
    fn weights(&self) -> Vec<u64> {
        let is_placed = |task: u32| self.tasks[task as usize].outermost.is_some();
        let own_time = |node: &Node| {
            if node.piece.task().is_some_and(is_placed) { node.end - node.start } else { 0 }
        };
        let mut weights: Vec<_> = self.nodes.iter().map(own_time).collect();
        for transfer in &self.transfers {
            weights[self.node_of_crossing(transfer.receive) as usize] = transfer.least_ns;
        }
        weights
    }

    pub(crate) fn critical_path(&self) -> CriticalPath {
        let weights = self.weights();
        let mut order: Vec<_> = (0..self.nodes.len() as u32).collect();
        order.sort_unstable_by_key(|&node| {
            let Node { start, end, .. } = self.nodes[node as usize];
            (start, end, node)
        });
        // By node, once it has been reached: the length of the longest chain that ends with it, and the node before.
        let mut chains: Vec<Option<(u64, Option<u32>)>> = vec![None; self.nodes.len()];
        let mut longest = (0, 0);
        for node in order {
            let Node { piece, start, .. } = self.nodes[node as usize];
            let has_ended = |&&earlier: &&u32| self.nodes[earlier as usize].end <= start;
            let earlier = self.after[node as usize].iter().filter(has_ended);
            let best =
                earlier.filter_map(|&earlier| Some((chains[earlier as usize]?.0, earlier))).max();
            let length = best.map_or(0, |(length, _)| length) + weights[node as usize];
            chains[node as usize] = Some((length, best.map(|(_, earlier)| earlier)));
            // A run ends with its last task.
            if piece.task().is_some() {
                longest = longest.max((length, node));
            }
        }
        let (length_ns, last) = longest;
        let mut nodes: Vec<_> =
            std::iter::successors(Some(last), |&node| chains[node as usize]?.1).collect();
        nodes.reverse();
        let pieces =
            || nodes.iter().map(|&node| (self.nodes[node as usize].piece, weights[node as usize]));
        let mut seen = FxHashSet::default();
        let tasks =
            pieces().filter_map(|(piece, _)| piece.task()).filter(|&id| seen.insert(id)).collect();
        let transfers = pieces().filter(|(piece, _)| matches!(piece, Piece::Crossing(_)));
        let transfers_ns = transfers.map(|(_, weight)| weight).sum();
        CriticalPath { nodes, tasks, length_ns, transfers_ns }
    }
}
