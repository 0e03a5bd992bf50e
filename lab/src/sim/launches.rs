//! Simulated launches, which follow the runtime's protocol word by word.
//!
//! Each point has a *column*: a task that runs that point of launch after launch. A column's word
//! counts its finished launches. A column that lacks a neighbour parks on the neighbour's word, and
//! whoever advances the word examines the column again. A *share* is the columns that have one home
//! worker. A column that has caught up with the open launches parks in its share's list, and opening
//! a launch sends a *relay* to each such share, to examine its columns there.

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::lines::{Line, Thread};
use super::model::Model;
use super::simulation::Simulation;
use super::token::Job;
use super::workers::Released;
use crate::pattern::{Graph, Projection};

/// The least and the most launches that may be open at once.
const OPEN_LAUNCHES: [u64; 2] = [4, 64];

pub(super) struct Launches {
    graph: Graph,
    columns: Vec<Column>,
    /// By worker, the share of which it is the home.
    shares: Vec<Share>,
    /// How many launches may be open at once.
    most_open: u32,
    submitted: u32,
    complete: u32,
    /// The launches that are open and not complete, oldest first.
    open: VecDeque<OpenLaunch>,
    /// The count of the launches that have been opened.
    opened_line: Line,
    /// How many columns are in their shares' lists.
    caught_up: usize,
    /// The first task of the next launch to open.
    next_task: u32,
}

#[derive(Clone, Default)]
struct Column {
    finished: u32,
    /// The columns that wait for `finished` to grow.
    parked: SmallVec<[u32; 4]>,
    word: Line,
}

#[derive(Clone, Default)]
struct Share {
    size: u32,
    /// The columns that wait for a launch to open.
    caught_up: Vec<u32>,
    /// The columns that a relay is on its way to examine.
    relayed: Vec<u32>,
    list: Line,
}

struct OpenLaunch {
    first_task: u32,
    /// Where the points of the launch before lie that a point waits for, relative to itself.
    neighbours: Projection,
    /// By share, its unfinished points.
    countdowns: Vec<(u32, Line)>,
    /// How many shares have unfinished points.
    shares_left: u32,
    word: Line,
}

impl Launches {
    pub(super) fn new(model: &Model, graph: Graph) -> Self {
        let mut shares = vec![Share::default(); model.speeds.len()];
        for column in 0..graph.width() {
            let share = &mut shares[home(graph, model.speeds.len(), column)];
            share.size += 1;
            share.caught_up.push(column);
        }
        let most_open = if graph.projection(1) == Some(Projection::Whole) {
            // A launch that reads the whole of what the last one wrote waits for all of that launch.
            1
        } else {
            let accesses = model.dag().accesses.items().iter();
            let point_bytes = accesses.map(|access| access.bytes).max().unwrap_or(0);
            let fitting = model.cache_bytes_per_worker() / (2 * point_bytes).max(1);
            fitting.clamp(OPEN_LAUNCHES[0], OPEN_LAUNCHES[1]) as u32
        };
        Self {
            graph,
            columns: vec![Column::default(); graph.width() as usize],
            shares,
            most_open,
            submitted: 0,
            complete: 0,
            open: VecDeque::new(),
            opened_line: Line::default(),
            caught_up: graph.width() as usize,
            next_task: 0,
        }
    }

    /// How many columns lack nothing but the submission of their next launch.
    pub(super) fn starved(&self) -> usize {
        let all_are_open = self.opened() == self.submitted;
        if all_are_open && self.submitted < self.graph.steps() { self.caught_up } else { 0 }
    }

    fn opened(&self) -> u32 {
        self.complete + self.open.len() as u32
    }

    fn home(&self, column: u32) -> usize {
        home(self.graph, self.shares.len(), column)
    }
}

/// The worker that a column keeps.
fn home(graph: Graph, workers: usize, column: u32) -> usize {
    (u64::from(column) * workers as u64 / u64::from(graph.width())) as usize
}

/// What a point of `step` waits for in the step before: the points whose output it reads, and those
/// that read the buffer which it overwrites.
fn neighbours(graph: Graph, step: u32) -> Projection {
    let steps = [step, step.saturating_sub(1)].map(|step| graph.projection(step));
    let [Some(Projection::Offsets { mut offsets, wraps }), Some(before)] = steps else {
        return Projection::Whole;
    };
    if let Projection::Offsets { offsets: readers, .. } = before {
        offsets.extend(readers.iter().map(|offset| -offset));
    }
    offsets.sort_unstable();
    offsets.dedup();
    // A column runs its own points in order anyway.
    offsets.retain(|&offset| offset != 0);
    Projection::Offsets { offsets, wraps }
}

const LAUNCHED: &str = "only a launched workload has columns";

impl Simulation<'_> {
    fn launches(&mut self) -> &mut Launches {
        self.launches.as_mut().expect(LAUNCHED)
    }

    /// Submits the next step, whose first task is `first`, and returns the task after its last.
    pub(super) fn submit_launch(&mut self, first: usize) -> usize {
        let launches = self.launches();
        let end = first + launches.graph.points(launches.submitted).len();
        launches.submitted += 1;
        self.submitter.unfinished += 1;
        for task in first..end {
            self.data.observe(&self.model.dag().accesses[task]);
            self.data.context.set_submitted(task);
        }
        self.open_launches(self.clocks.submitter());
        end
    }

    /// Opens each launch that may open, and sends relays to the columns that wait for it.
    fn open_launches(&mut self, thread: Thread) {
        loop {
            let launches = self.launches.as_mut().expect(LAUNCHED);
            let step = launches.opened();
            if step == launches.submitted || launches.open.len() as u32 == launches.most_open {
                return;
            }
            let sizes = launches.shares.iter().map(|share| share.size);
            launches.open.push_back(OpenLaunch {
                first_task: launches.next_task,
                neighbours: neighbours(launches.graph, step),
                countdowns: sizes.clone().map(|size| (size, Line::default())).collect(),
                shares_left: sizes.filter(|&size| size > 0).count() as u32,
                word: Line::default(),
            });
            launches.next_task += launches.graph.points(step).len() as u32;
            self.clocks.write(thread, &mut launches.opened_line);
            for home in 0..self.workers.len() {
                self.send_relay(thread, home);
            }
        }
    }

    fn send_relay(&mut self, thread: Thread, home: usize) {
        let launches = self.launches.as_mut().expect(LAUNCHED);
        let share = &mut launches.shares[home];
        self.clocks.read(thread, &mut share.list);
        if share.caught_up.is_empty() {
            return;
        }
        self.clocks.write(thread, &mut share.list);
        launches.caught_up -= share.caught_up.len();
        let is_on_its_way = !share.relayed.is_empty();
        share.relayed.append(&mut share.caught_up);
        if !is_on_its_way {
            self.clocks.spend(thread, self.model.relay);
            self.dispatch(thread, Job::Relay { home: home as u32 });
        }
    }

    /// Charges `worker` for fetching a column that it is about to run.
    pub(super) fn fetch_column(&mut self, worker: usize, column: u32) {
        let launches = self.launches.as_mut().expect(LAUNCHED);
        self.clocks.read(worker, &mut launches.columns[column as usize].word);
    }

    /// The relay of the share of `home` has run on `worker`.
    pub(super) fn finish_relay(&mut self, worker: usize, home: u32, released: &mut Released) {
        let share = &mut self.launches().shares[home as usize];
        for column in std::mem::take(&mut share.relayed) {
            self.clocks.spend(worker, self.model.relay);
            self.examine(worker, column, released);
        }
    }

    /// A point of `column` has run on `worker`.
    pub(super) fn finish_point(&mut self, worker: usize, column: u32, released: &mut Released) {
        let launches = self.launches.as_mut().expect(LAUNCHED);
        let home = launches.home(column);
        let own = &mut launches.columns[column as usize];
        let launch = &mut launches.open[(own.finished - launches.complete) as usize];
        own.finished += 1;
        self.clocks.write(worker, &mut own.word);
        let parked = std::mem::take(&mut own.parked);

        let (left, line) = &mut launch.countdowns[home];
        self.clocks.write(worker, line);
        *left -= 1;
        if *left == 0 {
            self.clocks.write(worker, &mut launch.word);
            launch.shares_left -= 1;
        }
        if launch.shares_left == 0 {
            // Each column runs its points in order, so launches are complete in order.
            launches.open.pop_front();
            launches.complete += 1;
            self.submitter.unfinished -= 1;
            self.open_launches(worker);
        }
        for column in [column].into_iter().chain(parked) {
            self.examine(worker, column, released);
        }
    }

    /// Releases the next point of `column` if it is ready, and otherwise parks the column.
    fn examine(&mut self, worker: usize, column: u32, released: &mut Released) {
        let launches = self.launches.as_mut().expect(LAUNCHED);
        let graph = launches.graph;
        let home = launches.home(column);
        let own = &mut launches.columns[column as usize];
        let step = own.finished;
        if step == graph.steps() {
            return;
        }
        self.clocks.read(worker, &mut own.word);
        self.clocks.read(worker, &mut launches.opened_line);
        let Some(launch) = launches.open.get((step - launches.complete) as usize) else {
            let share = &mut launches.shares[home];
            self.clocks.write(worker, &mut share.list);
            share.caught_up.push(column);
            launches.caught_up += 1;
            return;
        };
        for neighbour in launch.neighbours.around(column, graph.width()) {
            let neighbour = &mut launches.columns[neighbour as usize];
            self.clocks.read(worker, &mut neighbour.word);
            if neighbour.finished < step {
                self.clocks.write(worker, &mut neighbour.word);
                neighbour.parked.push(column);
                return;
            }
        }
        // A launch is as wide as the graph. A point that the step lacks runs an empty body.
        let points = graph.points(step);
        let task = points.contains(&column).then(|| launch.first_task + (column - points.start));
        self.offer(worker, Job::Point { column, home: home as u32, task }, released);
    }
}
