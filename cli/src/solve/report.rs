//! What `neardag solve` says of a solution.

use neardag::Stats;
use neardag::ranks::Group;
use neardag_linalg::system::{Method, RESIDUAL_LIMIT, Solution};
use neardag_linalg::{Error, Kernels, Scalar};
use serde_json::json;

use super::sizes::Sizes;
use crate::{output, stats};

/// A solution that may have fewer right digits than this gets a warning.
const FEW_DIGITS: f64 = 5.0;

pub(super) struct Report<'a, T: Scalar> {
    pub(super) world: &'a Group<'a>,
    pub(super) sizes: Sizes,
    pub(super) kernels: Kernels<T>,
    pub(super) solution: &'a Solution<T>,
    pub(super) stats: Stats,
}

impl<T: Scalar> Report<'_, T> {
    /// Why the solution is not to be trusted, if it is not.
    pub(super) fn fault(&self) -> Option<String> {
        let Solution { residual, method, .. } = *self.solution;
        if residual < RESIDUAL_LIMIT {
            return None;
        }
        if residual.is_nan() {
            return Some("the solution overflows or underflows; scale the system".into());
        }
        let advice = if method == Method::Lu { "; try --method qr" } else { "" };
        Some(format!(
            "the residual is {residual:.2e}, so the solution is not to be trusted{advice}"
        ))
    }

    /// What to say if the solution has few digits left.
    pub(super) fn warning(&self) -> Option<String> {
        let Solution { condition, digits, .. } = *self.solution;
        if digits >= FEW_DIGITS {
            return None;
        }
        let left = match digits.round() as usize {
            0 => "no correct digits".into(),
            digits => format!("only about {}", output::count(digits, "correct digit")),
        };
        let cause = if -(condition * T::EPSILON).log10() < FEW_DIGITS {
            format!("the matrix is ill-conditioned, with a condition of about {condition:.1e}")
        } else {
            format!(
                "the condition is about {condition:.1e} once scaled, but the system is so badly \
                 scaled that rounding hides some unknowns"
            )
        };
        Some(format!("warning: the solution may have {left}: {cause}"))
    }

    fn gflops(&self) -> f64 {
        self.solution.method.operations::<T>(self.sizes.rows, self.sizes.cols)
            / self.solution.seconds
            / 1e9
    }

    pub(super) fn json(&self, tasks_per_rank: &[u64]) -> serde_json::Value {
        let Self { world, sizes, solution, .. } = self;
        let rt = world.runtime();
        let mut report = json!({
            "method": solution.method.name(), "rows": sizes.rows, "cols": sizes.cols, "tile": sizes.tile,
            "complex": T::IS_COMPLEX, "kernels": self.kernels.name(), "ranks": world.size(),
            "tasks_per_rank": tasks_per_rank, "workers": rt.workers(),
            "scheduler": rt.scheduler(), "placement": rt.placement().to_string(),
            "seconds": solution.seconds, "gflops": self.gflops(), "residual": solution.residual,
            "condition": solution.condition, "digits": solution.digits,
        });
        if let Some(value) = solution.log_abs_det {
            report["log_abs_det"] = value.into();
        }
        if let Some(name) = self.kernels.device_name() {
            report["device_kernels"] = name.into();
        }
        report["stats"] = stats::stats_json(&self.stats);
        report
    }

    /// The method, and why it was taken.
    fn method(&self) -> String {
        let Sizes { rows, cols, .. } = self.sizes;
        match (self.solution.method, &self.solution.passed_over) {
            (Method::Cholesky, _) => "Cholesky".into(),
            (Method::Lu, None) => "LU".into(),
            (Method::Lu, Some(Error::NotSymmetric { .. })) => "LU, as it is not symmetric".into(),
            (Method::Lu, _) => "LU, as it is not positive definite".into(),
            (_, Some(Error::PivotGrowth { growth })) => {
                format!("QR, as LU is unstable with a pivot growth of {growth:.1e}")
            }
            _ if rows > cols => "QR, for the least squares".into(),
            _ if rows < cols => "QR, for the least solution".into(),
            _ => "QR".into(),
        }
    }

    pub(super) fn text(&self, source: &str) -> String {
        let Sizes { rows, cols, tile, .. } = self.sizes;
        let Solution { seconds, residual, condition, .. } = self.solution;
        let kernels = self.kernels.device_name();
        let disk = self.stats.disk.map(|disk| format!("\ndisk       {}", stats::disk_text(disk)));
        let devices = self.stats.devices.iter().enumerate().filter_map(|(index, device)| {
            Some(format!(
                "\ndevice {index:<3} {}; {} kernels",
                stats::device_text(device),
                kernels?
            ))
        });
        format!(
            "matrix     {source}, {rows} x {cols}{}\n\
             method     {}; tiles of {tile}, {} kernels, {}\n\
             tasks      {}\n\
             data       {}\n\
             time       {seconds:.4} s to factor, {:.1} GFLOP/s\n\
             residual   {residual:.2e} (passes below {RESIDUAL_LIMIT})\n\
             condition  {condition:.1e} (estimated, after scaling)\n{}",
            if T::IS_COMPLEX { ", complex" } else { "" },
            self.method(),
            self.kernels.name(),
            stats::crew_text(self.world),
            stats::tasks_text(&self.stats),
            stats::locality_text(&self.stats)
                + &devices.chain(disk).collect::<String>()
                + &stats::peers_text(&self.stats, "peer       "),
            self.gflops(),
            self.solution
                .log_abs_det
                .map(|value| format!("log |det|  {value:.6}"))
                .unwrap_or_default(),
        )
    }
}
