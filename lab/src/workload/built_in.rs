//! The graphs that `neardag solve` and `neardag bench` submit, made from a short description.

use super::builder::GraphBuilder;
use super::graph::{DatumAccess, Workload, check_size};
use super::multifrontal::{Fronts, multifrontal};
use crate::{Error, Graph, Parameters, Pattern};

const FORMS: &str = "write cholesky:ORDER/TILE, multifrontal:SIDE/TILE with or without /flat, or \
                     PATTERN:WIDTHxSTEPS and then any of /BYTES, /TIME and \
                     /rRADIX, as in stencil_1d:1024x100/4MiB/200us; a count is from 1 to 4294967295";
const LARGEST_DATUM_BYTES: f64 = (1_u64 << 40) as f64;
// A pattern's defaults are those of `neardag bench`.
const DEFAULT_BYTES: u64 = 16;
const DEFAULT_SECONDS: f64 = 1e-6;
const DEFAULT_RADIX: u32 = 3;

/// Whether `text` is meant to describe a built-in graph, and not to name a file.
pub(super) fn looks_like_one(text: &str) -> bool {
    let name = text.split(':').next().unwrap_or_default();
    let known = ["cholesky", "multifrontal"].iter().any(|own| name.eq_ignore_ascii_case(own))
        || name.parse::<Pattern>().is_ok();
    known || text.contains(':') && !name.contains(['/', '.'])
}

impl Workload {
    /// Makes `cholesky:ORDER/TILE`; `multifrontal:SIDE/TILE`, whose large fronts expand unless `/flat`
    /// follows; or `PATTERN:WIDTHxSTEPS` with any of `/BYTES`, `/TIME` and `/rRADIX`.
    /// Work is in seconds on a core as `parameters` describe it.
    ///
    /// # Errors
    /// If the text has another form, or the graph would be too large.
    pub fn built_in(text: &str, parameters: &Parameters) -> Result<Self, Error> {
        let plain = text.to_lowercase().replace(' ', "").replace('×', "x");
        let (name, sizes) = plain.split_once(':').unwrap_or((&plain, ""));
        let sizes: Vec<_> = sizes.split('/').collect();
        let made = match (name, &sizes[..]) {
            ("cholesky", &[order, tile]) => cholesky(whole(order), whole(tile), parameters),
            ("multifrontal", &[side, tile] | &[side, tile, "flat"]) => {
                let fronts = if sizes.len() == 2 { Fronts::Expanded } else { Fronts::Flat };
                let sizes = whole(side).zip(whole(tile));
                sizes.map(|(side, tile)| multifrontal(side, tile, fronts, parameters))
            }
            ("cholesky" | "multifrontal", _) => None,
            _ => {
                let unknown =
                    |error| Error::Input(format!("{text}: {error}, or cholesky or multifrontal"));
                pattern(name.parse().map_err(unknown)?, &sizes, parameters)
            }
        };
        let builder = made.unwrap_or_else(|| Err(Error::Input(FORMS.into())));
        Ok(builder.map_err(|error| Error::Input(format!("{text}: {error}")))?.finish())
    }
}

fn whole(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&number| number > 0)
}

/// The value of a number that is followed by one of `units`, each a name and a factor.
fn quantity(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let (number, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let factor = units.iter().find(|known| known.0 == unit)?.1;
    Some(number.parse::<f64>().ok()? * factor)
        .filter(|value| (0.0..=LARGEST_DATUM_BYTES).contains(value))
}

/// Builds a pattern's graph, or gives `None` if `sizes` are malformed.
fn pattern(
    pattern: Pattern,
    sizes: &[&str],
    parameters: &Parameters,
) -> Option<Result<GraphBuilder, Error>> {
    const K: f64 = 1024.0;
    let binary =
        [("k", K), ("kib", K), ("m", K * K), ("mib", K * K), ("g", K * K * K), ("gib", K * K * K)];
    let byte_units =
        [&binary[..], &[("", 1.0), ("b", 1.0), ("kb", 1e3), ("mb", 1e6), ("gb", 1e9)]].concat();
    let time_units = [("ns", 1e-9), ("us", 1e-6), ("µs", 1e-6), ("ms", 1e-3), ("s", 1.0)];
    let (width, steps) = sizes[0].split_once('x')?;
    let mut bytes = None;
    let mut seconds = None;
    let mut radix = None;
    for size in &sizes[1..] {
        let repeated = match (size.strip_prefix('r'), quantity(size, &time_units)) {
            (Some(number), _) => radix.replace(whole(number)?).is_some(),
            (_, Some(time)) => seconds.replace(time).is_some(),
            _ => bytes.replace(quantity(size, &byte_units)? as u64).is_some(),
        };
        if repeated {
            return None;
        }
    }
    let graph = Graph::new(pattern, whole(width)?, whole(steps)?, radix.unwrap_or(DEFAULT_RADIX));
    let work = |accesses: usize| match (seconds, bytes) {
        (None, Some(bytes)) => accesses as f64 * bytes as f64 / (parameters.core_gb_s * 1e9),
        _ => seconds.unwrap_or(DEFAULT_SECONDS),
    };
    Some(graph.and_then(|graph| steps_of(graph, bytes.unwrap_or(DEFAULT_BYTES), work)))
}

/// Two rows of buffers alternate, as in [`Bench`](crate::Bench).
fn steps_of(graph: Graph, bytes: u64, work: impl Fn(usize) -> f64) -> Result<GraphBuilder, Error> {
    check_size(graph.tasks().into(), 0)?;
    // An input is an access and a dependency, and the next writer depends on its reader.
    check_size(0, u128::from(graph.tasks()) + 3 * u128::from(graph.edges()))?;
    let mut builder = GraphBuilder::default();
    let mut accesses = Vec::new();
    let width = graph.width();
    let name = builder.name(graph.pattern().name());
    builder.dag.steps = Some(graph);
    for step in 0..graph.steps() {
        let (last, next) = if step % 2 == 0 { (0, width) } else { (width, 0) };
        for point in graph.points(step) {
            let read = |input| DatumAccess { datum: last + input, writes: false, bytes };
            accesses.clear();
            accesses.extend(graph.inputs(step, point).into_iter().map(read));
            accesses.push(DatumAccess { datum: next + point, writes: true, bytes });
            builder.submit(name, work(accesses.len()), 0, &accesses);
        }
    }
    Ok(builder)
}

/// The tasks, order and priorities of `neardag_linalg::cholesky`, which a test compares them with.
/// Gives `None` if a size is missing, or a tile would be too large.
fn cholesky(
    order: Option<u32>,
    tile: Option<u32>,
    parameters: &Parameters,
) -> Option<Result<GraphBuilder, Error>> {
    const POTRF: u32 = 0;
    const TRSM: u32 = 1;
    const SYRK: u32 = 2;
    const GEMM: u32 = 3;
    let order = order?;
    let tile = tile?.min(order);
    let tiles = order.div_ceil(tile);
    let mut builder = GraphBuilder::default();
    let tasks = u128::from(tiles) * (u128::from(tiles) + 1) * (u128::from(tiles) + 2) / 6;
    if let Err(error) = check_size(tasks, 6 * tasks) {
        return Some(Err(error));
    }
    if 8.0 * f64::from(tile).powi(2) > LARGEST_DATUM_BYTES {
        return None;
    }
    builder.dag.names.extend(["potrf", "trsm", "syrk", "gemm"].map(String::from));
    let side = |i: u32| f64::from(tile.min(order - i * tile));
    let access = |i: u32, j: u32, writes| DatumAccess {
        datum: i * (i + 1) / 2 + j,
        writes,
        bytes: (8.0 * side(i) * side(j)) as u64,
    };
    let mut submit = |name, flops: f64, priority, accesses: &[DatumAccess]| {
        builder.submit(name, flops / (parameters.core_gflops * 1e9), priority, accesses);
    };
    for j in 0..tiles {
        for i in j..tiles {
            let target = access(i, j, true);
            let area = side(i) * side(j);
            let urgency = i64::from(2 * tiles - i - j);
            for k in 0..j {
                let priority = if k + 1 == j { urgency } else { 0 };
                let left = access(i, k, false);
                let right = access(j, k, false);
                if i == j {
                    submit(SYRK, area * side(k), priority, &[left, target]);
                } else {
                    submit(GEMM, 2.0 * area * side(k), priority, &[left, right, target]);
                }
            }
            if i == j {
                submit(POTRF, area * side(j) / 3.0, urgency, &[target]);
            } else {
                submit(TRSM, area * side(j), urgency, &[access(j, j, false), target]);
            }
        }
    }
    Some(Ok(builder))
}
