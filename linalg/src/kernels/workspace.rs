//! Memory that a thread keeps from one kernel to the next, so that it is neither cleared nor cold.
#![forbid(unsafe_code)]

use std::cell::RefCell;

use pulp::bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::view::{Sizes, View, ViewMut};

thread_local! {
    /// The memory of this thread's dropped workspaces.
    static SPARES: RefCell<Vec<Vec<u64>>> = const { RefCell::new(Vec::new()) };
}
/// The words in a cache line.
const LINE_WORDS: usize = 8;
/// The largest workspace that a thread keeps, which is enough for a packed automatic tile.
const MOST_KEPT_WORDS: usize = 1 << 19;

/// Values that start a cache line, and hold whatever an earlier kernel left.
pub(super) struct Workspace {
    words: Vec<u64>,
    bytes: usize,
}

impl Workspace {
    pub(super) fn new<T>(len: usize) -> Self {
        let bytes = len * size_of::<T>();
        let needed = bytes.div_ceil(8) + LINE_WORDS;
        let spare = SPARES.try_with(|spares| spares.borrow_mut().pop()).ok().flatten();
        let words = spare.filter(|spare| spare.len() >= needed).unwrap_or_else(|| vec![0; needed]);
        Self { words, bytes }
    }

    /// The index of the first word that starts a cache line.
    fn start(&self) -> usize {
        self.words.as_ptr().align_offset(8 * LINE_WORDS).min(LINE_WORDS)
    }

    pub(super) fn values<T: Pod>(&self) -> &[T] {
        cast_slice(&cast_slice::<_, u8>(&self.words[self.start()..])[..self.bytes])
    }

    pub(super) fn values_mut<T: Pod>(&mut self) -> &mut [T] {
        let start = self.start();
        cast_slice_mut(&mut cast_slice_mut::<_, u8>(&mut self.words[start..])[..self.bytes])
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        if self.words.len() <= MOST_KEPT_WORDS {
            _ = SPARES.try_with(|spares| spares.borrow_mut().push(std::mem::take(&mut self.words)));
        }
    }
}

/// A matrix in a [`Workspace`].
pub(super) struct Temporary<T> {
    workspace: Workspace,
    sizes: Sizes,
    of_type: std::marker::PhantomData<T>,
}

impl<T: Pod> Temporary<T> {
    /// A matrix that holds anything.
    pub(super) fn new(rows: usize, cols: usize) -> Self {
        let sizes = Sizes { rows, cols, stride: rows };
        Self {
            workspace: Workspace::new::<T>(rows * cols),
            sizes,
            of_type: std::marker::PhantomData,
        }
    }

    pub(super) fn zeros(rows: usize, cols: usize) -> Self {
        let mut zeros = Self::new(rows, cols);
        zeros.workspace.values_mut().fill(T::zeroed());
        zeros
    }

    pub(super) fn copy_of(view: View<'_, T>) -> Self {
        let mut copy = Self::new(view.rows, view.cols);
        copy.view_mut().copy_from(view);
        copy
    }

    pub(super) fn view(&self) -> View<'_, T> {
        View::new(self.workspace.values(), self.sizes)
    }

    pub(super) fn view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut::new(self.workspace.values_mut(), self.sizes)
    }
}
