//! Saves a program's data while it runs, and restores them on any number of ranks.
//!
//! ```
//! use neardag::Submit;
//! use neardag_checkpoint::{Checkpoints, State};
//!
//! # let folder = tempfile::tempdir()?;
//! let checkpoints = Checkpoints::new(&folder);
//! let rt = neardag::Runtime::new()?;
//! rt.world()?.scope(|s| {
//!     let ranks = s.size();
//!     let x = s.slices::<f64>("x", move |key| key as usize % ranks, |_| 1000);
//!     let state = State::new().with("x", (0..8).map(|key| x.get(key)));
//!     let done = checkpoints.restore_latest(s, &state)?.unwrap_or(0);
//!     for step in done + 1..=100 {
//!         (0..8).for_each(|key| s.submit(x.get(key).write(), |x| x[0] += 1.0));
//!         if step % 25 == 0 {
//!             checkpoints.save(s, step, &state);
//!         }
//!     }
//!     Ok::<(), neardag_checkpoint::Error>(())
//! })??;
//! assert_eq!(checkpoints.steps()?, [50, 75, 100]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

mod archive;
mod collect;
mod error;
mod folder;
mod manifest;
mod restore;
mod save;
mod source;
mod state;
mod stored;
mod turn;

use std::path::Path;

use neardag::Submit;

pub use self::error::Error;
use self::folder::Folder;
pub use self::state::State;
pub use self::stored::Storable;

/// A folder of checkpoints, each of which has the number of a step. All ranks must see the same folder.
#[derive(Clone, Debug)]
pub struct Checkpoints {
    folder: Folder,
    keep: usize,
}

impl Checkpoints {
    /// The checkpoints in `folder`, which the first save makes if need be.
    pub fn new(folder: impl AsRef<Path>) -> Self {
        Self { folder: Folder::new(folder.as_ref()), keep: 3 }
    }

    /// How many checkpoints a save leaves, with its own; 3 by default. Those of later steps always stay.
    ///
    /// # Panics
    /// If `count` is zero.
    #[must_use]
    #[track_caller]
    pub fn keep(self, count: usize) -> Self {
        assert!(count > 0, "at least one checkpoint must be kept");
        Self { keep: count, ..self }
    }

    /// The steps that have a checkpoint, in increasing order, as this rank sees them now.
    ///
    /// # Errors
    /// If the folder is there, and cannot be read.
    pub fn steps(&self) -> Result<Vec<u64>, Error> {
        Ok(self.folder.whole_steps()?)
    }

    /// Submits the tasks that save `state`, as the tasks so far leave it, as the checkpoint of `step`. It does not wait:
    /// each datum is copied, and later tasks go on while the copies are written. Every rank must call it.
    ///
    /// If the save fails, so does the scope, or the section that this is called in. The earlier checkpoints stay.
    #[track_caller]
    pub fn save<'s>(&self, s: impl Submit<'s>, step: u64, state: &State<'s>) {
        save::submit(s.any(), &self.folder, (step, self.keep), state);
    }

    /// Waits for the saves so far, checks the whole checkpoint of `step`, and then submits the tasks that read it into `state`. Every rank must call
    /// it, and all get the same result.
    ///
    /// # Errors
    /// If the checkpoint is missing or damaged, or is not of this state. No datum is changed then, and the scope goes on.
    /// Also if the scope has failed.
    #[track_caller]
    pub fn restore<'s>(
        &self,
        s: impl Submit<'s>,
        step: u64,
        state: &State<'s>,
    ) -> Result<(), Error> {
        restore::latest_step(s.any(), &self.folder)?;
        restore::submit(s.any(), &self.folder, step, state)
    }

    /// [Restores](Self::restore) the checkpoint of the highest step, and gives that step; or `None` if there is none.
    ///
    /// # Errors
    /// As [`restore`](Self::restore). It does not turn to an older checkpoint by itself.
    #[track_caller]
    pub fn restore_latest<'s>(
        &self,
        s: impl Submit<'s>,
        state: &State<'s>,
    ) -> Result<Option<u64>, Error> {
        let Some(step) = restore::latest_step(s.any(), &self.folder)? else { return Ok(None) };
        restore::submit(s.any(), &self.folder, step, state).map(|()| Some(step))
    }
}
