//! Checks that tasks give the right results on the host's first OpenCL device.

use std::time::Instant;

use serde_json::Value;

use super::document::PerformancePage;
use crate::Result;
use crate::contender::Contender;
use crate::dense::median_run;

/// A solution's scaled residual must be below this, as in HPL.
const LARGEST_RESIDUAL: f64 = 16.0;
const NO_DEVICE: &str = "there is no OpenCL device";

/// What one `neardag solve` on the device has reported.
struct Solved {
    device: String,
    kernels: String,
    seconds: f64,
    gflops: f64,
    residual: f64,
    tasks: u64,
    spills: u64,
    peak_bytes: usize,
}

impl Solved {
    fn text(&self) -> String {
        let Self { kernels, gflops, residual, tasks, spills, .. } = self;
        format!(
            "right; residual {residual:.2}, {gflops:.1} GFLOP/s, {tasks} tasks by `{kernels}`, \
             {spills} spills"
        )
    }
}

/// Each way in which `contender` might reach the host's driver.
fn ways(contender: &Contender) -> Vec<Contender> {
    // Containers often have NVIDIA's driver without the file that announces it.
    let unannounced = contender.clone().with("OCL_ICD_VENDORS", "libnvidia-opencl.so.1");
    [contender, &unannounced].into_iter().flat_map(Contender::under_each_c_library).collect()
}

fn solve(program: &Contender, options: &str) -> Result<Solved> {
    let output = program.output(&format!("solve --device opencl --json {options}"))?;
    let report: Value = serde_json::from_str(&output)?;
    let number = |path| report.pointer(path).and_then(Value::as_f64).ok_or("a key is missing");
    let text = |path| report.pointer(path).and_then(Value::as_str).ok_or("a key is missing");
    let solved = Solved {
        device: text("/stats/device/name")?.into(),
        kernels: text("/device_kernels")?.into(),
        seconds: number("/seconds")?,
        gflops: number("/gflops")?,
        residual: number("/residual")?,
        tasks: number("/stats/device/tasks")? as u64,
        spills: number("/stats/device/spills")? as u64,
        peak_bytes: number("/stats/device/peak_bytes")? as usize,
    };
    if solved.residual >= LARGEST_RESIDUAL {
        return Err(format!("the residual is {}", solved.residual).into());
    }
    if solved.tasks == 0 {
        return Err("no task ran on the device".into());
    }
    Ok(solved)
}

/// A way to the device that works.
struct WorkingDevice {
    /// An index into [`ways`].
    way: usize,
    name: String,
}

/// Tries each way with a tiny system.
fn find(program: &Contender) -> Result<Option<WorkingDevice>> {
    let mut first_failure = None;
    for (way, program) in ways(program).into_iter().enumerate() {
        match solve(&program.with("NEARDAG_CLBLAST", "none"), "--size 128 --tile 32") {
            Ok(solved) => return Ok(Some(WorkingDevice { way, name: solved.device })),
            // Only the first way must start: the host's C library may be too old, or missing.
            Err(cause) if !cause.to_string().contains(NO_DEVICE) && way == 0 => {
                first_failure = Some(cause);
            }
            Err(_) => {}
        }
    }
    first_failure.map_or(Ok(None), Err)
}

pub(super) fn check(page: &mut PerformancePage<'_>, deadline: Instant) -> Result<()> {
    let program = page.program().until(deadline);
    let Some(WorkingDevice { way, name }) = find(&program)? else {
        page.skip_section("the host has no OpenCL driver that loads and offers a device");
        return Ok(());
    };
    page.paragraph(&format!("OpenCL's first device is {name}."));
    let program = ways(&program).swap_remove(way);
    let own_kernel = program.clone().with("NEARDAG_CLBLAST", "none");
    let driver = ways(&Contender::built_in("neardag", "neardag")?.until(deadline)).swap_remove(way);
    let order = if page.options.quick { 512 } else { 2048 };

    let mut outcomes: Vec<(String, Result<String>)> = Vec::new();
    let plain = solve(&own_kernel, &format!("--size {order}"));
    outcomes.push((format!("Cholesky, order {order}"), plain.map(|solved| solved.text())));

    let quarter_bytes = 2 * order * order;
    let cramped =
        solve(&own_kernel, &format!("--size {order} --method lu --device-memory {quarter_bytes}"));
    // Whether anything spills depends on timing, but the limit must always hold.
    let cramped = cramped.and_then(|solved| {
        if solved.peak_bytes > quarter_bytes {
            return Err(format!("the device held {} bytes", solved.peak_bytes).into());
        }
        Ok(solved.text())
    });
    outcomes.push((format!("LU, order {order}, with room for a quarter"), cramped));

    let join = driver.run(page.topology.default_workers(), "join 32").and_then(median_run);
    // In place of a kernel's time, the driver has given the spills.
    let join = join.map(|run| format!("right; {} spills", run.kernel_ns));
    outcomes.push(("hash join, with room for a quarter".into(), join));

    if page.options.quick {
        page.skip("CLBlast", "building its kernels is too slow for a quick run");
    } else {
        outcomes.extend(with_clblast(page, &program, order, deadline));
    }

    page.table_of_outcomes(outcomes);
    Ok(())
}

/// Factors with CLBlast, and then again at four times the order if the device is fast enough.
fn with_clblast(
    page: &mut PerformancePage<'_>,
    program: &Contender,
    order: usize,
    deadline: Instant,
) -> Vec<(String, Result<String>)> {
    let name = |order| format!("Cholesky, order {order}, with CLBlast");
    let small = solve(program, &format!("--size {order}"));
    let large_order = 4 * order;
    let seconds_left = deadline.saturating_duration_since(Instant::now()).as_secs_f64();
    let is_fast = small.as_ref().is_ok_and(|small| 64.0 * small.seconds < seconds_left / 2.0);
    let mut outcomes = vec![(name(order), small.map(|solved| solved.text()))];
    if !is_fast {
        page.skip(&name(large_order), "the smaller order does not show that it would end in time");
    } else if (8 * large_order * large_order) as f64 > page.problem_bytes {
        page.skip(&name(large_order), "the host has too little memory");
    } else {
        let large = solve(program, &format!("--size {large_order}"));
        outcomes.push((name(large_order), large.map(|solved| solved.text())));
    }
    outcomes
}
