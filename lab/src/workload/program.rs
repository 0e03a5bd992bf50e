//! Builds each rank's graph from one program, by the runtime's own replica protocol.
//!
//! Each rank is told only of what concerns it, as in a program that leaves the other tasks out.

use std::collections::BTreeSet;

use neardag::internal::protocol::{Datum, Need, Replicas, Request, Step, TransferKind};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::builder::GraphBuilder;
use super::graph::{Awaited, Crossing, DatumAccess, Passage, SyncPoint, TaskGraph, Workload};
use crate::Error;
use crate::limits::check_size;

/// A datum of the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Handle(u32);

/// A task of the program.
pub(super) struct Task<'a> {
    pub(super) name: &'static str,
    pub(super) seconds: f64,
    pub(super) priority: usize,
    pub(super) rank: u32,
    pub(super) reads: &'a [Handle],
    pub(super) writes: &'a [Handle],
}

struct SharedDatum {
    owner: u32,
    /// The datum's number in its owner's graph.
    master: u32,
    bytes: u64,
}

struct Rank {
    graph: GraphBuilder,
    protocol: Replicas,
    /// By the program's datum, the number in this graph of its replica, and of the copy that a task here is writing.
    replicas: FxHashMap<Handle, u32>,
    borrowed: FxHashMap<Handle, u32>,
    /// The size of all the temporary data so far.
    temporary_bytes: u64,
}

pub(super) struct Program {
    ranks: Vec<Rank>,
    data: Vec<SharedDatum>,
    /// The ranks that have a replica of each datum that has any.
    holders: FxHashMap<Handle, BTreeSet<u32>>,
}

impl Handle {
    fn datum(self) -> Datum {
        Datum { collection: 0, key: self.0.into() }
    }
}

impl Rank {
    /// Numbers a datum. Unless `temporary_bytes` is zero, it is freed after its last use.
    fn add_datum(&mut self, temporary_bytes: u64) -> u32 {
        self.temporary_bytes = self.temporary_bytes.saturating_add(temporary_bytes);
        let sizes = &mut self.graph.dag.temporary_bytes;
        sizes.push(temporary_bytes);
        sizes.len() as u32 - 1
    }

    fn wait(&mut self, awaits: Awaited) {
        let dag = &mut self.graph.dag;
        dag.sync_points.push(SyncPoint { before: dag.tasks.len() as u32, awaits, pause: 0.0 });
    }
}

impl Program {
    pub(super) fn new(ranks: u32) -> Self {
        let rank = |rank| Rank {
            graph: GraphBuilder::default(),
            protocol: Replicas::new(rank, ranks),
            replicas: FxHashMap::default(),
            borrowed: FxHashMap::default(),
            temporary_bytes: 0,
        };
        Self {
            ranks: (0..ranks).map(rank).collect(),
            data: Vec::new(),
            holders: FxHashMap::default(),
        }
    }

    pub(super) fn datum(&mut self, owner: u32, bytes: u64) -> Handle {
        self.add_datum(owner, bytes, 0)
    }

    /// A datum that is freed after its last use.
    pub(super) fn scratch(&mut self, owner: u32, bytes: u64) -> Handle {
        self.add_datum(owner, bytes, bytes)
    }

    fn add_datum(&mut self, owner: u32, bytes: u64, temporary_bytes: u64) -> Handle {
        let master = self.ranks[owner as usize].add_datum(temporary_bytes);
        self.data.push(SharedDatum { owner, master, bytes });
        Handle(self.data.len() as u32 - 1)
    }

    fn owner(&self, handle: Handle) -> u32 {
        self.data[handle.0 as usize].owner
    }

    fn owner_and_holders(&self, handle: Handle) -> impl Iterator<Item = u32> {
        self.holders.get(&handle).into_iter().flatten().copied().chain([self.owner(handle)])
    }

    pub(super) fn submit(&mut self, task: &Task<'_>) {
        if self.ranks.len() == 1 {
            return self.run(task);
        }
        let request = |&handle: &Handle, need| Request {
            datum: handle.datum(),
            home: self.owner(handle),
            need,
        };
        let reads = task.reads.iter().map(|handle| request(handle, Need::Read(None)));
        let writes = task.writes.iter().map(|handle| request(handle, Need::Write));
        let requests: SmallVec<[_; 8]> = reads.chain(writes).collect();
        let of_reads = task.reads.iter().map(|&handle| self.owner(handle));
        let of_writes = task.writes.iter().flat_map(|&handle| self.owner_and_holders(handle));
        let concerned = of_reads.chain(of_writes).chain([task.rank]).collect();
        self.tell(concerned, Some(task), |protocol| protocol.handle_task(task.rank, &requests));
    }

    /// Gives a rank a replica, unless it has the datum.
    pub(super) fn copy_to(&mut self, handle: Handle, reader: u32) {
        let owner = self.owner(handle);
        let concerned = SmallVec::from_slice(&[owner, reader]);
        self.tell(concerned, None, |protocol| {
            protocol.handle_copy(handle.datum(), owner, None, reader)
        });
    }

    pub(super) fn broadcast(&mut self, handle: Handle) {
        let owner = self.owner(handle);
        let all = (0..self.ranks.len() as u32).collect();
        self.tell(all, None, |protocol| protocol.handle_broadcast(handle.datum(), owner, None));
    }

    /// Drops a datum's replicas.
    pub(super) fn release(&mut self, handle: Handle) {
        let concerned = self.owner_and_holders(handle).collect();
        self.tell(concerned, None, |protocol| protocol.handle_release(handle.datum()));
    }

    /// Every submitter waits until its temporary data take no more than so many bytes.
    pub(super) fn throttle(&mut self, bytes: u64) {
        for rank in self.ranks.iter_mut().filter(|rank| rank.temporary_bytes > bytes) {
            rank.wait(Awaited::Freed(rank.temporary_bytes - bytes));
        }
    }

    /// Fails if the ranks' graphs together have grown too large.
    pub(super) fn check_size(&self) -> Result<(), Error> {
        let graphs = || self.ranks.iter().map(|rank| &rank.graph.dag);
        let links = graphs().map(|dag| dag.after.total() + dag.accesses.total()).sum::<usize>();
        check_size(graphs().map(|dag| dag.tasks.len()).sum::<usize>() as u128, links as u128)
    }

    /// Tells each of the `concerned` ranks' protocols of something, and takes the steps that follow.
    fn tell(
        &mut self,
        mut concerned: SmallVec<[u32; 8]>,
        task: Option<&Task<'_>>,
        decide: impl Fn(&mut Replicas),
    ) {
        concerned.sort_unstable();
        concerned.dedup();
        let mut steps = Vec::new();
        for rank in concerned {
            let protocol = &mut self.ranks[rank as usize].protocol;
            decide(protocol);
            protocol.take_steps(&mut steps);
            for step in steps.drain(..) {
                match step {
                    Step::Run => self.run(task.expect("only a task is run")),
                    _ => self.take(rank, step),
                }
            }
        }
    }

    fn run(&mut self, task: &Task<'_>) {
        let own = &mut self.ranks[task.rank as usize];
        let access = |handle: &Handle, writes| {
            let SharedDatum { owner, master, bytes } = self.data[handle.0 as usize];
            let copies = if writes { &own.borrowed } else { &own.replicas };
            DatumAccess {
                datum: if owner == task.rank { master } else { copies[handle] },
                writes,
                bytes,
            }
        };
        let reads = task.reads.iter().map(|handle| access(handle, false));
        let accesses: SmallVec<[_; 8]> =
            reads.chain(task.writes.iter().map(|handle| access(handle, true))).collect();
        let name = own.graph.name(task.name);
        own.graph.submit(name, task.seconds, task.priority as i64, &accesses);
    }

    fn take(&mut self, rank: u32, step: Step) {
        let (Step::Send { datum, .. }
        | Step::Receive { datum, .. }
        | Step::Relay { datum, .. }
        | Step::Expire { datum, .. }
        | Step::Borrow { datum }) = step
        else {
            unreachable!("a built-in graph has no regions and no reductions");
        };
        let handle = Handle(datum.key as u32);
        let SharedDatum { master, bytes, .. } = self.data[handle.0 as usize];
        let own = &mut self.ranks[rank as usize];
        let passage = |peer, count: u64, datum| Passage {
            peer,
            count: count as u32,
            datum,
            tag: handle.0,
            bytes,
        };
        let crossing = match step {
            Step::Send { peer, count, kind: TransferKind::Written, .. } => Crossing::Send(passage(
                peer,
                count,
                own.borrowed.remove(&handle).expect("it was borrowed"),
            )),
            Step::Send { peer, count, .. } => Crossing::Send(passage(peer, count, master)),
            Step::Relay { peer, count, .. } => {
                Crossing::Send(passage(peer, count, own.replicas[&handle]))
            }
            Step::Receive { peer, count, kind: TransferKind::Replica(_), .. } => {
                let replica = own.add_datum(bytes);
                own.replicas.insert(handle, replica);
                self.holders.entry(handle).or_default().insert(rank);
                Crossing::Receive(passage(peer, count, replica))
            }
            Step::Receive { peer, count, .. } => Crossing::Receive(passage(peer, count, master)),
            Step::Expire { peer, held, .. } => {
                if held && own.replicas.remove(&handle).is_some() {
                    self.holders.entry(handle).or_default().remove(&rank);
                }
                let Some(peer) = peer else { return };
                Crossing::Expiry { peer }
            }
            // The replica itself serves as the task's copy, since it is about to expire.
            _ => {
                own.borrowed.insert(handle, own.replicas[&handle]);
                return;
            }
        };
        own.graph.cross(crossing);
    }

    /// The graph of the one rank, or one that has those of all.
    pub(super) fn finish(mut self) -> Result<TaskGraph, Error> {
        self.check_size()?;
        if self.ranks.len() == 1 {
            return Ok(self.ranks.remove(0).graph.dag);
        }
        let finish = |mut rank: Rank| -> Workload {
            rank.wait(Awaited::All);
            rank.graph.cross(Crossing::Agreement);
            rank.graph.finish()
        };
        Ok(TaskGraph {
            ranks: self.ranks.into_iter().map(finish).collect(),
            ..TaskGraph::default()
        })
    }
}
