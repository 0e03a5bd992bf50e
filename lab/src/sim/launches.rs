//! Simulated launches, which follow the runtime's protocol word by word.
//!
//! Each point has a *column*: a task that runs that point of launch after launch. A column's word
//! counts its finished launches. A column that lacks a neighbour parks on the neighbour's word, and
//! whoever advances the word examines the column again. A *share* is the columns that have one home
//! worker. A column that has run every open launch waits in its share's *lobby*. The first to enter
//! starts the share's *relay*, which waits for a launch to open and then examines the lobby's columns.

use super::instructions;
use super::launch_state::{MOST_OPEN, OpenLaunch, POINTERS_PER_LINE, TALLIES_PER_LINE};
use super::lines::Thread;
use super::simulation::Simulation;
use super::token::Job;
use super::workers::Released;
use crate::pattern::{Graph, Projection};

/// Up to this many, the submitter sends every relay itself.
const FEW_SHARES: usize = 8;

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
    /// The time that submitting the next step takes, whose first task is `first`.
    pub(super) fn launch_time(&self, first: usize) -> f64 {
        let launches = self.launches.as_ref().expect(LAUNCHED);
        let new_columns = if first == 0 { launches.columns.len() } else { 0 };
        let count = instructions::LAUNCH + instructions::FIRST_LAUNCH_POINT * new_columns as f64;
        let mut time = self.model.submitters_time(count);
        // The runtime submits a launch point by point while placement is learning.
        if self.data.is_learning() {
            time +=
                launches.next_tasks(first).map(|task| self.model.submit_time(task)).sum::<f64>();
        }
        time
    }

    /// Submits the next step, whose first task is `first`, and returns the task after its last.
    pub(super) fn submit_launch(&mut self, first: usize) -> usize {
        let launches = self.launches.as_mut().expect(LAUNCHED);
        let tasks = launches.next_tasks(first);
        launches.submitted += 1;
        self.submitter.unfinished += 1;
        for task in tasks.clone() {
            self.data.observe(&self.model.dag().accesses[task]);
        }
        self.open_launches(self.clocks.submitter());
        tasks.end
    }

    /// Opens each launch that may open, and dispatches the relays that wait for one.
    fn open_launches(&mut self, thread: Thread) {
        let launches = self.launches.as_mut().expect(LAUNCHED);
        self.clocks.write(thread, &mut launches.schedule_line);
        let before = launches.opened();
        while launches.opened() < launches.submitted && launches.open.len() < launches.most_open {
            let step = launches.opened();
            let written = self.clocks.new_line(self.clocks.submitter());
            launches.open.push_back(OpenLaunch {
                first_task: launches.next_task,
                neighbours: neighbours(launches.graph, step),
                points_left: launches.shares.iter().map(|share| share.size).collect(),
                shares_left: launches.shares.len(),
                needs_line: written.clone(),
                gate_line: written.clone(),
                body_line: written,
            });
            launches.next_task += launches.graph.points(step).len() as u32;
            let slot = step as usize % MOST_OPEN;
            self.clocks.write(thread, &mut launches.pointer_lines[slot / POINTERS_PER_LINE]);
        }
        if launches.opened() == before {
            return;
        }
        self.clocks.write(thread, &mut launches.opened_line);
        let relays = std::mem::take(&mut launches.waiting_relays);
        self.send_relays(thread, relays);
    }

    /// Dispatches `relays`, last first. Of many, the submitter leaves the rest to the first that goes to another worker.
    fn send_relays(&mut self, thread: Thread, mut relays: Vec<u32>) {
        while let Some(share) = relays.pop() {
            let shares = &mut self.launches.as_mut().expect(LAUNCHED).shares;
            let delegates = thread == self.clocks.submitter() && shares.len() > FEW_SHARES;
            let own = &mut shares[share as usize];
            self.clocks.write(thread, &mut own.lobby_line);
            self.clocks.spend(thread, self.model.relay);
            let home = own.home;
            if delegates && home != 0 {
                own.carried = std::mem::take(&mut relays);
            }
            self.dispatch(thread, Job::Relay { share, home });
        }
    }

    /// Charges `worker` for fetching a column that it is about to run, and its launch's body.
    pub(super) fn fetch_column(&mut self, worker: usize, column: u32) {
        let launches = self.launches.as_mut().expect(LAUNCHED);
        let column = &mut launches.columns[column as usize];
        let launch = &mut launches.open[(column.finished - launches.complete) as usize];
        self.clocks.read(worker, &mut column.block);
        self.clocks.read_together(worker, [&mut column.word, &mut launch.body_line]);
    }

    /// The relay of `share` has run on `worker`.
    pub(super) fn finish_relay(&mut self, worker: usize, share: u32, released: &mut Released) {
        let own = &mut self.launches.as_mut().expect(LAUNCHED).shares[share as usize];
        let carried = std::mem::take(&mut own.carried);
        self.send_relays(worker, carried);
        let launches = self.launches.as_mut().expect(LAUNCHED);
        let share = &mut launches.shares[share as usize];
        self.clocks.write(worker, &mut share.lobby_line);
        launches.caught_up -= share.lobby.len();
        // The lobby is a stack, except that the runtime fills it in reverse at first.
        let mut columns = std::mem::take(&mut share.lobby);
        if launches.columns[columns[0] as usize].finished > 0 {
            columns.reverse();
        }
        for column in columns {
            self.clocks.spend(worker, self.model.relay);
            self.examine(worker, column, released);
        }
    }

    /// A point of `column` has run on `worker`.
    pub(super) fn finish_point(&mut self, worker: usize, column: u32, released: &mut Released) {
        let own = &mut self.launches.as_mut().expect(LAUNCHED).columns[column as usize];
        let step = own.finished;
        let share = own.share as usize;
        own.finished += 1;
        self.clocks.write(worker, &mut own.word);
        let parked = std::mem::take(&mut own.parked);
        self.examine(worker, column, released);
        for waiter in parked.into_iter().rev() {
            self.examine(worker, waiter, released);
        }
        self.count_point(worker, share, step);
    }

    /// Counts a point of `share` as having run the launch `step`, and completes the launch after its last.
    fn count_point(&mut self, worker: usize, share: usize, step: u32) {
        let launches = self.launches.as_mut().expect(LAUNCHED);
        let launch = &mut launches.open[(step - launches.complete) as usize];
        let slot = step as usize % MOST_OPEN;
        self.clocks.write(worker, &mut launches.shares[share].tally_lines[slot / TALLIES_PER_LINE]);
        launch.points_left[share] -= 1;
        if launch.points_left[share] > 0 {
            return;
        }
        self.clocks.write(worker, &mut launches.tally_lines[slot]);
        launch.shares_left -= 1;
        if launch.shares_left == 0 {
            // Each column runs its points in order, so launches are complete in order.
            launches.open.pop_front();
            launches.complete += 1;
            self.submitter.unfinished -= 1;
            self.open_launches(worker);
        }
    }

    /// Releases the next point of `column` if it is ready, and otherwise parks the column.
    fn examine(&mut self, worker: usize, column: u32, released: &mut Released) {
        let launches = self.launches.as_mut().expect(LAUNCHED);
        let graph = launches.graph;
        let own = &mut launches.columns[column as usize];
        let step = own.finished;
        let share = &mut launches.shares[own.share as usize];
        self.clocks.read(worker, &mut own.word);
        let pointer = &mut launches.pointer_lines[step as usize % MOST_OPEN / POINTERS_PER_LINE];
        self.clocks.read_together(worker, [&mut launches.opened_line, pointer]);
        let Some(launch) = launches.open.get_mut((step - launches.complete) as usize) else {
            self.clocks.write(worker, &mut share.lobby_line);
            share.lobby.push(column);
            launches.caught_up += 1;
            if share.lobby.len() == 1 {
                self.clocks.write(worker, &mut launches.opened_line);
                launches.waiting_relays.push(own.share);
            }
            return;
        };
        self.clocks.read(worker, &mut launch.needs_line);
        // No neighbour's address depends on another's word, so the words are read side by side.
        let mut all_read = self.clocks.of(worker);
        for neighbour in launch.neighbours.around(column, graph.width()) {
            let neighbour = &mut launches.columns[neighbour as usize];
            all_read = all_read.max(self.clocks.end_of_read(worker, &mut neighbour.word));
            if neighbour.finished < step {
                self.clocks.wait_until(worker, all_read);
                self.clocks.write(worker, &mut neighbour.word);
                neighbour.parked.push(column);
                // The link to the next waiter is beside the column's own word.
                self.clocks.write(worker, &mut launches.columns[column as usize].word);
                return;
            }
        }
        let gate_read = self.clocks.end_of_read(worker, &mut launch.gate_line);
        self.clocks.wait_until(worker, all_read.max(gate_read));
        self.clocks.write(worker, &mut launches.columns[column as usize].block);
        // A launch is as wide as the graph. A column whose point the step lacks only takes its turn.
        let points = graph.points(step);
        let task = points.contains(&column).then(|| launch.first_task + (column - points.start));
        let home = share.home;
        self.offer(worker, Job::Point { column, home, task }, released);
    }
}
