//! Graphs of steps, in which each task reads some of the step before.
//!
//! The patterns are those that the Task Bench paper (Slaughter et al., SC 2020) defines.

use std::ops::Range;
use std::str::FromStr;

use crate::error::{Error, choose};

const WIDEST: u32 = 1 << 22;
const MOST_EDGES_PER_STEP: u64 = 1 << 26;

/// Which tasks `q` of the last step the task `p` reads, of those that exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pattern {
    /// None.
    Trivial,
    /// `p`.
    NoComm,
    /// `p − 1`, `p` and `p + 1`.
    Stencil1d,
    /// `p − 1`, `p` and `p + 1`, modulo the width.
    Stencil1dPeriodic,
    /// `p − 1` and `p`, in a sweep that widens and narrows.
    Dom,
    /// `p / 2`, in steps that double up to the width.
    Tree,
    /// `p` and `p ± 2^d`, where `d` cycles with the step.
    Fft,
    /// All.
    AllToAll,
    /// The `radix` nearest.
    Nearest,
    /// `p`, and `radix − 1` others spread over the width, which shift with the step.
    Spread,
}

impl Pattern {
    /// Every pattern.
    pub const ALL: &[Self] = &[
        Self::Trivial,
        Self::NoComm,
        Self::Stencil1d,
        Self::Stencil1dPeriodic,
        Self::Dom,
        Self::Tree,
        Self::Fft,
        Self::AllToAll,
        Self::Nearest,
        Self::Spread,
    ];

    /// The name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Trivial => "trivial",
            Self::NoComm => "no_comm",
            Self::Stencil1d => "stencil_1d",
            Self::Stencil1dPeriodic => "stencil_1d_periodic",
            Self::Dom => "dom",
            Self::Tree => "tree",
            Self::Fft => "fft",
            Self::AllToAll => "all_to_all",
            Self::Nearest => "nearest",
            Self::Spread => "spread",
        }
    }
}

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        choose("pattern", name, Self::ALL, Self::name)
    }
}

/// A pattern with its sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Graph {
    pattern: Pattern,
    width: u32,
    steps: u32,
    radix: u32,
}

/// The steps of a graph whose shapes repeat. Each step before and after has a shape of its own.
pub(crate) struct Repetition {
    pub(crate) steps: Range<u32>,
    /// The number of steps after which a shape comes again.
    pub(crate) period: u32,
}

/// Which points of the last step each point of a launch reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Projection {
    /// Point `p + offset` for each offset. Beyond an edge, a point is absent unless the row `wraps`.
    Offsets { offsets: Vec<i64>, wraps: bool },
    /// The whole row.
    Whole,
}

impl Projection {
    /// The points that lie at the offsets from `point`, in a row of `width`. A whole has no offsets.
    pub(crate) fn around(&self, point: u32, width: u32) -> impl Iterator<Item = u32> {
        let (offsets, wraps) = match self {
            Self::Offsets { offsets, wraps } => (&offsets[..], *wraps),
            Self::Whole => (&[][..], false),
        };
        let width = i64::from(width);
        let beside = offsets.iter().map(move |offset| i64::from(point) + offset);
        beside
            .map(move |q| if wraps { q.rem_euclid(width) } else { q })
            .filter(move |q| (0..width).contains(q))
            .map(|q| q as u32)
    }
}

impl Graph {
    /// Only [`Pattern::Nearest`] and [`Pattern::Spread`] use `radix`.
    ///
    /// # Errors
    /// If a size is zero, the width is over 2²², or one step would have over 2²⁶ edges.
    pub fn new(pattern: Pattern, width: u32, steps: u32, radix: u32) -> Result<Self, Error> {
        if !(1..=WIDEST).contains(&width) || steps == 0 || radix == 0 {
            let rule =
                format!("the width must be from 1 to {WIDEST}, and the steps and radix at least 1");
            return Err(Error::Input(rule));
        }
        let inputs = match pattern {
            Pattern::AllToAll => width,
            Pattern::Nearest => radix.min(width),
            Pattern::Spread => radix,
            _ => 3,
        };
        if u64::from(width) * u64::from(inputs) > MOST_EDGES_PER_STEP {
            let size = format!("{width} tasks with {inputs} inputs each");
            return Err(Error::Input(format!(
                "{size} are over {MOST_EDGES_PER_STEP} edges in a step"
            )));
        }
        Ok(Self { pattern, width, steps, radix })
    }

    /// The pattern.
    pub fn pattern(self) -> Pattern {
        self.pattern
    }

    /// The most tasks in a step.
    pub fn width(self) -> u32 {
        self.width
    }

    /// The number of steps.
    pub fn steps(self) -> u32 {
        self.steps
    }

    /// This graph's pattern, so many `times` as wide.
    pub(crate) fn widened(self, times: u32) -> Result<Self, Error> {
        Self::new(self.pattern, self.width.saturating_mul(times), self.steps, self.radix)
    }

    /// The rank that has a point, when each of `ranks` has a run of neighbouring points.
    pub(crate) fn owner(self, point: u32, ranks: u32) -> u32 {
        (u64::from(point) * u64::from(ranks) / u64::from(self.width)) as u32
    }

    /// The points whose tasks may concern `rank`, in order: its own, those that read them, and those that they read.
    pub(crate) fn points_around(self, rank: u32, ranks: u32) -> Vec<u32> {
        let mut is_near = vec![false; self.width as usize];
        let own = (0..self.width).filter(|&point| self.owner(point, ranks) == rank);
        // The first few steps have every projection that any step has.
        for step in 1..=self.repetition().period {
            let Some(Projection::Offsets { offsets, wraps }) = self.projection(step) else {
                return (0..self.width).collect();
            };
            let offsets = offsets.iter().flat_map(|&offset| [offset, -offset]).chain([0]).collect();
            let both_ways = Projection::Offsets { offsets, wraps };
            for point in own.clone().flat_map(|point| both_ways.around(point, self.width)) {
                is_near[point as usize] = true;
            }
        }
        (0..self.width).filter(|&point| is_near[point as usize]).collect()
    }

    /// The tasks of a step.
    pub fn points(self, step: u32) -> Range<u32> {
        let Self { width, steps, .. } = self;
        match self.pattern {
            Pattern::Dom => {
                let first = width.saturating_sub(steps - step);
                first..first + width.min(step + 1).min(steps - step)
            }
            Pattern::Tree => 0..width.min(1 << step.min(31)),
            _ => 0..width,
        }
    }

    /// The tasks of the step before that a task reads, in increasing order.
    pub fn inputs(self, step: u32, point: u32) -> Vec<u32> {
        if step == 0 {
            return Vec::new();
        }
        let [p, t, width, radix] = [point, step, self.width, self.radix].map(i64::from);
        let wanted: Vec<i64> = match self.pattern {
            Pattern::Trivial => vec![],
            Pattern::NoComm => vec![p],
            Pattern::Stencil1d => vec![p - 1, p, p + 1],
            Pattern::Stencil1dPeriodic => (p - 1..=p + 1).map(|q| q.rem_euclid(width)).collect(),
            Pattern::Dom => vec![p - 1, p],
            Pattern::Tree => vec![p / 2],
            Pattern::Fft => {
                let reach = 1 << ((step - 1) % self.fft_levels());
                vec![p - reach, p, p + reach]
            }
            Pattern::AllToAll => (0..width).collect(),
            Pattern::Nearest => ((p - radix / 2).max(0)..width.min(p + (radix + 1) / 2)).collect(),
            Pattern::Spread => {
                (1..radix).map(|i| (p + i * width / radix + t % 3) % width).chain([p]).collect()
            }
        };
        let exist = self.points(step - 1);
        let mut inputs: Vec<u32> = wanted.into_iter().filter_map(|q| q.try_into().ok()).collect();
        inputs.retain(|q| exist.contains(q));
        inputs.sort_unstable();
        inputs.dedup();
        inputs
    }

    /// A step's inputs as a launch names them, or `None` if no projection gives them.
    pub(crate) fn projection(self, step: u32) -> Option<Projection> {
        let [t, width, radix] = [step, self.width, self.radix].map(i64::from);
        let offsets = match self.pattern {
            Pattern::Tree => return None,
            _ if step == 0 => vec![],
            Pattern::AllToAll => return Some(Projection::Whole),
            Pattern::Trivial => vec![],
            Pattern::NoComm => vec![0],
            Pattern::Stencil1d | Pattern::Stencil1dPeriodic => vec![-1, 0, 1],
            Pattern::Dom => vec![-1, 0],
            Pattern::Fft => {
                let reach = 1 << ((step - 1) % self.fft_levels());
                vec![-reach, 0, reach]
            }
            Pattern::Nearest => (-(radix / 2).min(width)..width.min((radix + 1) / 2)).collect(),
            Pattern::Spread => (1..radix).map(|i| i * width / radix + t % 3).chain([0]).collect(),
        };
        let wraps = matches!(self.pattern, Pattern::Stencil1dPeriodic | Pattern::Spread);
        Some(Projection::Offsets { offsets, wraps })
    }

    fn fft_levels(self) -> u32 {
        self.width.next_power_of_two().ilog2().max(1)
    }

    pub(crate) fn repetition(self) -> Repetition {
        let (first, end, period) = match self.pattern {
            Pattern::Dom => (self.width, self.steps.saturating_sub(self.width - 1), 1),
            Pattern::Tree => (self.fft_levels() + 1, self.steps, 1),
            Pattern::Fft => (1, self.steps, self.fft_levels()),
            Pattern::Spread => (1, self.steps, 3),
            _ => (1, self.steps, 1),
        };
        let first = first.min(self.steps);
        Repetition { steps: first..end.clamp(first, self.steps), period }
    }

    /// Sums `count` over the steps, calling it only once for each shape that repeats.
    fn total(self, count: impl Fn(u32) -> u64) -> u64 {
        let Repetition { steps: repeating, period } = self.repetition();
        let single = (0..repeating.start).chain(repeating.end..self.steps).map(&count);
        let times = |step: u32| u64::from((repeating.end - step).div_ceil(period));
        single
            .chain(repeating.clone().take(period as usize).map(|step| count(step) * times(step)))
            .sum()
    }

    /// The number of tasks.
    pub fn tasks(self) -> u64 {
        self.total(|step| self.points(step).len() as u64)
    }

    /// The number of inputs of all the tasks.
    pub fn edges(self) -> u64 {
        self.total(|step| {
            self.points(step).map(|point| self.inputs(step, point).len() as u64).sum()
        })
    }
}
