//! A series and its columns: how each runs its point of one launch, and goes on to the next.

use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use crossbeam_utils::CachePadded;
use neardag_topology::WorkerId;

use super::geometry::{Position, Shape};
use super::launch::{Launch, MOST_OPEN};
use super::schedule::{Ended, Schedule, Stage};
use crate::kernel::access::Use;
use crate::kernel::context::ExecutionContext;
use crate::kernel::dispatch::Dispatcher;
use crate::kernel::executor::Releaser;
use crate::kernel::job::Job;
use crate::kernel::protocol::milestone::{Entry, Link, Lobby, Milestone, Tally};
use crate::kernel::scope_state::ScopeState;
use crate::kernel::spec::Spec;
use crate::kernel::task::{Flags, Task, TaskPtr};
use crate::kernel::token::Token;
use crate::support::arena::Stable;
use crate::support::error::{BoxError, Error, ErrorKind, catch};
use crate::support::sync::lock;

pub(crate) struct Series {
    pub(crate) shape: Shape,
    /// The serial number of the scope's newest task when the series was made.
    pub(crate) made_at: u64,
    scope: Stable<ScopeState>,
    this: Weak<Series>,
    columns: Box<[Column]>,
    shares: Box<[Share]>,
    /// How many launches have opened. The relays wait here.
    opened: CachePadded<Milestone>,
    /// The open launches, by number modulo the length. Relaxed: `opened` orders them.
    open: [AtomicPtr<Launch>; MOST_OPEN],
    /// Likewise by launch, the shares that have run it. On one line, these would serve one worker at a time.
    shares_done: [CachePadded<Tally>; MOST_OPEN],
    /// Only the submitter uses this count of launches.
    added: CachePadded<AtomicU64>,
    schedule: Mutex<Schedule>,
}

#[repr(C)]
struct Column {
    task: Task,
    /// On a cache line of its own, which the neighbours' workers read.
    progress: Progress,
}

#[repr(align(64))]
struct Progress {
    /// How many launches the column has run.
    done: Milestone,
    link: Link,
    share: u16,
    home: u16,
    position: Position,
}

/// The columns that one worker is the home of.
struct Share {
    relay: Task,
    relay_link: Link,
    lobby: Lobby,
    columns: u32,
    /// By launch, the columns that have run it.
    columns_done: [Tally; MOST_OPEN],
}

/// The job of a column or of a relay (SE1).
#[derive(Clone, Copy)]
pub(crate) struct Turn {
    series: Stable<Series>,
    /// Of the column, or of the relay's share.
    index: usize,
    /// The launch that a ready column is to run, with its number; `None` for a relay.
    launch: Option<Stable<Launch>>,
    number: u32,
}

impl Job for Turn {
    unsafe fn run(&mut self, _: &ExecutionContext) -> Result<(), BoxError> {
        unreachable!("a worker runs a point through `Turn::run_point`")
    }

    fn each_use(&self, visit: &mut impl FnMut(Use)) {
        if let Some(launch) = self.launch.filter(|launch| self.is_in(launch)) {
            launch.points.each_use(self.position(), visit);
        }
    }
}

/// The thread that changes a schedule.
#[derive(Clone, Copy)]
pub(crate) struct Caller<'a> {
    pub(crate) dispatcher: &'a Dispatcher,
    pub(crate) releaser: Releaser,
    pub(crate) near: Option<WorkerId>,
}

impl Series {
    /// The shape must have from one to 2^31 points.
    pub(crate) fn new(scope: Stable<ScopeState>, shape: Shape, made_at: u64) -> Arc<Self> {
        let points = shape.points();
        let workers = scope.machine.crew.workers().len().min(u16::MAX.into());
        let share_count = workers.min(points);
        let tallies = || std::array::from_fn(|_| Tally::new());
        let first_of = |share: usize| (share * points).div_ceil(share_count);
        let share = |share| Share {
            relay: Task::new(scope),
            relay_link: Link::new(),
            lobby: Lobby::new(),
            columns: (first_of(share + 1) - first_of(share)) as u32,
            columns_done: tallies(),
        };
        let column = |index| {
            let share = index * share_count / points;
            let home = (share * workers / share_count) as u16;
            let position = shape.position(index);
            let progress = Progress {
                done: Milestone::new(),
                link: Link::new(),
                share: share as u16,
                home,
                position,
            };
            Column { task: Task::new(scope), progress }
        };
        let series = Arc::new_cyclic(|this| Self {
            shape,
            made_at,
            scope,
            this: Weak::clone(this),
            columns: (0..points).map(column).collect(),
            shares: (0..share_count).map(share).collect(),
            opened: CachePadded::new(Milestone::new()),
            open: std::array::from_fn(|_| AtomicPtr::default()),
            shares_done: tallies().map(CachePadded::new),
            added: CachePadded::default(),
            schedule: Mutex::default(),
        });
        series.fill_blocks();
        series
    }

    /// Gives each block its job, and puts every column in its lobby.
    fn fill_blocks(&self) {
        let fill = |task: &Task, index, flags| {
            // SAFETY: A1 by SE2, since a block is in use only while some launch is incomplete. T1, as no
            // other thread knows of the series; T3, as nothing is borrowed.
            unsafe {
                let turn = Turn { series: Stable::new(self), index, launch: None, number: 0 };
                task.fill(Spec::named("launch"), flags, turn);
            }
        };
        for (index, share) in self.shares.iter().enumerate() {
            fill(&share.relay, index, Flags::POINT | Flags::INTERNAL);
        }
        for (index, Column { task, progress }) in self.columns.iter().enumerate().rev() {
            fill(task, index, Flags::POINT);
            self.shares[usize::from(progress.share)].relay.set_home(progress.home);
            let ready = self.examine(index, 0);
            debug_assert!(ready.is_none(), "no launch is open");
        }
    }

    /// Submitter: the number that the next launch will have.
    pub(crate) fn next_number(&self) -> u64 {
        self.added.load(Relaxed)
    }

    /// Submitter: appends a launch, whose gate has been sealed. One that `is_blocked` must be
    /// [unblocked](Self::unblock) later.
    pub(crate) fn add(&self, launch: Launch, is_blocked: bool, caller: Caller<'_>) {
        self.added.store(self.next_number() + 1, Relaxed);
        let stage = if is_blocked { Stage::Blocked } else { Stage::Free };
        self.change_schedule(caller, |schedule| schedule.push(launch, stage));
    }

    pub(crate) fn unblock(&self, number: u64, caller: Caller<'_>) {
        self.change_schedule(caller, |schedule| schedule.set_stage(number as u32, Stage::Free));
    }

    /// Makes a change, opens the launches that may then open, and ends those that are complete. The caller
    /// must keep the series alive.
    #[inline]
    fn change_schedule(&self, caller: Caller<'_>, change: impl FnOnce(&mut Schedule)) {
        let mut schedule = lock(&self.schedule);
        change(&mut schedule);
        let has_failed = self.scope.failures.has_failed();
        let ended = schedule.take_ended(has_failed);
        let mut newest = None;
        while !has_failed && let Some((number, launch)) = schedule.open_next() {
            self.open[number as usize % MOST_OPEN].store(launch, Relaxed);
            newest = Some(number);
        }
        let relays = newest.map(|number| self.opened.raise((number + 1) as u32));
        drop(schedule);
        if let Some(mut relays) = relays {
            while let Some(share) = relays.pop(|share| &self.shares[share].relay_link) {
                caller.dispatcher.dispatch(self.relay_token(share), caller.releaser, caller.near);
            }
        }
        if !ended.is_empty() {
            self.release_gates(ended, caller);
        }
    }

    fn release_gates(&self, ended: Ended, caller: Caller<'_>) {
        for launch in ended {
            let Launch { points, gate, .. } = launch.into_inner();
            if let Err(panic) = catch(|| drop(points)) {
                let fault = format_args!("panicked: {panic}");
                self.scope.failures.fail(Error::of_task(
                    ErrorKind::Panicked,
                    gate.task().origin(),
                    fault,
                ));
            }
            gate.release(caller.dispatcher, caller.near);
        }
    }

    fn relay_token(&self, share: usize) -> Token {
        // SAFETY: A1 by SE2, as a column in the lobby has a launch to run. SE1; the caller has the relay.
        unsafe { Token::new(Stable::new(&self.shares[share].relay)) }
    }

    /// Readies a column that the caller owns for launch `number`, or else lists it as waiting. The result
    /// is the column's token, or its relay's.
    #[inline(always)]
    fn examine(&self, index: usize, number: u32) -> Option<Token> {
        let Column { task, progress } = &self.columns[index];
        if !self.opened.has_reached(number.wrapping_add(1)) {
            match self.shares[progress.share as usize].lobby.enter(number, index, &progress.link) {
                Entry::First => return self.start_relay(progress.share as usize, number),
                Entry::Behind => return None,
                Entry::TurnedAway => {}
            }
        }
        // SAFETY: SE2; the launch is open, and this column has yet to run it.
        let launch = unsafe {
            Stable::from_ptr(self.open[number as usize % MOST_OPEN].load(Relaxed))
                .unwrap_unchecked()
        };
        for need in &launch.needs {
            if let Some(neighbour) = need.shift.apply(&self.shape, &progress.position)
                && self.columns[neighbour].progress.done.wait(need.launches, index, &progress.link)
            {
                return None;
            }
        }
        // SAFETY: SE1, as the caller owns the column; SE2 for the block and for the gate's name.
        unsafe {
            let turn = &mut *task.job::<Turn>();
            turn.launch = Some(launch);
            turn.number = number;
            task.set_home(progress.home);
            task.describe_as(&launch.gate.task());
            Some(Token::new(Stable::new(task)))
        }
    }

    #[inline(never)]
    fn start_relay(&self, share: usize, number: u32) -> Option<Token> {
        let link = &self.shares[share].relay_link;
        if self.opened.wait(number.wrapping_add(1), share, link) {
            None
        } else {
            Some(self.relay_token(share))
        }
    }

    /// As [`examine`](Self::examine), for a column that was just taken off a list.
    #[inline(always)]
    fn examine_waiter(&self, index: usize) -> Option<Token> {
        self.examine(index, self.columns[index].progress.done.count())
    }

    fn strong(&self) -> Arc<Self> {
        self.this.upgrade().expect("an incomplete launch keeps its series")
    }

    /// Counts a share as having run launch `number`.
    #[inline(never)]
    fn count_share(&self, number: u32, caller: Caller<'_>) {
        if self.shares_done[number as usize % MOST_OPEN].arrive(self.shares.len() as u32) {
            // From here on another thread may end the launch, and the scope with it.
            self.strong()
                .change_schedule(caller, |schedule| schedule.set_stage(number, Stage::Complete));
        }
    }
}

impl Turn {
    /// # Safety
    /// The task must have the flag `POINT`, and the caller must give up its token, or keep it until the
    /// turn has ended (SE1).
    #[inline(always)]
    pub(crate) unsafe fn of(task: TaskPtr) -> Self {
        debug_assert!(task.has(Flags::POINT));
        // SAFETY: the caller's promise.
        unsafe { *task.job() }
    }

    /// `None` for a relay.
    #[inline(always)]
    pub(crate) fn launch(&self) -> Option<Stable<Launch>> {
        self.launch
    }

    #[inline(always)]
    fn position(&self) -> &Position {
        &self.series.columns[self.index].progress.position
    }

    /// Whether the column has a point to run in `launch`.
    #[inline(always)]
    pub(crate) fn is_in(&self, launch: &Launch) -> bool {
        launch.region.as_ref().is_none_or(|region| region.contains(&self.position().coordinates))
    }

    /// # Safety
    /// This may be called once, with the turn's own launch, and `context` must be where it runs.
    #[inline(always)]
    pub(crate) unsafe fn run_point(
        &self,
        launch: &Launch,
        context: &ExecutionContext,
    ) -> Result<(), BoxError> {
        // SAFETY: the column was ready, and the rest is the caller's promise.
        unsafe { launch.points.run(context, self.position()) }
    }

    /// Gives the column's block all that tells of a failure: its point's leaves, section and serial number.
    #[cold]
    pub(crate) fn describe_in_full(&self, launch: &Launch) {
        let task = &self.series.columns[self.index].task;
        let gate = launch.gate.task();
        task.list_leaves(&launch.leaves(self.position()));
        task.node.serial.set(gate.node.serial.get());
        if gate.has(Flags::IN_SECTION) {
            task.rare().section.set(gate.rare().section.get());
            task.add_flags(Flags::IN_SECTION);
        }
    }

    /// Ends a column's turn, and gives `ready` each token that this brings, the column's own first.
    #[inline(always)]
    pub(crate) fn end<'a>(self, mut ready: impl FnMut(Token), caller: impl FnOnce() -> Caller<'a>) {
        let Self { series, index, number, .. } = self;
        let progress = &series.columns[index].progress;
        let share = &series.shares[progress.share as usize];
        let next = number.wrapping_add(1);
        let mut waiters = progress.done.raise(next);
        let mut examined = series.examine(index, next);
        loop {
            if let Some(token) = examined {
                ready(token);
            }
            let Some(waiter) = waiters.pop(|waiter| &series.columns[waiter].progress.link) else {
                break;
            };
            examined = series.examine_waiter(waiter);
        }
        if share.columns_done[number as usize % MOST_OPEN].arrive(share.columns) {
            series.count_share(number, caller());
        }
    }

    /// Runs a relay: gives `ready` the tokens of the columns in its lobby that can go on.
    pub(crate) fn relay(self, ready: &mut dyn FnMut(Token)) {
        // A column in the lobby may be past every open launch, and then none of those keeps the series for it.
        let series = self.series.strong();
        let mut waiters = series.shares[self.index].lobby.empty();
        while let Some(waiter) = waiters.pop(|waiter| &series.columns[waiter].progress.link) {
            if let Some(token) = series.examine_waiter(waiter) {
                ready(token);
            }
        }
    }
}
