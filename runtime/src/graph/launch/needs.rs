//! Works out what the points of a launch wait for, from its grids' histories.
//!
//! A column runs its launches in order, so no point need wait for one at the same place.
#![forbid(unsafe_code)]

use smallvec::SmallVec;

use super::grid::{GridHistory, Past, Touches};
use crate::kernel::node::TaskRef;
use crate::kernel::series::geometry::{Edge, Shape, Shift};
use crate::kernel::series::launch::Need;

/// A launch waits for an earlier one as a whole, and not point by point, where that would take more needs than this.
const MOST_NEEDS: usize = 128;

#[derive(Default)]
pub(super) struct Predecessors {
    pub(super) needs: Vec<Need>,
    /// The gates of the launches that every point waits for.
    pub(super) gates: SmallVec<[TaskRef; 2]>,
}

impl Predecessors {
    pub(super) fn follow_whole(&mut self, gate: Option<TaskRef>) {
        self.gates.extend(gate.filter(|gate| !gate.is_finished()));
    }

    /// Has each point wait for the one at `shift` from it in an earlier launch.
    #[inline]
    fn follow(&mut self, shift: &Shift, earlier: Past) {
        let launches = (earlier.number + 1) as u32;
        match self.needs.iter_mut().find(|need| need.shift == *shift) {
            Some(need) if launches.wrapping_sub(need.launches).cast_signed() > 0 => {
                need.launches = launches
            }
            Some(_) => {}
            None => self.needs.push(Need { launches, shift: *shift }),
        }
    }

    /// Has each point wait for those of an earlier launch that read its member at `shift`.
    #[inline]
    fn follow_readers(&mut self, shape: &Shape, shift: &Shift, earlier: Past) {
        if shift.edge != Edge::Clamped {
            return self.follow(&shift.reversed(), earlier);
        }
        self.follow_clamped_readers(shape, shift, earlier);
    }

    #[inline(never)]
    fn follow_clamped_readers(&mut self, shape: &Shape, shift: &Shift, earlier: Past) {
        // A member on the edge is read from every point that is no farther away than the offset.
        let sizes = shift.offsets.map(|offset| offset.unsigned_abs() + 1);
        let within = Shape::new(&sizes);
        if within.points() > MOST_NEEDS {
            return self.follow_whole(Some(earlier.gate));
        }
        for index in 1..within.points() {
            let steps = within.position(index).coordinates;
            let offsets: [_; 3] = std::array::from_fn(|axis| {
                -shift.offsets[axis].signum() * steps[axis].cast_signed()
            });
            self.follow(&Shift::new(shape, &offsets, Edge::Absent), earlier);
        }
    }

    /// Adds what one use of a grid waits for. The history must be of the launch's own series.
    #[inline]
    pub(super) fn add(&mut self, shape: &Shape, history: &GridHistory, touches: Touches<'_>) {
        // A launch that has finished is left out, so that counts which are compared stay close.
        let writer = history.writer.filter(|writer| !writer.gate.is_finished());
        match (touches, writer) {
            (Touches::Read(shift), Some(writer)) if !shift.is_none() => self.follow(shift, writer),
            (Touches::Read(_), _) => {}
            (Touches::ReadAll, _) => self.follow_whole(writer.map(|writer| writer.gate)),
            (Touches::Write, _) => {
                self.follow_whole(history.reader_of_all);
                for (shift, reader) in
                    history.readers.iter().filter(|(_, own)| !own.gate.is_finished())
                {
                    self.follow_readers(shape, shift, *reader);
                }
            }
        }
    }
}

/// Enters one use by `launch` in a grid's history.
#[inline]
pub(super) fn record(history: &mut GridHistory, touches: Touches<'_>, launch: Past) {
    history.last = Some(launch.gate);
    match touches {
        Touches::Write => {
            history.writer = Some(launch);
            history.last_change = Some(launch.gate);
            history.readers.clear();
            history.reader_of_all = None;
        }
        Touches::Read(shift) if shift.is_none() => {}
        Touches::Read(shift) if history.readers.len() < MOST_NEEDS => {
            match history.readers.iter_mut().find(|(known, _)| known == shift) {
                Some((_, reader)) => *reader = launch,
                None => history.readers.push((*shift, launch)),
            }
        }
        // The launch is complete only after every earlier one.
        Touches::Read(_) | Touches::ReadAll => {
            history.readers.clear();
            history.reader_of_all = Some(launch.gate);
        }
    }
}
