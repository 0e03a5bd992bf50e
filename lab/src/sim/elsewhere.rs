//! What a rank's simulation leaves to the job's: the tasks that no worker runs.

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Request {
    /// A crossing has been submitted.
    Submitted,
    /// A crossing or a deferral has become ready.
    Ready,
}

#[derive(Default)]
pub(super) struct Elsewhere {
    /// Each with its task, and its time by the clock of the thread that made it.
    pub(super) requests: Vec<(Request, usize, f64)>,
    /// The time that messages have taken while every worker was busy. The next task to start pays it.
    pub(super) owed: f64,
}

impl Elsewhere {
    pub(super) fn ask(&mut self, request: Request, task: usize, time: f64) {
        self.requests.push((request, task, time));
    }
}
