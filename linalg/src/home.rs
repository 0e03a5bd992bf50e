//! Where a matrix lives: in one process, or on a grid of ranks.
#![forbid(unsafe_code)]

use neardag::ranks::Group;
use neardag::{Payload, Runtime};

use crate::{Error, Grid, Site};

/// Where a matrix lives. Pass `&Runtime` for this process alone; `&Group` for the squarest grid of its
/// ranks; or `(&Group, Grid)`. Every rank of a group makes the same calls.
#[derive(Clone, Copy, Debug)]
pub struct Home<'a> {
    pub(crate) rt: &'a Runtime,
    /// The ranks, if there are more than one.
    pub(crate) group: Option<&'a Group<'a>>,
    pub(crate) grid: Grid,
}

impl<'a> From<&'a Runtime> for Home<'a> {
    fn from(rt: &'a Runtime) -> Self {
        Self { rt, group: None, grid: Grid::of(1) }
    }
}

impl<'a> From<&'a Group<'_>> for Home<'a> {
    fn from(group: &'a Group<'_>) -> Self {
        (group, Grid::of(group.size())).into()
    }
}

impl<'a> From<(&'a Group<'_>, Grid)> for Home<'a> {
    fn from((group, grid): (&'a Group<'_>, Grid)) -> Self {
        Self { rt: group.runtime(), group: Some(group).filter(|group| group.size() > 1), grid }
    }
}

impl Home<'_> {
    pub(crate) fn rank(self) -> usize {
        self.group.map_or(0, Group::rank)
    }

    pub(crate) fn ranks(self) -> usize {
        self.group.map_or(1, Group::size)
    }

    /// Opens a scope of the right kind. `'env` is what the scope may borrow; the second argument of
    /// `submit` only tells the compiler that `'env` outlives `'s`.
    pub(crate) fn scope<'env, R>(
        self,
        submit: impl for<'s> FnOnce(Site<'s>, &'s &'env ()) -> Result<R, Error>,
    ) -> Result<R, Error> {
        match self.group {
            Some(group) => {
                group.scope(|s: neardag::ranks::SharedScope<'_, 'env>| submit(s.into(), &&()))?
            }
            None => self.rt.scope(|s: &neardag::Scope<'_, 'env>| submit(s.into(), &&()))?,
        }
    }

    /// Every rank's value, in the order of the ranks.
    pub(crate) fn all_gather<T: Payload + Clone + Sync + 'static>(
        self,
        own: T,
    ) -> Result<Vec<T>, Error> {
        match self.group {
            Some(group) => Ok(group.all_gather(own)?),
            None => Ok(vec![own]),
        }
    }

    /// Combines every rank's values, index by index.
    pub(crate) fn combine(
        self,
        own: Vec<f64>,
        merge: fn(f64, f64) -> f64,
    ) -> Result<Vec<f64>, Error> {
        let both =
            |a: Vec<f64>, b: Vec<f64>| a.into_iter().zip(b).map(|(a, b)| merge(a, b)).collect();
        Ok(self.all_gather(own)?.into_iter().reduce(both).unwrap_or_default())
    }
}
