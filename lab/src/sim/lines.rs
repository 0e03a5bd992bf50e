//! What threads pay to share a cache line, and how far each thread's own work has run ahead.
//!
//! An event is handled all at once, although the runtime's code for it takes time. So each thread has
//! a clock, which runs ahead of the simulation's by what the thread has been charged.
//!
//! A write needs the line alone. It takes the time of a move from the farthest holder, and the
//! line serves one such move at a time. A read that misses waits for the writes before it, and then
//! takes a copy from the nearest holder. Threads queue for a line in the order of their events. Queueing
//! by their own clocks would let a thread reserve a line long before it gets there.

use smallvec::{SmallVec, smallvec};

use super::model::Model;

/// A worker's number, or [`Clocks::submitter`] or [`Clocks::helper`].
pub(super) type Thread = usize;

/// A cache line that threads read and write.
#[derive(Clone, Default)]
pub(super) struct Line {
    /// A bit for each worker whose core has a copy. Empty until the line's first use.
    holders: SmallVec<[u64; 2]>,
    /// The lowest and the highest holder. Workers are numbered in the tree's order, so one of these
    /// is the farthest from any worker.
    ends: [u32; 2],
    /// When the last write ends.
    free_at: f64,
}

impl Line {
    fn is_held_by(&self, worker: usize) -> bool {
        self.holders[worker / 64] >> (worker % 64) & 1 == 1
    }

    fn give_to(&mut self, worker: usize) {
        self.holders.fill(0);
        self.holders[worker / 64] = 1 << (worker % 64);
        self.ends = [worker as u32; 2];
    }

    fn share_with(&mut self, worker: usize) {
        self.holders[worker / 64] |= 1 << (worker % 64);
        self.ends = [self.ends[0].min(worker as u32), self.ends[1].max(worker as u32)];
    }

    /// The holders next below and next above `worker`, one of which is the nearest.
    fn holders_around(&self, worker: usize) -> impl Iterator<Item = usize> {
        let own = worker / 64;
        let lower_bits = (1 << (worker % 64)) - 1;
        let word = move |at: usize, mask: u64| self.holders[at] & if at == own { mask } else { !0 };
        let below = (0..=own)
            .rev()
            .find_map(|at| Some(64 * at + word(at, lower_bits).checked_ilog2()? as usize));
        let above = (own..self.holders.len()).find_map(|at| {
            let bits = word(at, !lower_bits);
            (bits != 0).then(|| 64 * at + bits.trailing_zeros() as usize)
        });
        below.into_iter().chain(above)
    }
}

/// The line of a task's count of predecessors, which is only ever written.
#[derive(Clone, Copy, Default)]
pub(super) struct TaskLine {
    /// The worker on whose core the task was submitted, and which so holds the rest of its block.
    pub(super) submitter: u32,
    writer: u32,
    free_at: f64,
}

/// The clock of each thread.
pub(super) struct Clocks<'m> {
    model: &'m Model,
    /// The time of the event that is being handled.
    pub(super) now: f64,
    /// By thread, when it will have done all that it has been charged for.
    busy_until: Vec<f64>,
}

impl<'m> Clocks<'m> {
    pub(super) fn new(model: &'m Model) -> Self {
        Self { model, now: 0.0, busy_until: vec![0.0; model.speeds.len() + 2] }
    }

    /// The thread of the scope's submitter.
    pub(super) fn submitter(&self) -> Thread {
        self.model.speeds.len()
    }

    /// The thread that maintains the policy.
    pub(super) fn helper(&self) -> Thread {
        self.model.speeds.len() + 1
    }

    /// The worker on whose core `thread` runs.
    pub(super) fn core_of(&self, thread: Thread) -> usize {
        if thread < self.submitter() { thread } else { 0 }
    }

    /// The time on the clock of `thread`.
    pub(super) fn of(&self, thread: Thread) -> f64 {
        self.busy_until[thread].max(self.now)
    }

    pub(super) fn spend(&mut self, thread: Thread, time: f64) {
        self.busy_until[thread] = self.of(thread) + time;
    }

    pub(super) fn wait_until(&mut self, thread: Thread, time: f64) {
        self.busy_until[thread] = self.of(thread).max(time);
    }

    /// Charges `thread` for a read.
    pub(super) fn read(&mut self, thread: Thread, line: &mut Line) {
        self.busy_until[thread] = self.end_of_read(thread, line);
    }

    /// Charges `thread` for reads of which none needs another's result, so that their misses overlap.
    pub(super) fn read_together<const N: usize>(&mut self, thread: Thread, lines: [&mut Line; N]) {
        let ends = lines.map(|line| self.end_of_read(thread, line));
        self.busy_until[thread] = ends.into_iter().fold(self.of(thread), f64::max);
    }

    /// Charges `thread` for a write, or for an atomic update.
    pub(super) fn write(&mut self, thread: Thread, line: &mut Line) {
        self.busy_until[thread] = self.end_of_write(thread, line, 0.0);
    }

    /// Reads a line, and returns when the read ends, without moving the thread's clock.
    pub(super) fn end_of_read(&self, thread: Thread, line: &mut Line) -> f64 {
        let worker = self.core_of(thread);
        if !self.is_shared(worker, line) || line.is_held_by(worker) {
            return self.of(thread);
        }
        let moves = line.holders_around(worker).map(|holder| self.model.line_time(holder, worker));
        let time = moves.fold(f64::INFINITY, f64::min);
        line.share_with(worker);
        self.of(thread).max(line.free_at) + time
    }

    /// Writes a line and keeps it for `hold`, as under a lock. Returns when that ends, without moving
    /// the thread's clock.
    pub(super) fn end_of_write(&self, thread: Thread, line: &mut Line, hold: f64) -> f64 {
        let worker = self.core_of(thread);
        if !self.is_shared(worker, line) {
            return self.of(thread) + hold;
        }
        let [low, high] = line.ends.map(|end| self.model.line_time(end as usize, worker));
        let time = low.max(high) + hold;
        line.give_to(worker);
        line.free_at = line.free_at.max(self.now) + time;
        line.free_at.max(self.of(thread) + time)
    }

    /// Whether using `line` can cost anything. Its first user is taken to have it already.
    fn is_shared(&self, worker: usize, line: &mut Line) -> bool {
        if !self.model.lines_cost() {
            return false;
        }
        if line.holders.is_empty() {
            line.holders = smallvec![0; self.submitter().div_ceil(64)];
            line.give_to(worker);
        }
        true
    }

    /// A line that `thread` has written.
    pub(super) fn new_line(&self, thread: Thread) -> Line {
        let mut line = Line::default();
        self.is_shared(self.core_of(thread), &mut line);
        line
    }

    /// The line of a task that `thread` has just submitted.
    pub(super) fn new_task_line(&self, thread: Thread) -> TaskLine {
        let worker = self.core_of(thread) as u32;
        TaskLine { submitter: worker, writer: worker, free_at: self.of(thread) }
    }

    /// Charges `worker` for counting a successor down. A worker prefetches the line when its task
    /// starts, at `prefetched`, which helps unless another thread has written the line since.
    pub(super) fn count_down(&mut self, worker: usize, line: &mut TaskLine, prefetched: f64) {
        let time = self.model.line_time(line.writer as usize, worker);
        if line.free_at <= prefetched {
            self.wait_until(worker, prefetched + time);
            line.free_at = self.now;
        } else {
            line.free_at = line.free_at.max(self.now) + time;
            self.spend(worker, time);
            self.wait_until(worker, line.free_at);
        }
        line.writer = worker as u32;
    }
}
