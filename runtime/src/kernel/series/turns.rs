//! A series at work: how each of its columns runs its point of one launch, and goes on to the next.

use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use crossbeam_utils::CachePadded;
use neardag_topology::WorkerId;

use super::column::{Column, ColumnPtr, ColumnState, Columns};
use super::geometry::Shape;
use super::launch::{Launch, MOST_OPEN, Need};
use super::schedule::{Ended, Readiness, Schedule};
use crate::kernel::access::Use;
use crate::kernel::context::ExecutionContext;
use crate::kernel::dispatch::Dispatcher;
use crate::kernel::executor::Releaser;
use crate::kernel::job::Job;
use crate::kernel::protocol::milestone::{Entered, Link, Lobby, Milestone, Tally, Waiters};
use crate::kernel::scope_state::ScopeState;
use crate::kernel::spec::Spec;
use crate::kernel::task::{Flags, Task, TaskPtr};
use crate::kernel::token::Token;
use crate::support::arena::Stable;
use crate::support::error::{BoxError, Error, ErrorKind, catch};
use crate::support::sync::lock;

/// Up to this many, a submitter sends every relay itself.
const FEW_SHARES: usize = 8;

pub(crate) struct Series {
    pub(crate) shape: Shape,
    /// The serial number of the scope's newest task when the series was made.
    pub(crate) made_at: u64,
    scope: Stable<ScopeState>,
    this: Weak<Series>,
    columns: Columns,
    shares: Box<[Share]>,
    /// How many launches have opened. The relays wait here.
    opened: CachePadded<Milestone>,
    /// The open launches, by number modulo the length. Relaxed: `opened` orders them.
    open: [AtomicPtr<Launch>; MOST_OPEN],
    /// For each open launch, by number modulo the length, the shares that have run it. On one line, these would serve one worker at a time.
    shares_done: [CachePadded<Tally>; MOST_OPEN],
    /// Only the submitter uses this count of launches.
    added: CachePadded<AtomicU64>,
    schedule: Mutex<Schedule>,
}

/// The columns that one worker is the home of.
struct Share {
    relay: Task,
    /// While the relay is dispatched, this holds the other relays that it is to send.
    relay_link: Link,
    home: WorkerId,
    lobby: Lobby,
    columns: u32,
    /// By launch, the columns that have run it.
    columns_done: [Tally; MOST_OPEN],
}

/// The job of a column or of a relay (SE1).
#[derive(Clone, Copy)]
pub(crate) struct ColumnJob {
    series: Stable<Series>,
    share: Stable<Share>,
    /// The launch that the column is to run next, with its number, once that has opened.
    launch: Option<Stable<Launch>>,
    number: u32,
    /// `None` for a relay.
    column: Option<ColumnPtr>,
}

impl Job for ColumnJob {
    unsafe fn run(&mut self, _: &ExecutionContext) -> Result<(), BoxError> {
        unreachable!("a worker runs a point through `Point::run`")
    }

    fn each_use(&self, visit: &mut impl FnMut(Use)) {
        if let Some(point) = self.point().filter(Point::is_in_launch) {
            point.launch.points.each_use(&point.column.state.position, visit);
        }
    }
}

/// A column that is ready, with its launch.
#[derive(Clone, Copy)]
pub(crate) struct Point {
    column: ColumnPtr,
    pub(crate) launch: Stable<Launch>,
}

/// The thread that changes a schedule.
#[derive(Clone, Copy)]
pub(crate) struct Dispatching<'a> {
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
        let home_of = |share: usize| share * workers / share_count;
        let share = |share| Share {
            relay: Task::new(scope),
            relay_link: Link::new(),
            home: WorkerId(home_of(share)),
            lobby: Lobby::new(),
            columns: (first_of(share + 1) - first_of(share)) as u32,
            columns_done: tallies(),
        };
        let column = |index| {
            let share = index * share_count / points;
            let home = home_of(share) as u16;
            let position = shape.position(index);
            let state = ColumnState {
                done: Milestone::new(),
                link: Link::new(),
                share: share as u16,
                home,
                position,
            };
            Column { task: Task::new(scope), state }
        };
        let series = Arc::new_cyclic(|this| Self {
            shape,
            made_at,
            scope,
            this: Weak::clone(this),
            columns: Columns::new((0..points).map(column).collect()),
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
        let fill = |task: &Task, share: usize, column: Option<ColumnPtr>| {
            let flags =
                if column.is_some() { Flags::POINT } else { Flags::POINT | Flags::INTERNAL };
            // SAFETY: A1 by SE2, since a block is in use only while some launch is incomplete. T1, as no
            // other thread knows of the series; T3, as nothing is borrowed.
            unsafe {
                let share = Stable::new(&self.shares[share]);
                let turn =
                    ColumnJob { series: Stable::new(self), share, launch: None, number: 0, column };
                task.fill(Spec::named("launch"), flags, turn);
            }
        };
        for (index, share) in self.shares.iter().enumerate() {
            fill(&share.relay, index, None);
            share.relay.set_home(share.home.0 as u16);
        }
        for index in (0..self.shape.points()).rev() {
            // SAFETY: SE3; the index is a point's.
            let column = unsafe { self.columns.get(index) };
            let state = &column.state;
            fill(&column.task, state.share.into(), Some(column));
            column.task.set_home(state.home);
            let ready = self.examine(column, 0);
            debug_assert!(ready.is_none(), "no launch is open");
        }
    }

    /// Submitter: the number that the next launch will have.
    pub(crate) fn next_number(&self) -> u64 {
        self.added.load(Relaxed)
    }

    /// Submitter: appends a launch, whose gate has been sealed. One that `is_blocked` must be
    /// [unblocked](Self::unblock) later.
    pub(crate) fn add(&self, launch: Launch, is_blocked: bool, dispatching: Dispatching<'_>) {
        self.added.store(self.next_number() + 1, Relaxed);
        let readiness = if is_blocked { Readiness::Blocked } else { Readiness::Free };
        self.change_schedule(dispatching, |schedule| schedule.push(launch, readiness));
    }

    pub(crate) fn unblock(&self, number: u64, dispatching: Dispatching<'_>) {
        self.change_schedule(dispatching, |schedule| {
            schedule.set_readiness(number as u32, Readiness::Free)
        });
    }

    /// Makes a change, opens the launches that may then open, and ends those that are complete. The caller
    /// must keep the series alive.
    #[inline]
    fn change_schedule(&self, dispatching: Dispatching<'_>, change: impl FnOnce(&mut Schedule)) {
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
        if let Some(relays) = relays {
            self.send_relays(relays, dispatching);
        }
        if !ended.is_empty() {
            self.release_gates(ended, dispatching);
        }
    }

    /// Dispatches relays that the caller owns. A submitter that sent one to each of many workers would never get
    /// ahead of them, so it leaves the rest of the list in the link of the first that goes to another worker.
    fn send_relays(&self, mut relays: Waiters, dispatching: Dispatching<'_>) {
        let Dispatching { dispatcher, releaser, near } = dispatching;
        let delegates = releaser == Releaser::Submitter && self.shares.len() > FEW_SHARES;
        while let Some(index) = relays.first() {
            let share = &self.shares[index];
            if delegates && near != Some(share.home) {
                return dispatcher.dispatch(self.relay_token(index), releaser, near);
            }
            relays = share.relay_link.take();
            dispatcher.dispatch(self.relay_token(index), releaser, near);
        }
    }

    fn release_gates(&self, ended: Ended, dispatching: Dispatching<'_>) {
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
            gate.release(dispatching.dispatcher, dispatching.near);
        }
    }

    fn relay_token(&self, share: usize) -> Token {
        // SAFETY: A1 by SE2, as a column in the lobby has a launch to run. SE1; the caller has the relay.
        unsafe { Token::new(Stable::new(&self.shares[share].relay)) }
    }

    /// Readies a column that the caller owns for launch `number`, or else lists it as waiting. The result
    /// is the column's token, or its relay's.
    #[inline(always)]
    fn examine(&self, column: ColumnPtr, number: u32) -> Option<Token> {
        if !self.opened.has_reached(number.wrapping_add(1)) {
            let ColumnState { share, position, link, .. } = &column.state;
            match self.shares[usize::from(*share)].lobby.enter(number, position.index, link) {
                Entered::First => return self.start_relay((*share).into(), number),
                Entered::Behind => return None,
                Entered::TurnedAway => {}
            }
        }
        // SAFETY: SE2; the launch is open, and this column has yet to run it. SE1, as the caller owns the column.
        unsafe {
            let launch = Stable::from_ptr(self.open[number as usize % MOST_OPEN].load(Relaxed));
            let turn = &mut *column.task.job::<ColumnJob>();
            turn.launch = launch;
            turn.number = number;
            self.meet_needs(column, &launch.unwrap_unchecked())
        }
    }

    /// As [`examine`](Self::examine), for a column whose turn has its `launch` already.
    #[inline(always)]
    fn meet_needs(&self, column: ColumnPtr, launch: &Launch) -> Option<Token> {
        let ColumnState { position, link, home, .. } = &column.state;
        let waits = |need: &Need, neighbour: ColumnPtr| {
            neighbour.state.done.wait(need.launches, position.index, link)
        };
        let is_waiting = if position.is_interior(launch.reach) {
            // SAFETY: SE3; no need takes an interior point out of the shape.
            launch.needs.iter().any(|need| waits(need, unsafe { column.beside(need.shift.stride) }))
        } else {
            launch.needs.iter().any(|need| {
                let neighbour = need.shift.apply(&self.shape, position);
                // SAFETY: SE3; a shift gives the index of a point.
                neighbour.is_some_and(|index| waits(need, unsafe { self.columns.get(index) }))
            })
        };
        if is_waiting {
            return None;
        }
        // SAFETY: SE1, as the caller owns the column; SE2 for the gate's name.
        unsafe {
            column.task.describe_as(&launch.gate.task(), *home);
            Some(Token::new(column.as_task()))
        }
    }

    /// Takes the first column off a list of this series.
    #[inline(always)]
    fn pop_column(&self, waiters: &mut Waiters) -> Option<ColumnPtr> {
        // SAFETY: SE3; a column joins a list under its own index.
        let column = unsafe { self.columns.get(waiters.first()?) };
        waiters.advance(&column.state.link);
        Some(column)
    }

    #[inline(never)]
    fn start_relay(&self, share: usize, number: u32) -> Option<Token> {
        let link = &self.shares[share].relay_link;
        if self.opened.wait(number.wrapping_add(1), share, link) {
            return None;
        }
        // A wait that loses a race leaves a stale list in the link.
        let _ = link.take();
        Some(self.relay_token(share))
    }

    fn strong(&self) -> Arc<Self> {
        self.this.upgrade().expect("an incomplete launch keeps its series")
    }

    /// Counts a share as having run launch `number`.
    #[inline(never)]
    fn count_share(&self, number: u32, dispatching: Dispatching<'_>) {
        if self.shares_done[number as usize % MOST_OPEN].arrive(self.shares.len() as u32) {
            // From here on another thread may end the launch, and the scope with it.
            self.strong().change_schedule(dispatching, |schedule| {
                schedule.set_readiness(number, Readiness::Complete)
            });
        }
    }
}

impl ColumnJob {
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
    pub(crate) fn point(&self) -> Option<Point> {
        Some(Point { column: self.column?, launch: self.launch? })
    }

    /// Runs a relay: sends any others that it carries, and gives `ready` the tokens of the columns in its lobby
    /// that can go on.
    #[cold]
    pub(crate) fn relay(self, ready: &mut dyn FnMut(Token), dispatching: Dispatching<'_>) {
        // A column in the lobby may be past every open launch, and then none of those keeps the series for it.
        let series = self.series.strong();
        series.send_relays(self.share.relay_link.take(), dispatching);
        let mut waiters = self.share.lobby.empty();
        while let Some(column) = series.pop_column(&mut waiters) {
            if let Some(token) = series.examine(column, column.state.done.count()) {
                ready(token);
            }
        }
    }
}

impl Point {
    /// Whether the column has anything to run in its launch.
    #[inline(always)]
    pub(crate) fn is_in_launch(&self) -> bool {
        self.launch
            .bounds
            .as_ref()
            .is_none_or(|bounds| bounds.contains(&self.column.state.position.coordinates))
    }

    /// # Safety
    /// This may be called once in a turn, and `context` must be where it runs.
    #[inline(always)]
    pub(crate) unsafe fn run(self, context: &ExecutionContext) -> Result<(), BoxError> {
        // SAFETY: the column was ready, and the rest is the caller's promise.
        unsafe { self.launch.points.run(context, &self.column.state.position) }
    }

    /// Gives the column's block all that tells of a failure: its point's leaves, section and serial number.
    #[cold]
    pub(crate) fn describe_in_full(self) {
        let task = &self.column.task;
        let gate = self.launch.gate.task();
        task.list_leaves(&self.launch.leaves(&self.column.state.position));
        task.node.serial.set(gate.node.serial.get());
        if gate.has(Flags::IN_SECTION) {
            task.rare().section.set(gate.rare().section.get());
            task.add_flags(Flags::IN_SECTION);
        }
    }

    /// Ends the column's turn, and gives `ready` each token that this brings, the column's own first.
    ///
    /// # Safety
    /// The caller must give the column's token up.
    #[inline(always)]
    pub(crate) unsafe fn end<'a>(
        self,
        mut ready: impl FnMut(Token),
        dispatching: impl FnOnce() -> Dispatching<'a>,
    ) {
        // SAFETY: SE1; the column is still the caller's.
        let ColumnJob { series, share, number, .. } =
            unsafe { ColumnJob::of(self.column.as_task()) };
        let next = number.wrapping_add(1);
        let mut waiters = self.column.state.done.raise(next);
        if let Some(token) = series.examine(self.column, next) {
            ready(token);
        }
        while let Some(waiter) = series.pop_column(&mut waiters) {
            // SAFETY: SE1, as the raise gave us the waiter. It joined the list with a launch in its turn.
            let launch = unsafe { ColumnJob::of(waiter.as_task()).launch.unwrap_unchecked() };
            if let Some(token) = series.meet_needs(waiter, &launch) {
                ready(token);
            }
        }
        if share.columns_done[number as usize % MOST_OPEN].arrive(share.columns) {
            series.count_share(number, dispatching());
        }
    }
}
