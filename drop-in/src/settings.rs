//! The variables that steer the drop-in libraries.
#![forbid(unsafe_code)]

use std::sync::OnceLock;

use crate::routine::Routine;

pub(crate) struct Settings {
    least_order: Option<usize>,
    pub(crate) tile: Option<usize>,
    pub(crate) reports: bool,
    /// The threads that the program has asked its BLAS for, unless neardag's own variable is set.
    pub(crate) workers: Option<usize>,
}

impl Settings {
    /// A call with a smaller size goes to the next library. A BLAS's own threads share one product well, so there tasks gain later.
    pub(crate) fn least_order(&self, routine: Routine) -> usize {
        use Routine::{Gemm, Herk, Syrk, Trmm, Trsm};
        let is_product = matches!(routine, Gemm | Syrk | Herk | Trsm | Trmm);
        self.least_order.unwrap_or(if is_product { 1024 } else { 256 })
    }
}

fn text(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|text| !text.trim().is_empty())
}

/// A variable's number. The program cannot be given an error, so one that is no number is ignored, with a warning.
fn number(name: &str) -> Option<usize> {
    let text = text(name)?;
    let number = text.trim().parse::<usize>().ok();
    if number.is_none() {
        eprintln!("neardag: {name}={text} is not a whole number, and is ignored");
    }
    number
}

pub(crate) fn settings() -> &'static Settings {
    static SETTINGS: OnceLock<Settings> = OnceLock::new();
    let read = || {
        // OpenMP's variable may be a list, for nested regions.
        let threads =
            |name| text(name)?.split(',').next()?.trim().parse().ok().filter(|&count| count > 0);
        let asked = ["OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"]
            .into_iter()
            .find_map(threads);
        Settings {
            least_order: number("NEARDAG_DROP_IN_MIN"),
            tile: number("NEARDAG_DROP_IN_TILE").filter(|&tile| tile > 0),
            reports: number("NEARDAG_DROP_IN_REPORT").is_some_and(|level| level > 0),
            workers: asked.filter(|_| text("NEARDAG_WORKERS").is_none()),
        }
    };
    SETTINGS.get_or_init(read)
}
