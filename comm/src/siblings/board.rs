//! One rank's view of its host's shared page: its own cores, its siblings', and everyone's bells.
//!
//! The page's first line counts how often any core has become free to borrow. A line for each sibling
//! follows, with its bell, the number of its parked workers, and whether it wants cores; and then a line for
//! each core. All but the cores' words are hints, and so relaxed: a borrower that misses one only borrows later.
#![forbid(unsafe_code)]

use std::fmt;
use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use super::core_word::{CoreWord, Tag};
use super::page::{self, Line, Page};
use crate::Rank;
use crate::launch::rank_info::{CoreLocation, RankInfo};

/// A core that becomes free rings the bells of this many busy siblings. More would only race for it.
const MOST_RUNG: usize = 2;
/// A bound on the borrowing threads of one rank, which keeps their tags apart.
const MOST_THREADS: u32 = 1 << 16;

/// A core of another rank on this host.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SiblingCore {
    /// Where the core is.
    pub location: CoreLocation,
    line: usize,
    /// The line of the core's owner.
    owner_line: usize,
}

/// The ranks of this host that take part in lending, this one among them.
pub struct Siblings {
    page: Page,
    own_line: usize,
    /// The lines of the other siblings, nearest first.
    other_lines: Vec<usize>,
    own_cores: Range<usize>,
    others_cores: Vec<SiblingCore>,
}

impl fmt::Debug for Siblings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} siblings", self.other_lines.len())
    }
}

impl Siblings {
    /// Maps the page of the lowest of the ranks on this host that offer cores. The result is `None` if `rank`
    /// offers none, or no sibling does.
    pub(crate) fn meet(ranks: &[RankInfo], rank: Rank) -> io::Result<Option<Self>> {
        let own = &ranks[rank as usize];
        let takes_part =
            |info: &&RankInfo| !info.cores.is_empty() && own.separation_from(info).is_none();
        let all: Vec<_> = ranks.iter().filter(takes_part).collect();
        let own_index = all.iter().position(|&info| std::ptr::eq(info, own));
        let Some(own_index) = own_index.filter(|_| all.len() > 1) else { return Ok(None) };

        let mut next_line = 1 + all.len();
        let mut own_cores = 0..0;
        let mut others_cores = Vec::new();
        for (index, info) in all.iter().enumerate() {
            let lines = next_line..next_line + info.cores.len();
            next_line = lines.end;
            if index == own_index {
                own_cores = lines;
                continue;
            }
            for (location, line) in info.cores.iter().cloned().zip(lines) {
                others_cores.push(SiblingCore { location, line, owner_line: 1 + index });
            }
        }
        let own_line = 1 + own_index;
        let mut other_lines: Vec<_> = (1..=all.len()).filter(|&line| line != own_line).collect();
        other_lines.sort_by_key(|line| line.abs_diff(own_line));
        others_cores.sort_by_key(|core| core.owner_line.abs_diff(own_line));
        let page = Page::open(all[0].pid, all[0].page_descriptor, next_line)?;
        Ok(Some(Self { page, own_line, other_lines, own_cores, others_cores }))
    }

    fn line(&self, line: usize) -> &Line {
        &self.page.lines()[line]
    }

    fn core_word(&self, line: usize) -> CoreWord<'_> {
        CoreWord(&self.line(line).word)
    }

    /// Lends this rank's core of this index, which must not be lent already.
    pub fn lend(&self, core: usize) {
        self.core_word(self.own_cores.start + core).lend();
        self.advertise();
    }

    /// Takes back this rank's core of this index. That never waits.
    pub fn reclaim(&self, core: usize) {
        self.core_word(self.own_cores.start + core).reclaim();
    }

    /// Tells the nearest busy siblings that a core has become free.
    fn advertise(&self) {
        self.line(0).count.fetch_add(1, Relaxed);
        let is_busy = |&&line: &&usize| self.line(line).count.load(Relaxed) == 0;
        for &line in self.other_lines.iter().filter(is_busy).take(MOST_RUNG) {
            self.ring(line);
        }
    }

    /// Publishes how many of this rank's workers are parked. With none, its siblings take it for busy.
    pub fn set_parked_workers(&self, parked: usize) {
        self.line(self.own_line).count.store(parked as u32, Relaxed);
    }

    /// Publishes whether this rank has tasks that wait for a core.
    #[inline]
    pub fn set_wants_cores(&self, wants: bool) {
        let flag = &self.line(self.own_line).flag;
        // The test keeps the line in the caches of the siblings that read it.
        if flag.load(Relaxed) != u32::from(wants) {
            flag.store(wants.into(), Relaxed);
        }
    }

    /// Whether some sibling had tasks that waited for a core, when it last looked.
    pub fn others_want_cores(&self) -> bool {
        self.other_lines.iter().any(|&line| self.line(line).flag.load(Relaxed) != 0)
    }

    /// A number that changes whenever a core becomes free to borrow.
    #[inline]
    pub fn offers(&self) -> u32 {
        self.line(0).count.load(Relaxed)
    }

    /// The other ranks' cores, those of the nearest ranks first.
    pub fn others_cores(&self) -> &[SiblingCore] {
        &self.others_cores
    }

    /// Whether a core could be borrowed a moment ago.
    pub fn is_lent(&self, core: &SiblingCore) -> bool {
        self.core_word(core.line).is_lent()
    }

    /// Borrows a core, if it is lent, for this rank's borrowing thread of this number.
    pub fn try_borrow<'a>(&'a self, core: &'a SiblingCore, thread: u32) -> Option<Borrowed<'a>> {
        let tag = Tag::new(self.own_line as u32 * MOST_THREADS + thread % MOST_THREADS);
        if !self.core_word(core.line).try_borrow(tag) {
            return None;
        }
        Some(Borrowed { siblings: self, core, tag, since: Instant::now() })
    }

    /// For how long siblings have held this rank's cores, in all. A loan counts once it has ended.
    pub fn time_lent(&self) -> Duration {
        Duration::from_nanos(self.line(self.own_line).nanoseconds.load(Relaxed))
    }

    /// What to pass to [`wait_for_bell`](Self::wait_for_bell), so that no ring from now on is missed.
    pub fn rings(&self) -> u32 {
        // Acquire: pairs with `ring`, so that a waiter sees what the ring is about.
        self.line(self.own_line).word.load(Acquire)
    }

    /// Sleeps until this rank's bell has rung again, or for at most `longest`. It may return sooner.
    pub fn wait_for_bell(&self, rings: u32, longest: Option<Duration>) {
        page::wait(&self.line(self.own_line).word, rings, longest);
    }

    /// Rings this rank's own bell.
    pub fn ring_own(&self) {
        self.ring(self.own_line);
    }

    fn ring(&self, line: usize) {
        let bell = &self.line(line).word;
        // Release: pairs with `rings`.
        bell.fetch_add(1, Release);
        page::wake(bell);
    }
}

/// A sibling's core, until this is dropped or the owner takes the core back.
#[derive(Debug)]
pub struct Borrowed<'a> {
    siblings: &'a Siblings,
    core: &'a SiblingCore,
    tag: Tag,
    since: Instant,
}

impl Borrowed<'_> {
    /// Where the core is.
    pub fn location(&self) -> &CoreLocation {
        &self.core.location
    }

    /// Whether the owner is back.
    #[inline]
    pub fn is_over(&self) -> bool {
        !self.siblings.core_word(self.core.line).is_held_by(self.tag)
    }

    /// For how long the core has been borrowed.
    pub fn elapsed(&self) -> Duration {
        self.since.elapsed()
    }
}

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        let owner = self.siblings.line(self.core.owner_line);
        owner.nanoseconds.fetch_add(self.elapsed().as_nanos() as u64, Relaxed);
        if self.siblings.core_word(self.core.line).give_back(self.tag) {
            // No bell rings, or two siblings that each find no task would pass the core to and fro.
            self.siblings.line(0).count.fetch_add(1, Relaxed);
        }
    }
}
