//! Who is in a group of ranks, and how one of the group's scopes is opened and closed.
#![forbid(unsafe_code)]

use std::sync::Arc;

use neardag_comm::Rank;
use neardag_comm::protocol::{Members, ScopeId, mix};
use rustc_hash::FxHashSet;

use super::command::{Command, Opening};
use super::description::hash_text;
use super::failure;
use super::mailbox::Mailbox;
use super::shared_graph::{EngineHandle, SharedGraph};
use super::world::World;
use crate::kernel::scope_state::ScopeState;
use crate::support::arena::Stable;
use crate::support::error::{Error, ErrorKind};
use crate::support::sync::lock;

/// A group that this rank is in.
#[derive(Clone)]
pub(crate) struct Membership<'w> {
    pub(super) world: &'w World,
    /// Names the group on all its ranks.
    id: u64,
    members: Members,
    /// This rank's number in the group.
    pub(crate) rank: Rank,
    /// While the group is only proposed as that of the survivors, the world's ranks that it leaves out.
    given_up: Vec<Rank>,
}

impl<'w> Membership<'w> {
    /// The group of all the world's ranks.
    pub(crate) fn of_all(world: &'w World) -> Self {
        Self {
            world,
            id: 0,
            members: Members::world(world.size),
            rank: world.rank,
            given_up: Vec::new(),
        }
    }

    pub(crate) fn size(&self) -> usize {
        self.members.size() as usize
    }

    /// The group of some of this group's `ranks`; or `None` if this rank is not among them.
    pub(crate) fn subset(&self, name: &str, ranks: &[usize]) -> Result<Option<Self>, Error> {
        let size = self.size();
        let mut named = FxHashSet::default();
        for &rank in ranks {
            if rank >= size || !named.insert(rank) {
                let cause = format!(
                    "the group {name:?} names rank {rank} twice, or it is not below {size}"
                );
                return Err(Error::new(ErrorKind::Misuse, cause));
            }
        }
        let Some(rank) = ranks.iter().position(|&rank| rank == self.rank as usize) else {
            return Ok(None);
        };
        let members: Vec<_> =
            ranks.iter().map(|&rank| self.members.in_world(rank as Rank)).collect();
        let seed = mix(self.id, hash_text(name));
        let id = members.iter().fold(seed, |id, &member| mix(id, member.into()));
        Ok(Some(Self {
            world: self.world,
            id,
            members: Members::listed(members),
            rank: rank as Rank,
            given_up: Vec::new(),
        }))
    }

    /// Finds the members that are left. `meet` opens and ends an empty scope on a group.
    ///
    /// Each rank tries the group of all that it does not know to be lost, and leaves one more out whenever that fails.
    /// A group is named by its members alone, so ranks that learn of the losses in different orders end in the same.
    /// None waits in a group that the others have passed by, since the engines tell each other whom they have given up.
    pub(crate) fn survivors(
        &self,
        meet: impl Fn(&Self) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let mut left: Vec<_> =
            (0..self.members.size()).map(|rank| self.members.in_world(rank)).collect();
        let mut given_up = Vec::new();
        loop {
            // A rank whose launcher has gone looks lost to the others, which have no launcher either.
            if neardag_comm::has_launcher_ended() {
                return Err(Error::new(
                    ErrorKind::Rank,
                    "the launcher has ended, and the job with it",
                ));
            }
            let rank =
                left.iter().position(|&rank| rank == self.world.rank).expect("this rank stays")
                    as Rank;
            let id =
                left.iter().fold(hash_text("the survivors"), |id, &member| mix(id, member.into()));
            let members = Members::listed(left.clone());
            let proposed =
                Self { world: self.world, id, members, rank, given_up: given_up.clone() };
            let Err(error) = meet(&proposed) else {
                return Ok(Self { given_up: Vec::new(), ..proposed });
            };
            let is_lost =
                |&member: &Rank| member != self.world.rank && Some(member as usize) == error.rank();
            let Some(place) =
                left.iter().position(is_lost).filter(|_| error.kind() == ErrorKind::Rank)
            else {
                return Err(error);
            };
            given_up.push(left.remove(place));
            if 2 * left.len() < self.size() {
                let cause = format!(
                    "fewer than half of the {} ranks are left, so this one may only be cut off from the rest; {error}",
                    self.size()
                );
                return Err(Error::new(ErrorKind::Rank, cause));
            }
        }
    }

    /// Makes the local scope with `state` this rank's side of the group's next shared scope.
    /// [`close_scope`] must follow once the local scope has returned.
    pub(crate) fn open_scope(&self, state: Stable<ScopeState>) -> Result<SharedGraph, Error> {
        if state.is_nested() {
            let cause = "a shared scope cannot be opened inside a task";
            return Err(Error::new(ErrorKind::Misuse, cause));
        }
        let engine = match &self.world.mailbox {
            Some(mailbox) if self.size() > 1 => Some(self.open_in_engine(mailbox, state)),
            _ => None,
        };
        Ok(SharedGraph::new(self.rank, self.size() as u32, self.world.rank, engine))
    }

    fn open_in_engine(&self, mailbox: &Arc<Mailbox>, state: Stable<ScopeState>) -> EngineHandle {
        // The lock is held until the command is posted, so that generations open in order.
        let mut generations = lock(&self.world.generations);
        let generation = generations.entry(self.id).or_default();
        let scope = ScopeId { group: self.id, generation: *generation };
        *generation += 1;
        let opening = Opening {
            rank: self.rank,
            members: self.members.clone(),
            state,
            scope_number: state.failures.scope_number(),
            given_up: self.given_up.clone(),
        };
        mailbox.post(scope, Command::Open(Box::new(opening)));

        let alarmed = Arc::clone(mailbox);
        let world_rank = self.world.rank;
        state.failures.set_alarm(Box::new(move |error| {
            alarmed.post(scope, Command::Fail(Box::new(failure::from_error(error, world_rank))));
        }));
        let direct = self.world.direct.clone().map(|paths| (paths, self.members.clone()));
        EngineHandle { mailbox: Arc::clone(mailbox), scope, direct }
    }
}

/// Tells the progress engine that a shared scope's local scope has returned, with `error` if it failed.
pub(crate) fn close_scope(shared: &SharedGraph, error: Option<&Error>) {
    let failure = error.map(|error| Box::new(failure::from_error(error, shared.world_rank)));
    shared.post(Command::Close(failure));
}
