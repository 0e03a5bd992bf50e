//! Groups of ranks, and the calls that open a scope on one.

use std::fmt;

use neardag_comm::survey;

use super::scope::SharedScope;
use crate::api::any::gather;
use crate::api::any::submit::Submit;
use crate::api::runtime::Runtime;
use crate::engines::ranks::group::{Membership, close_scope};
use crate::engines::ranks::world::World;
use crate::engines::ranks::{self as engine, calls};
use crate::memory::payload::Payload;
use crate::support::arena::Stable;
use crate::support::error::Error;

impl Runtime {
    /// All the ranks of the job. The first call connects them, and so waits for every rank to make
    /// it. With no launcher the world is this one rank, and nothing is loaded.
    ///
    /// # Errors
    /// If the ranks cannot meet, or there are several and UCX cannot be loaded.
    pub fn world(&self) -> Result<Group<'_>, Error> {
        let instance = &*self.instance;
        instance.check_process()?;
        let join = || {
            let devices = instance.device.clone().map(|manager| manager as _);
            World::join(
                instance.services(),
                &instance.rank_options,
                instance.tracer.clone(),
                devices,
            )
        };
        let world = instance.world.get_or_init(join).as_ref().map_err(Error::clone)?;
        Ok(Group { rt: self, membership: Membership::of_all(world) })
    }
}

/// Some ranks that run scopes together; see [`Runtime::world`].
#[derive(Clone)]
pub struct Group<'rt> {
    rt: &'rt Runtime,
    pub(in crate::api) membership: Membership<'rt>,
}

impl<'rt> Group<'rt> {
    /// This rank's number in the group.
    pub fn rank(&self) -> usize {
        self.membership.rank as usize
    }

    /// The number of ranks in the group.
    pub fn size(&self) -> usize {
        self.membership.size()
    }

    /// The runtime that the group belongs to.
    pub fn runtime(&self) -> &'rt Runtime {
        self.rt
    }

    /// The group of some of this one's `ranks`, numbered in that order; or `None` if this rank is
    /// not among them. Only those need call it, with the same name and ranks; it sends nothing.
    /// Groups of different names count their scopes apart, and so can have them open at once.
    ///
    /// # Errors
    /// If a rank is not in this group, or is named twice.
    pub fn subset(&self, name: &str, ranks: &[usize]) -> Result<Option<Self>, Error> {
        let membership = self.membership.subset(name, ranks)?;
        Ok(membership.map(|membership| Self { rt: self.rt, membership }))
    }

    /// The group of this one's ranks that are not lost, in the same order. Each rank that is left must call it, once a
    /// scope has failed with [`ErrorKind::Rank`](crate::ErrorKind::Rank). All get the same group, unless a further rank is
    /// lost just then; its first scope then fails, and they call this again.
    ///
    /// ```
    /// let rt = neardag::Runtime::new()?;
    /// let mut group = rt.world()?;
    /// while let Err(error) = group.scope(|s| { /* restore the data, and compute */ }) {
    ///     if error.kind() != neardag::ErrorKind::Rank {
    ///         return Err(error);
    ///     }
    ///     group = group.survivors()?;
    /// }
    /// # Ok::<(), neardag::Error>(())
    /// ```
    ///
    /// # Errors
    /// If fewer than half of the ranks are left, the others have given this rank up, or the launcher has ended.
    #[track_caller]
    pub fn survivors(&self) -> Result<Self, Error> {
        let meet = |membership: &Membership<'rt>| {
            Self { rt: self.rt, membership: membership.clone() }.scope(|_| {})
        };
        Ok(Self { rt: self.rt, membership: self.membership.survivors(meet)? })
    }

    /// Opens a scope on every rank of the group, each of which must call this. A group's scopes
    /// are paired up in the order in which each rank opens them.
    ///
    /// It returns when every rank's tasks have finished, with the result of running all the tasks
    /// in submission order in one process.
    ///
    /// # Errors
    /// As [`Runtime::scope`], if that happens on any rank. Also if a rank is lost, or the ranks do
    /// not submit the same tasks, or this is called from inside a task.
    #[track_caller]
    pub fn scope<'env, R>(
        &self,
        submit: impl for<'s> FnOnce(SharedScope<'s, 'env>) -> R,
    ) -> Result<R, Error> {
        let mut submit = Some(submit);
        let mut value = None;
        self.scope_erased(&mut |scope| value = submit.take().map(|submit| submit(scope)))?;
        Ok(value.expect("a scope whose closure did not return has failed"))
    }

    /// The part of [`scope`](Self::scope) that is compiled once, and not for each closure.
    #[track_caller]
    fn scope_erased<'env>(
        &self,
        submit: &mut dyn for<'s> FnMut(SharedScope<'s, 'env>),
    ) -> Result<(), Error> {
        // The tables are kept out here, since destructors may use them while the local scope ends.
        let mut opened = None;
        let result = self.rt.scope(|local| {
            let shared =
                &*opened.insert(self.membership.open_scope(local.graph.submitter.scope())?);
            // SAFETY: A1; the tables outlast the local scope, and `'s` keeps every copy inside that scope.
            submit(SharedScope { local, shared: unsafe { Stable::new(shared) } });
            calls::end(local.graph, shared);
            Ok(())
        });
        if let Some(shared) = &opened {
            close_scope(shared, result.as_ref().err());
        }
        result?
    }

    /// Gives every rank each rank's `value`, in order. It is a scope of its own.
    ///
    /// # Errors
    /// As [`scope`](Self::scope).
    #[track_caller]
    pub fn all_gather<T: Payload + Clone + Sync + 'static>(
        &self,
        value: T,
    ) -> Result<Vec<T>, Error> {
        self.scope(|s| gather::all(s.any(), vec![value]))?
    }

    /// Measures the way from the group's rank 0 to each other rank, and finds what slows it down.
    /// Every rank must call it with the same plan. It takes about a second for each peer, over
    /// connections of its own.
    ///
    /// # Errors
    /// If the plan's size is not within [`MESSAGE_BYTES`](survey::MESSAGE_BYTES), or a rank is lost.
    pub fn survey(&self, plan: survey::Plan) -> Result<survey::Survey, Error> {
        let all_gather = |own| self.all_gather(own);
        let options = &self.rt.instance.rank_options;
        engine::survey::run(&self.membership, options, self.rt.topology(), plan, &all_gather)
    }
}

impl fmt::Debug for Group<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Group(rank {} of {})", self.rank(), self.size())
    }
}
