//! What a simulation keeps of its launches. `launches.rs` explains the words.

use std::collections::VecDeque;
use std::ops::Range;

use neardag::policy::internal::cache_bytes_per_worker;
use smallvec::SmallVec;

use super::lines::Line;
use super::model::Model;
use crate::pattern::{Graph, Projection};

/// The least and the most launches that may be open at once.
const LEAST_OPEN: usize = 4;
pub(super) const MOST_OPEN: usize = 64;
/// How many of the pointers to open launches, and of a share's tallies, lie on one cache line.
pub(super) const POINTERS_PER_LINE: usize = 8;
pub(super) const TALLIES_PER_LINE: usize = 16;

pub(super) struct Launches {
    pub(super) graph: Graph,
    pub(super) columns: Vec<Column>,
    pub(super) shares: Vec<Share>,
    /// How many launches may be open at once.
    pub(super) most_open: usize,
    pub(super) submitted: u32,
    pub(super) complete: u32,
    /// The launches that are open and not complete, oldest first.
    pub(super) open: VecDeque<OpenLaunch>,
    /// The shares whose relays wait for a launch to open.
    pub(super) waiting_relays: Vec<u32>,
    /// How many columns are in lobbies.
    pub(super) caught_up: usize,
    /// The first task of the next launch to open.
    pub(super) next_task: u32,
    /// The count of the launches that have opened, on which the relays wait.
    pub(super) opened_line: Line,
    pub(super) pointer_lines: [Line; MOST_OPEN / POINTERS_PER_LINE],
    /// By launch, the tally of the shares that have run it.
    pub(super) tally_lines: Vec<Line>,
    /// The lock under which launches are added, opened and completed.
    pub(super) schedule_line: Line,
}

#[derive(Clone, Default)]
pub(super) struct Column {
    pub(super) share: u32,
    pub(super) finished: u32,
    /// The columns that wait for `finished` to grow.
    pub(super) parked: SmallVec<[u32; 4]>,
    pub(super) word: Line,
    /// The column's task, which whoever finds the column ready fills in.
    pub(super) block: Line,
}

#[derive(Clone, Default)]
pub(super) struct Share {
    pub(super) home: u32,
    pub(super) size: u32,
    /// The other relays that this share's is to send.
    pub(super) carried: Vec<u32>,
    pub(super) lobby: Vec<u32>,
    pub(super) lobby_line: Line,
    /// By launch, the tally of the share's columns that have run it.
    pub(super) tally_lines: [Line; MOST_OPEN / TALLIES_PER_LINE],
}

pub(super) struct OpenLaunch {
    pub(super) first_task: u32,
    /// Where the points of the launch before lie that a point waits for, relative to itself.
    pub(super) neighbours: Projection,
    /// By share, its unfinished points.
    pub(super) points_left: Vec<u32>,
    /// How many shares have unfinished points.
    pub(super) shares_left: usize,
    /// What the submitter has written, and every worker reads: the launch's needs, its gate with its
    /// name and priority, and its body.
    pub(super) needs_line: Line,
    pub(super) gate_line: Line,
    pub(super) body_line: Line,
}

impl Launches {
    pub(super) fn new(model: &Model, graph: Graph) -> Self {
        let workers = model.speeds.len();
        let width = graph.width() as usize;
        let mut shares = vec![Share::default(); workers.min(width)];
        let mut columns = vec![Column::default(); width];
        for (index, column) in columns.iter_mut().enumerate() {
            let share = index * shares.len() / width;
            column.share = share as u32;
            shares[share].home = (share * workers / shares.len()) as u32;
            shares[share].size += 1;
            shares[share].lobby.push(index as u32);
        }
        let most_open = if graph.projection(1) == Some(Projection::Whole) {
            // A launch that reads the whole of what the last one wrote waits for all of that launch.
            1
        } else {
            // A point has a buffer in each of two rows.
            let point_bytes = 2 * model.dag().accesses[0][0].bytes;
            let fitting = cache_bytes_per_worker(&model.crew) / point_bytes.max(1);
            fitting.clamp(LEAST_OPEN as u64, MOST_OPEN as u64) as usize
        };
        Self {
            graph,
            columns,
            waiting_relays: (0..shares.len() as u32).rev().collect(),
            shares,
            most_open,
            submitted: 0,
            complete: 0,
            open: VecDeque::new(),
            caught_up: width,
            next_task: 0,
            opened_line: Line::default(),
            pointer_lines: Default::default(),
            tally_lines: vec![Line::default(); MOST_OPEN],
            schedule_line: Line::default(),
        }
    }

    /// How many columns lack nothing but the submission of their next launch.
    pub(super) fn starved(&self) -> usize {
        let all_are_open = self.opened() == self.submitted;
        if all_are_open && self.submitted < self.graph.steps() { self.caught_up } else { 0 }
    }

    /// The tasks of the next launch to be submitted, which begin with `first`.
    pub(super) fn next_tasks(&self, first: usize) -> Range<usize> {
        first..first + self.graph.points(self.submitted).len()
    }

    pub(super) fn opened(&self) -> u32 {
        self.complete + self.open.len() as u32
    }
}
