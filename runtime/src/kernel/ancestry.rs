//! What a piece of nested work descends from.
//!
//! N1. Whatever a piece of work descends from is waiting for that work, so its whole ancestry lives.

use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};

use crate::support::arena::Stable;

/// A scope or half of a join, as a link to the one that it was started in.
pub(crate) struct Ancestry {
    /// Relaxed: the parent is set before any work under this link is published.
    parent: AtomicPtr<Ancestry>,
    /// The number of ancestors. It is set with the parent.
    depth: AtomicUsize,
}

fn depth_under(parent: Option<Stable<Ancestry>>) -> usize {
    parent.map_or(0, |parent| parent.depth() + 1)
}

fn pointer_to(parent: Option<Stable<Ancestry>>) -> *mut Ancestry {
    parent.map_or(std::ptr::null_mut(), Stable::as_ptr)
}

impl Ancestry {
    #[inline]
    pub(crate) fn under(parent: Option<Stable<Self>>) -> Self {
        Self {
            parent: AtomicPtr::new(pointer_to(parent)),
            depth: AtomicUsize::new(depth_under(parent)),
        }
    }

    pub(crate) fn move_under(&self, parent: Option<Stable<Self>>) {
        self.parent.store(pointer_to(parent), Relaxed);
        self.depth.store(depth_under(parent), Relaxed);
    }

    #[inline]
    pub(crate) fn depth(&self) -> usize {
        self.depth.load(Relaxed)
    }

    pub(crate) fn is_within(&self, ancestor: &Self) -> bool {
        // SAFETY: N1.
        let parent = |child: &&Self| unsafe { child.parent.load(Relaxed).as_ref() };
        let Some(generations) = self.depth().checked_sub(ancestor.depth()) else { return false };
        let link = std::iter::successors(Some(self), parent).nth(generations);
        link.is_some_and(|link| std::ptr::eq(link, ancestor))
    }
}
