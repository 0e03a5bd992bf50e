//! Groups of ranks, and a shared scope from its opening to its end.

use std::fmt;
use std::sync::Arc;

use neardag_comm::protocol::{ScopeId, mix};
use neardag_comm::{Rank, survey};

use super::SharedScope;
use super::deed::failure_of;
use super::mailbox::Command;
use super::steps::{State, hash_text};
use super::world::{World, distance_from_card};
use crate::arena::Stable;
use crate::sync::lock;
use crate::{Error, ErrorKind, Payload, Runtime};

/// Some ranks that run scopes together; see [`Runtime::world`].
#[derive(Clone)]
pub struct Group<'rt> {
    rt: &'rt Runtime,
    world: &'rt World,
    id: u64,
    /// By rank in the group, the rank in the world.
    members: Arc<[Rank]>,
    rank: Rank,
}

impl<'rt> Group<'rt> {
    pub(crate) fn of_all(rt: &'rt Runtime, world: &'rt World) -> Self {
        Self { rt, world, id: 0, members: (0..world.size).collect(), rank: world.rank }
    }

    /// This rank's number in the group.
    pub fn rank(&self) -> usize {
        self.rank as usize
    }

    /// The number of ranks in the group.
    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// The runtime that it belongs to.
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
        let mut seen = vec![false; self.size()];
        if let Some(wrong) = ranks
            .iter()
            .find(|&&rank| seen.get_mut(rank).is_none_or(|seen| std::mem::replace(seen, true)))
        {
            let cause = format!(
                "the group {name:?} names rank {wrong} twice, or it is not below {}",
                self.size()
            );
            return Err(Error::new(ErrorKind::Misuse, cause));
        }
        let members: Arc<[_]> = ranks.iter().map(|&rank| self.members[rank]).collect();
        let id = members
            .iter()
            .fold(mix(self.id, hash_text(name)), |id, &member| mix(id, member.into()));
        let rank = ranks.iter().position(|&rank| rank == self.rank());
        Ok(rank.map(|rank| Self { id, members, rank: rank as Rank, ..*self }))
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
        let (mut state, world_rank) = (None, self.world.rank);
        let result = self.rt.scope(|local| {
            if local.graph.shared.is_nested() {
                return Err(Error::new(
                    ErrorKind::Misuse,
                    "a shared scope cannot be opened inside a task",
                ));
            }
            let state = state.insert(self.open(local.graph.shared));
            // SAFETY: A1; the state outlasts the local scope, and `'s` keeps every copy inside that.
            let scope = SharedScope { local, state: unsafe { Stable::new(state) } };
            submit(scope);
            scope.end();
            Ok(())
        });
        state.inspect(|state| {
            state.post(Command::Close(
                result.as_ref().err().map(|error| failure_of(error, world_rank)),
            ))
        });
        result?
    }

    fn open(&self, local: Stable<crate::scope::shared::Shared>) -> State {
        let link = self.world.mailbox.as_ref().filter(|_| self.size() > 1).map(|mailbox| {
            // The lock is held until the command is posted, so that generations open in order.
            let mut generations = lock(&self.world.generations);
            let next = generations.entry(self.id).or_default();
            let id = ScopeId { group: self.id, generation: std::mem::replace(next, *next + 1) };
            let (members, number) = (Arc::clone(&self.members), local.failures.scope_number());
            mailbox.post(id, Command::Open { rank: self.rank, members, state: local, number });
            let (alarm, rank) = (Arc::clone(mailbox), self.world.rank);
            local.failures.set_alarm(Box::new(move |error| {
                alarm.post(id, Command::Fail(failure_of(error, rank)))
            }));
            (Arc::clone(mailbox), id)
        });
        State::new(self.rank, self.size() as u32, link)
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
        let mut own = vec![value];
        self.scope(|s| {
            let values = s.values::<Vec<T>>("all_gather", |key| key as usize);
            values.lend(s.rank() as u64, &mut own);
            let all = values.get(0);
            for rank in (1..s.size()).filter(|&rank| s.rank() == 0 || s.rank() == rank) {
                s.submit((all.write(), values.get(rank as u64).read()), |(all, one)| {
                    all.extend_from_slice(one)
                });
            }
            s.inspect(all, Vec::clone)
        })?
    }

    /// Measures the way from the group's rank 0 to each other rank, and finds what slows it down.
    /// Every rank must call it with the same plan. It takes about a second for each peer, over
    /// connections of its own.
    ///
    /// # Errors
    /// If the plan's size is not within [`MESSAGE_BYTES`](survey::MESSAGE_BYTES), or a rank is lost.
    pub fn survey(&self, plan: survey::Plan) -> Result<survey::Survey, Error> {
        if !survey::MESSAGE_BYTES.contains(&plan.bytes) {
            let cause = format!("a message must have from 1 byte to 1 GiB, not {}", plan.bytes);
            return Err(Error::new(ErrorKind::Config, cause));
        }
        let mut thresholds = ["UCX_ZCOPY_THRESH", "UCX_RNDV_THRESH"].into_iter();
        if let Some(name) = thresholds.find(|name| plan.sweep && std::env::var_os(name).is_some()) {
            let cause = format!(
                "the protocols cannot be compared while {name} chooses between them; unset it"
            );
            return Err(Error::new(ErrorKind::Config, cause));
        }
        if self.size() == 1 {
            return Ok(survey::Survey::default());
        }
        let mut gather = |own: &[u8]| {
            self.all_gather(own.to_vec())
                .map_err(|cause| neardag_comm::Error::HostGather(cause.to_string()))
        };
        let (settings, far) =
            (self.rt.rank_options.network(), distance_from_card(self.rt.topology()));
        survey::run(self.rank, &mut gather, settings, plan, far)
            .map_err(|cause| Error::new(ErrorKind::Rank, cause))
    }
}

impl fmt::Debug for Group<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Group(rank {} of {})", self.rank, self.size())
    }
}
