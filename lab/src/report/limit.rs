//! The six things that the workers' time can go to.

/// What a share of the workers' time went to, and so what can limit a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LimitedBy {
    /// Workers were in tasks.
    Tasks,
    /// Every unfinished task of the rank was running or at a device, or waiting for one that was.
    Dependencies,
    /// Workers were submitting, or a task lacked nothing but its submission.
    Submission,
    /// A task was ready, and had not started.
    Scheduling,
    /// A task lacked nothing but a transfer, or the rank had nothing to do but wait for the others.
    Ranks,
    /// No scope was open.
    Program,
}

impl LimitedBy {
    /// Each of them.
    pub const ALL: &[Self] = &[
        Self::Tasks,
        Self::Dependencies,
        Self::Submission,
        Self::Scheduling,
        Self::Ranks,
        Self::Program,
    ];

    /// The limit's name in small letters.
    pub fn name(self) -> &'static str {
        match self {
            Self::Tasks => "tasks",
            Self::Dependencies => "dependencies",
            Self::Submission => "submission",
            Self::Scheduling => "scheduling",
            Self::Ranks => "ranks",
            Self::Program => "program",
        }
    }
}

/// The nanoseconds that some workers spent on each.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Times([f64; LimitedBy::ALL.len()]);

impl std::ops::Index<LimitedBy> for Times {
    type Output = f64;

    fn index(&self, limit: LimitedBy) -> &f64 {
        &self.0[limit as usize]
    }
}

impl std::ops::IndexMut<LimitedBy> for Times {
    fn index_mut(&mut self, limit: LimitedBy) -> &mut f64 {
        &mut self.0[limit as usize]
    }
}
