//! The graphs that `neardag solve` and `neardag bench` submit, made from a short description.

use super::dense;
use super::graph::{TaskGraph, Workload};
use super::multifrontal::{Fronts, multifrontal};
use super::program::{Program, Task};
use super::recipe::{Dense, Layout, Recipe, Routine, Steps};
use crate::limits::check_size;
use crate::{Error, Graph, Parameters, Pattern, quantity};

const FORMS: &str = "write cholesky:ORDER/TILE, lu:ORDER/TILE or qr:ORDER/TILE with or without /faer, \
                     multifrontal:SIDE/TILE with or without /flat, or \
                     PATTERN:WIDTHxSTEPS and then any of /BYTES, /TIME and \
                     /rRADIX, as in stencil_1d:1024x100/4MiB/200us; a count is from 1 to 4294967295";
/// The graphs that are no pattern.
const ROUTINES: [&str; 4] = ["cholesky", "lu", "qr", "multifrontal"];
/// A tile of this side takes 2⁴⁰ bytes.
const LARGEST_TILE: u32 = 370_727;
/// As for the solver's default kernels.
const SMALLEST_PACKED_TILE: u32 = 48;
// A pattern's defaults are those of `neardag bench`.
const DEFAULT_BYTES: u64 = 16;
const DEFAULT_SECONDS: f64 = 1e-6;
const DEFAULT_RADIX: u32 = 3;

/// Whether `text` is meant to describe a built-in graph, and not to name a file.
pub(super) fn looks_like_one(text: &str) -> bool {
    let name = text.split(':').next().unwrap_or_default();
    let known = ROUTINES.iter().any(|own| name.eq_ignore_ascii_case(own))
        || name.parse::<Pattern>().is_ok();
    known || text.contains(':') && !name.contains(['/', '.'])
}

impl Workload {
    /// Makes `cholesky:ORDER/TILE`, `lu:ORDER/TILE` or `qr:ORDER/TILE`, with `/faer` for kernels that pack nothing;
    /// `multifrontal:SIDE/TILE`, whose large fronts expand unless `/flat` follows; or `PATTERN:WIDTHxSTEPS` with any of
    /// `/BYTES`, `/TIME` and `/rRADIX`. Work is in seconds on a core as `parameters` describe it.
    ///
    /// A factorisation's tasks depend on the workers and ranks. The result has those for one worker, and a simulator
    /// makes them again for its own machine.
    ///
    /// # Errors
    /// If the text has another form, or the graph would be too large.
    pub fn built_in(text: &str, parameters: &Parameters) -> Result<Self, Error> {
        let plain = text.to_lowercase().replace(' ', "").replace('×', "x");
        let (name, sizes) = plain.split_once(':').unwrap_or((&plain, ""));
        let sizes: Vec<_> = sizes.split('/').collect();
        let alone = |recipe| build(recipe, Layout { ranks: 1, workers: 1 });
        let factor = |routine| dense_recipe(routine, &sizes, parameters).map(alone);
        let made = match (name, &sizes[..]) {
            ("cholesky", _) => factor(Routine::Cholesky),
            ("lu", _) => factor(Routine::Lu),
            ("qr", _) => factor(Routine::Qr),
            ("multifrontal", &[side, tile] | &[side, tile, "flat"]) => {
                let fronts = if sizes.len() == 2 { Fronts::Expanded } else { Fronts::Flat };
                let sizes = whole(side).zip(whole(tile));
                sizes.map(|(side, tile)| Ok(multifrontal(side, tile, fronts, parameters)?.finish()))
            }
            ("multifrontal", _) => None,
            _ => {
                let unknown =
                    |error| Error::Input(format!("{text}: {error}, {}", ROUTINES.join(", ")));
                let recipe = pattern_recipe(name.parse().map_err(unknown)?, &sizes, parameters);
                recipe.map(|recipe| alone(recipe?))
            }
        };
        let made = made.unwrap_or_else(|| Err(Error::Input(FORMS.into())));
        made.map_err(|error| Error::Input(format!("{text}: {error}")))
    }

    /// This workload as the machine of `layout` would run it. If it `grows`, each rank gets as many data as one has alone.
    pub(crate) fn for_layout(&self, layout: Layout, grows: bool) -> Result<Self, Error> {
        let own_ranks = self.ranks();
        let refusal = match self.0.recipe {
            Some(Recipe::Steps(_)) if layout.ranks == 1 => return Ok(self.clone()),
            Some(recipe) if grows => return build(grown(recipe, layout.ranks)?, layout),
            Some(recipe) => return build(recipe, layout),
            None if grows => "only a built-in pattern or factorisation can grow with the ranks".into(),
            None if layout.ranks as usize == own_ranks => return Ok(self.clone()),
            None if own_ranks > 1 => {
                format!("the trace is of {own_ranks} ranks, and cannot be simulated on {}", layout.ranks)
            }
            None => "this graph does not say which rank has which data; several ranks can run a built-in pattern \
                     or factorisation, or the trace of a job"
                .into(),
        };
        Err(Error::Input(refusal))
    }
}

fn whole(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&number| number > 0)
}

/// `None` if a size is malformed, or a tile would be too large.
fn dense_recipe(routine: Routine, sizes: &[&str], parameters: &Parameters) -> Option<Recipe> {
    let (&[order, tile] | &[order, tile, "faer"]) = sizes else { return None };
    let order = whole(order)?;
    let tile = Some(whole(tile)?.min(order)).filter(|&tile| tile <= LARGEST_TILE)?;
    Some(Recipe::Dense(Dense {
        routine,
        order,
        tile,
        packs: sizes.len() == 2 && tile >= SMALLEST_PACKED_TILE,
        flops: parameters.core_gflops * 1e9,
        bytes_moved: parameters.core_gb_s * 1e9,
    }))
}

/// `None` if `sizes` are malformed.
fn pattern_recipe(
    pattern: Pattern,
    sizes: &[&str],
    parameters: &Parameters,
) -> Option<Result<Recipe, Error>> {
    let (width, steps) = sizes[0].split_once('x')?;
    let mut bytes = None;
    let mut seconds = None;
    let mut radix = None;
    for size in &sizes[1..] {
        let repeated = match (size.strip_prefix('r'), quantity::seconds(size)) {
            (Some(number), _) => radix.replace(whole(number)?).is_some(),
            (_, Some(time)) => seconds.replace(time).is_some(),
            _ => bytes.replace(quantity::bytes(size)? as u64).is_some(),
        };
        if repeated {
            return None;
        }
    }
    let graph = Graph::new(pattern, whole(width)?, whole(steps)?, radix.unwrap_or(DEFAULT_RADIX));
    let (seconds, seconds_per_access) = match (seconds, bytes) {
        (None, Some(bytes)) => (0.0, bytes as f64 / (parameters.core_gb_s * 1e9)),
        _ => (seconds.unwrap_or(DEFAULT_SECONDS), 0.0),
    };
    let bytes = bytes.unwrap_or(DEFAULT_BYTES);
    Some(graph.map(|graph| Recipe::Steps(Steps { graph, bytes, seconds, seconds_per_access })))
}

/// A recipe with so many `times` the data.
fn grown(recipe: Recipe, times: u32) -> Result<Recipe, Error> {
    Ok(match recipe {
        Recipe::Dense(dense) => {
            let order = (f64::from(dense.order) * f64::from(times).sqrt()).round() as u32;
            Recipe::Dense(Dense { order, ..dense })
        }
        Recipe::Steps(steps) => {
            Recipe::Steps(Steps { graph: steps.graph.widened(times)?, ..steps })
        }
    })
}

fn build(recipe: Recipe, layout: Layout) -> Result<Workload, Error> {
    let dag = match recipe {
        Recipe::Dense(dense) => dense::build(dense, layout)?,
        Recipe::Steps(steps) => {
            TaskGraph { steps: Some(steps.graph), ..steps_of(steps, layout.ranks)? }
        }
    };
    Ok(TaskGraph { recipe: Some(recipe), ..dag }.finish())
}

/// Two rows of buffers alternate, and each rank has a run of neighbouring points, as in [`Bench`](crate::Bench).
fn steps_of(
    Steps { graph, bytes, seconds, seconds_per_access }: Steps,
    ranks: u32,
) -> Result<TaskGraph, Error> {
    check_size(graph.tasks().into(), 0)?;
    // An input is an access and a dependency, and the next writer depends on its reader.
    check_size(0, u128::from(graph.tasks()) + 3 * u128::from(graph.edges()))?;
    let mut program = Program::new(ranks);
    let mut row = || {
        (0..graph.width()).map(|point| program.datum(graph.owner(point, ranks), bytes)).collect()
    };
    let rows: [Vec<_>; 2] = [row(), row()];
    for step in 0..graph.steps() {
        let [last, next] = [step % 2, 1 - step % 2].map(|row| &rows[row as usize]);
        for point in graph.points(step) {
            let reads: Vec<_> =
                graph.inputs(step, point).into_iter().map(|input| last[input as usize]).collect();
            program.submit(&Task {
                name: graph.pattern().name(),
                seconds: seconds + seconds_per_access * (reads.len() + 1) as f64,
                priority: 0,
                rank: graph.owner(point, ranks),
                reads: &reads,
                writes: &[next[point as usize]],
            });
        }
        if ranks > 1 {
            program.check_size()?;
        }
    }
    program.finish()
}
