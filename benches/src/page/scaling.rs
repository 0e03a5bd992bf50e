//! The page's four tables. Problems grow with the workers, so that no run takes many seconds.

use std::time::Instant;

use neardag_lab::metg;
use neardag_linalg::system::Method;
use serde_json::Value;

use super::document::PerformancePage;
use super::grid::{Comparison, RoundResult};
use crate::Result;
use crate::contender::Contender;
use crate::dense::median_run;
use crate::granularity::{metg_us, sweep};

pub(super) fn granularity(page: &mut PerformancePage<'_>, deadline: Instant) -> Result<()> {
    page.paragraph(
        "The shortest task of a stencil that runs at 70% efficiency, in µs; lower is better. \
         \"never\" is beyond the sweep, whose kernels grow to about 1 ms.",
    );
    let mut contenders = Contender::all(page.options)?;
    contenders.retain(|contender| contender.setting.is_empty());
    contenders.insert(1, Contender::built_in("neardag, replayed", "replay")?);
    page.skip("StarPU", "it does not travel, because Debian builds it for at most 4 workers");
    let quick = page.options.quick;
    let width = |workers: usize| 8 * workers as u32;
    let measure = |contender: &Contender, workers: usize| {
        // No runtime hands out a task in under 25 ns, so shorter kernels cannot fill the workers.
        let lengths = metg::kernel_lengths().filter(|&ns| ns >= 25.0 * workers as f64);
        let lengths: Vec<_> =
            if quick { lengths.step_by(8).take(4).collect() } else { lengths.step_by(2).collect() };
        Ok(metg_us(&sweep(contender, workers, width(workers), &lengths)?).into())
    };
    let problem = |workers| format!("width {}", width(workers));
    Comparison { contenders, problem: &problem, measure: &measure, are_rates: false }
        .add_to(page, deadline);
    Ok(())
}

pub(super) fn cholesky(page: &mut PerformancePage<'_>, deadline: Instant) -> Result<()> {
    page.paragraph("GFLOP/s of a factorisation in `f64`.");
    let mut contenders = vec![
        Contender::built_in("neardag", "neardag")?,
        Contender::built_in("faer, threaded", "faer")?,
    ];
    let openblas = Contender::built_in("the host's OpenBLAS, threaded", "openblas")?;
    let loads = |way: &Contender| way.until(deadline).run(1, "factor cholesky 64 64 1").is_ok();
    match openblas.under_each_c_library().into_iter().find(loads) {
        Some(openblas) => contenders.push(openblas),
        None => {
            page.skip("OpenBLAS", "it is too large to travel, and the host has none that loads")
        }
    }
    let first_order = if page.options.quick { 512.0 } else { 4096.0 };
    let largest_order = (page.problem_bytes / 8.0).sqrt().min(4.0 * first_order);
    let order = |workers: usize| {
        let order = (first_order * (workers as f64).cbrt()).min(largest_order);
        (order.round() as usize).next_multiple_of(64)
    };
    let measure = |contender: &Contender, workers: usize| {
        let order = order(workers);
        let mut contender = contender.clone();
        if contender.family == openblas.family {
            contender = contender.with("OPENBLAS_NUM_THREADS", workers);
        }
        let run =
            median_run(contender.run(workers, &format!("factor cholesky {order} {order} 1"))?)?;
        Ok((Method::Cholesky.operations::<f64>(order, order) / 1e9 / run.seconds).into())
    };
    let problem = |workers| format!("order {}", order(workers));
    Comparison { contenders, problem: &problem, measure: &measure, are_rates: true }
        .add_to(page, deadline);
    Ok(())
}

pub(super) fn heat(page: &mut PerformancePage<'_>, deadline: Instant) -> Result<()> {
    const STRIPS_PER_WORKER: usize = 4;
    page.paragraph("Billions of points a second, in steps of the heat equation on a square plate.");
    let in_strips = |family| {
        Contender::built_in(family, family).map(|c| c.with("PARTS_PER_WORKER", STRIPS_PER_WORKER))
    };
    let contenders = vec![
        in_strips("neardag")?,
        Contender::openmp(page.options, "OpenMP, GCC", "loops-gcc").with("OMP_SCHEDULE", "static"),
        in_strips("rayon")?,
    ];
    let first_side = if page.options.quick { 256.0 } else { 4096.0 };
    let largest_side = (page.problem_bytes / 16.0).sqrt().min(2.5 * first_side);
    let side = |workers: usize| {
        let side = (first_side * (workers as f64).powf(0.25)).min(largest_side);
        (side as usize).next_multiple_of(STRIPS_PER_WORKER * workers)
    };
    let steps = |workers: usize| 20 * workers.div_ceil(16).min(5);
    // By workers, the checksum of the first contender to finish.
    let checksums = std::cell::RefCell::new(std::collections::HashMap::new());
    let measure = |contender: &Contender, workers: usize| {
        let side = side(workers);
        let steps = steps(workers);
        let run = median_run(contender.run(workers, &format!("heat {side} {steps}"))?)?;
        // In place of a kernel's time, the driver has given a checksum.
        let expected = *checksums.borrow_mut().entry(workers).or_insert(run.kernel_ns);
        if (run.kernel_ns / expected - 1.0).abs() > 1e-6 {
            return Err(
                format!("its checksum is {}, and another's {expected}", run.kernel_ns).into()
            );
        }
        Ok(((side * side * steps) as f64 / 1e9 / run.seconds).into())
    };
    let problem = |workers| format!("side {}, {} steps", side(workers), steps(workers));
    Comparison { contenders, problem: &problem, measure: &measure, are_rates: true }
        .add_to(page, deadline);
    Ok(())
}

pub(super) fn placement(page: &mut PerformancePage<'_>, deadline: Instant) -> Result<()> {
    const BUFFERS_PER_WORKER: usize = 8;
    if page.topology.zones().iter().filter(|zone| !zone.cores.is_empty()).count() < 2 {
        page.skip_section("this process has cores in only one zone");
        return Ok(());
    }
    page.paragraph(
        "GB/s that the tasks of a stencil read and write, and the share of their bytes that was local.",
    );
    let variant = |scheduler, placement| {
        let mut program = page.program();
        program.setting = format!("{scheduler}, {placement}");
        program.with("NEARDAG_SCHEDULER", scheduler).with("NEARDAG_PLACEMENT", placement)
    };
    let contenders = vec![
        variant("near", "auto"),
        variant("near", "deal"),
        variant("near", "interleave"),
        variant("ws", "zone:0"),
    ];
    let steps = if page.options.quick { 10 } else { 60 };
    let wanted_kib = if page.options.quick { 64 } else { 2048 };
    let problem_kib = page.problem_bytes as usize >> 10;
    let kib = |workers: usize| (problem_kib / (BUFFERS_PER_WORKER * workers)).clamp(4, wanted_kib);
    // Two rows of buffers take turns.
    let width = |workers: usize| BUFFERS_PER_WORKER / 2 * workers;
    let measure = |contender: &Contender, workers: usize| {
        let report: Value = serde_json::from_str(&contender.output(&format!(
            "bench stencil_1d --kernel memory --json --workers {workers} --width {} --steps {steps} \
             --bytes {}k",
            width(workers),
            kib(workers)
        ))?)?;
        let number = |path| report.pointer(path).and_then(Value::as_f64).ok_or("a key is missing");
        let bytes = (number("/tasks")? + number("/edges")?) * (kib(workers) << 10) as f64;
        let local = number("/stats/local_bytes")?;
        let placed = local + number("/stats/remote_bytes")?;
        let assumed = if report["stats"]["locality_source"] == "kernel" { "" } else { ", assumed" };
        let remark = format!("; {:.0}% local{assumed}", 100.0 * local / placed.max(1.0));
        Ok(RoundResult { figure: bytes / 1e9 / number("/seconds")?, remark })
    };
    let problem = |workers| format!("width {}, {} KiB each", width(workers), kib(workers));
    Comparison { contenders, problem: &problem, measure: &measure, are_rates: true }
        .add_to(page, deadline);
    Ok(())
}
