//! A crew's workers as the leaves of a tree that follows the machine: its zones, their L3s, and the
//! groups of workers in those. No vertex has more than [`FAN_OUT`] children, and none has just one.

use neardag_topology::{Crew, Level, WorkerId};

/// The most children of one vertex, and so the most workers in a group. Their entries in a summary
/// fill one pair of cache lines.
pub(super) const FAN_OUT: usize = 8;

/// A worker, or a part of the machine with several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Vertex {
    /// An index into [`Tree::families`].
    pub(super) family: usize,
    /// The vertex's place among its siblings.
    pub(super) place: usize,
}

/// What lies directly below a vertex.
#[derive(Clone, Copy)]
pub(super) enum Below {
    Worker(WorkerId),
    /// The index of the family of its children.
    Family(usize),
}

/// The children of one vertex; or the root alone.
struct Family {
    parent: Option<Vertex>,
    members: Vec<Below>,
}

/// A tree under construction.
enum Shape {
    Worker(WorkerId),
    Branch(Vec<Shape>),
}

impl Shape {
    /// Joins `parts`, through as many levels as their number needs.
    fn join(mut parts: Vec<Shape>) -> Self {
        while parts.len() > 1 {
            let lengths = even_lengths(parts.len());
            let mut rest = parts.into_iter();
            parts = lengths.map(|len| Self::Branch(rest.by_ref().take(len).collect())).collect();
        }
        parts.pop().expect("every part of the tree has a worker")
    }
}

/// The lengths of the fewest runs, as even as can be, that divide `count` among parents.
fn even_lengths(count: usize) -> impl Iterator<Item = usize> {
    let runs = count.div_ceil(FAN_OUT);
    (0..runs).map(move |run| (count + run) / runs)
}

pub(super) struct Tree {
    families: Vec<Family>,
    /// By worker.
    leaves: Vec<Vertex>,
    /// The workers of each group. The groups of a zone are neighbours.
    groups: Vec<Vec<WorkerId>>,
}

impl Tree {
    pub(super) const ROOT: Vertex = Vertex { family: 0, place: 0 };

    pub(super) fn new(crew: &Crew) -> Self {
        let leaves = vec![Self::ROOT; crew.workers().len()];
        let mut tree = Self { families: Vec::new(), leaves, groups: Vec::new() };
        let mut zones = Vec::new();
        for zone in crew.zones() {
            zones.push(tree.shape_zone(crew, &crew.workers_of(zone).collect::<Vec<_>>()));
        }
        tree.add_family(None, vec![Shape::join(zones)]);
        tree
    }

    /// Divides the `workers` of a zone into groups, and returns the zone's branch.
    fn shape_zone(&mut self, crew: &Crew, workers: &[WorkerId]) -> Shape {
        let topology = crew.topology();
        let l3_of = |worker| {
            topology.ancestors(crew.vp(worker)).find(|&vp| topology.vp(vp).level == Level::L3)
        };
        let mut l3s: Vec<_> = workers.chunk_by(|&a, &b| l3_of(a) == l3_of(b)).collect();
        // Where no two workers share an L3, a group for each would bring nothing nearer.
        if l3s.len() == workers.len() {
            l3s = vec![workers];
        }
        let shape_l3 = |mut rest: &[WorkerId]| {
            let mut groups = Vec::new();
            for len in even_lengths(rest.len()) {
                let group;
                (group, rest) = rest.split_at(len);
                self.groups.push(group.to_vec());
                groups.push(Shape::join(group.iter().copied().map(Shape::Worker).collect()));
            }
            Shape::join(groups)
        };
        Shape::join(l3s.into_iter().map(shape_l3).collect())
    }

    fn add_family(&mut self, parent: Option<Vertex>, shapes: Vec<Shape>) -> usize {
        let family = self.families.len();
        self.families.push(Family { parent, members: Vec::new() });
        for (place, shape) in shapes.into_iter().enumerate() {
            let vertex = Vertex { family, place };
            let below = match shape {
                Shape::Worker(worker) => {
                    self.leaves[worker.0] = vertex;
                    Below::Worker(worker)
                }
                Shape::Branch(children) => Below::Family(self.add_family(Some(vertex), children)),
            };
            self.families[family].members.push(below);
        }
        family
    }

    pub(super) fn groups(&self) -> &[Vec<WorkerId>] {
        &self.groups
    }

    pub(super) fn family_count(&self) -> usize {
        self.families.len()
    }

    #[inline]
    pub(super) fn family_size(&self, family: usize) -> usize {
        self.families[family].members.len()
    }

    #[inline]
    pub(super) fn leaf(&self, worker: WorkerId) -> Vertex {
        self.leaves[worker.0]
    }

    #[inline]
    pub(super) fn below(&self, vertex: Vertex) -> Below {
        self.families[vertex.family].members[vertex.place]
    }

    /// `vertex`, its parent, and so on up to the root.
    #[inline]
    pub(super) fn ancestors(&self, vertex: Vertex) -> impl Iterator<Item = Vertex> {
        std::iter::successors(Some(vertex), |vertex| self.families[vertex.family].parent)
    }

    /// The vertex of a group or a zone, given its workers.
    pub(super) fn vertex_of(&self, workers: &[WorkerId]) -> Vertex {
        let last = self.leaf(workers[workers.len() - 1]);
        let holds_last = |&vertex: &Vertex| self.ancestors(last).any(|above| above == vertex);
        self.ancestors(self.leaf(workers[0])).find(holds_last).unwrap_or(Self::ROOT)
    }

    /// The members of a `family` in the order that `thief` visits them: from its own branch, if that is
    /// one. Elsewhere thieves start at different places, so that they do not all meet at one victim.
    #[inline]
    pub(super) fn in_order(&self, family: usize, thief: WorkerId) -> impl Iterator<Item = Vertex> {
        let size = self.family_size(family);
        let own = self.ancestors(self.leaf(thief)).find(|vertex| vertex.family == family);
        let first = own.map_or_else(|| thief.0 % size, |own| own.place);
        (first..size).chain(0..first).map(move |place| Vertex { family, place })
    }
}
