//! A recording, of any kind of scope.
#![forbid(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;

use super::scope::{AnyScope, Route};
use crate::graph::replay::tape::TapeHandle;
use crate::graph::replay::{recording, run};

/// A graph that can be run many times; see [`Scope::record`](crate::Scope::record) and
/// [`Submit::record`](crate::Submit::record).
///
/// Once it is dropped, its scope frees its bodies and temporaries: when it next records, or ends.
pub struct Recording<'s> {
    tape: TapeHandle,
    invariant: PhantomData<fn(&'s ()) -> &'s ()>,
}

impl Recording<'_> {
    /// The number of tasks in one iteration.
    pub fn tasks(&self) -> usize {
        self.tape.tasks
    }

    /// How many iterations have been submitted, which is the number of the next.
    pub fn iterations(&self) -> u64 {
        self.tape.iterations.load(Relaxed)
    }
}

impl fmt::Debug for Recording<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recording").field("tasks", &self.tasks()).finish_non_exhaustive()
    }
}

impl<'a, 's> AnyScope<'a, 's> {
    /// Calls `submit` with this scope as the recorder of a new recording.
    pub(crate) fn record_with(self, submit: impl FnOnce(Self)) -> Recording<'s> {
        let _call = self.call();
        let mut submit = Some(submit);
        let tape = recording::record(self.graph(), &mut |open| {
            let route = Route { recording: Some(open.depth), ..self.route };
            submit.take().expect("a recording is filled once")(Self { route, ..self });
        });
        Recording { tape, invariant: PhantomData }
    }

    #[track_caller]
    pub(crate) fn replay_times(self, recording: &Recording<'s>, times: u64) {
        let _call = self.call();
        run::replay(self.graph(), &recording.tape, times);
    }

    /// The number of tasks in the recording that this is the recorder of.
    pub(crate) fn recorded_tasks(self) -> usize {
        self.route.recording(self.graph()).map_or(0, |open| open.len())
    }
}
