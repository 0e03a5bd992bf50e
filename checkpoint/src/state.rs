//! The data that make up a checkpoint, and the tasks that save and restore each of them.

use std::fmt;
use std::sync::{Arc, OnceLock};

use neardag::{AnyData, AnyScope, Data, Handle, Submit};

use crate::archive::Archive;
use crate::collect::Reports;
use crate::error::{Error, Fault};
use crate::manifest::Description;
use crate::source::Sources;
use crate::stored::Storable;

const LONGEST_NAME: usize = 64;

/// The data that a checkpoint has: lists of handles, each list with a name. A datum is known by its place in its list,
/// whichever rank owns it.
///
/// Every rank gives the same lists. On several ranks, the data must be shared ones.
#[derive(Default)]
pub struct State<'s> {
    pub(crate) lists: Vec<(Description, Box<dyn Handles<'s> + 's>)>,
}

impl<'s> State<'s> {
    /// A state with no data.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a list of data.
    ///
    /// # Panics
    /// If the state has a list of that name; or unless the name has 1 to 64 ASCII letters, digits, `_` and `-`.
    #[must_use]
    #[track_caller]
    pub fn with<T: ?Sized + Storable>(
        self,
        name: &str,
        data: impl IntoIterator<Item: Handle<'s, T>>,
    ) -> Self {
        self.with_layout(name, "", data)
    }

    /// As [`with`](Self::with), for data whose sizes do not tell their arrangement, such as the blocks of a mesh. A
    /// checkpoint is restored only if it was saved with the same `layout`, which is any text.
    ///
    /// # Panics
    /// As [`with`](Self::with).
    #[must_use]
    #[track_caller]
    pub fn with_layout<T: ?Sized + Storable>(
        mut self,
        name: &str,
        layout: &str,
        data: impl IntoIterator<Item: Handle<'s, T>>,
    ) -> Self {
        if let Err(fault) = self.check_name(name) {
            panic!("{fault}");
        }
        let handles: Vec<_> = data.into_iter().map(Handle::any).collect();
        let description = Description {
            name: name.into(),
            type_name: T::name(),
            layout: layout.into(),
            count: handles.len(),
        };
        self.lists.push((description, Box::new(handles)));
        self
    }

    /// Adds the tiles of a matrix. It can be restored on any grid, into a matrix of the same size and tile size.
    ///
    /// # Panics
    /// As [`with`](Self::with).
    #[cfg(feature = "linalg")]
    #[must_use]
    #[track_caller]
    pub fn with_matrix<T: neardag_linalg::Scalar>(
        self,
        name: &str,
        matrix: &neardag_linalg::Tiles<'s, T>,
    ) -> Self {
        let layout =
            format!("{} x {} in tiles of {}", matrix.rows(), matrix.cols(), matrix.tile_size());
        self.with_layout(name, &layout, matrix.handles())
    }

    /// Why a further list cannot have this name, if it cannot.
    #[doc(hidden)]
    pub fn check_name(&self, name: &str) -> Result<(), String> {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        if !is_plain || !(1..=LONGEST_NAME).contains(&name.len()) {
            return Err(format!(
                "a list's name must have 1 to {LONGEST_NAME} letters, digits, `_` and `-`, and so cannot be {name:?}"
            ));
        }
        if self.descriptions().any(|own| own.name == name) {
            return Err(format!("the state has two lists called {name:?}"));
        }
        Ok(())
    }

    pub(crate) fn descriptions(&self) -> impl Iterator<Item = &Description> {
        self.lists.iter().map(|(description, _)| description)
    }

    /// The refusal of a list that has a rank's own data, if the scope has several ranks.
    pub(crate) fn check_shared(&self, s: AnyScope<'_, 's>) -> Result<(), String> {
        match self.lists.iter().find(|(_, handles)| s.size() > 1 && handles.has_local()) {
            Some((Description { name, .. }, _)) => Err(format!(
                "the list {name:?} has local data, of which each rank has its own; on several ranks, a checkpoint holds shared data"
            )),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for State<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.descriptions()).finish()
    }
}

/// A list of handles with its type erased. A task that reads `report` starts once it is its turn, and ends before the rank's report is made.
pub(crate) trait Handles<'s> {
    fn has_local(&self) -> bool;
    fn fixed_bytes(&self, s: AnyScope<'_, 's>, index: usize) -> Option<usize>;
    fn save(
        &self,
        s: AnyScope<'_, 's>,
        list: (usize, &str),
        archive: &Arc<Archive>,
        report: Data<'s, Reports>,
    );
    /// Checks the data that this rank owns, and keeps the first `fault`.
    fn check(
        &self,
        s: AnyScope<'_, 's>,
        source: Sources<'_>,
        fault: &Arc<OnceLock<Fault>>,
        report: Data<'s, Reports>,
    );
    fn load(&self, s: AnyScope<'_, 's>, source: Sources<'_>);
}

impl<'s, T: ?Sized + Storable> Handles<'s> for Vec<AnyData<'s, T>> {
    fn has_local(&self) -> bool {
        self.iter().any(|datum| datum.local().is_some())
    }

    fn fixed_bytes(&self, s: AnyScope<'_, 's>, index: usize) -> Option<usize> {
        T::fixed_bytes(s, self[index])
    }

    fn save(
        &self,
        s: AnyScope<'_, 's>,
        (list, name): (usize, &str),
        archive: &Arc<Archive>,
        report: Data<'s, Reports>,
    ) {
        let name = Arc::<str>::from(name);
        for (index, &datum) in self.iter().enumerate() {
            let owner = s.owner(datum);
            let copy = s.task("checkpoint: copy").on_rank(owner).once();
            if owner != s.rank() {
                // This rank may have contributions to the datum, which the task brings in.
                copy.submit(datum.read(), |_| {});
                continue;
            }
            let snapshot = T::new_snapshot(s, datum);
            let access = (datum.read(), snapshot.write(), report.read());
            copy.submit(access, |(datum, snapshot, _)| datum.fill(snapshot));
            let archive = Arc::clone(archive);
            let name = Arc::clone(&name);
            s.task("checkpoint: write").once().blocking().submit(
                (snapshot.read(), report.read()),
                move |(snapshot, _)| {
                    archive.add((list, &name), index, snapshot.as_ref());
                },
            );
            s.discard(snapshot);
        }
    }

    fn check(
        &self,
        s: AnyScope<'_, 's>,
        source: Sources<'_>,
        fault: &Arc<OnceLock<Fault>>,
        report: Data<'s, Reports>,
    ) {
        for index in (0..self.len()).filter(|&index| s.owner(self[index]) == s.rank()) {
            let source = source(index);
            let fault = Arc::clone(fault);
            s.task("checkpoint: check").once().blocking().submit(report.read(), move |_| {
                if fault.get().is_none()
                    && let Err(found) = T::check(&source)
                {
                    _ = fault.set(found);
                }
            });
        }
    }

    fn load(&self, s: AnyScope<'_, 's>, source: Sources<'_>) {
        for (index, datum) in self.iter().enumerate() {
            let source = source(index);
            // What a section's failure has spoiled is about to be replaced whole.
            s.recover(*datum);
            let read = s.task("checkpoint: read").once().blocking();
            read.submit(datum.write(), move |datum| datum.load(&source).map_err(Error::from));
        }
    }
}
