//! Measures the host's first CUDA device beside cuSOLVER, and runs the device tests on its GPUs.

use std::time::Instant;

use super::document::PerformancePage;
use crate::Result;
use crate::contender::{Contender, Timing};
use crate::dense::median_run;

/// The tests that need neither UCX nor a compiler.
const TESTS: &str =
    "admission:: coherence:: dense:: several:: cuda::on_any_gpu:: --skip ranks --include-ignored";
const SANITIZER: &str = "compute-sanitizer";

/// The largest order, up to that of the target, whose matrix the host has room for.
fn order(page: &PerformancePage<'_>) -> usize {
    let most = if page.options.quick { 1024 } else { 32_768 };
    let fitting = (page.problem_bytes / 8.0).sqrt() as usize;
    most.min(1 << fitting.max(1024).ilog2())
}

fn run_tests(tests: &Contender) -> Result<String> {
    let output = tests.output(TESTS)?;
    let result = output.lines().find_map(|line| line.strip_prefix("test result: ok. "));
    Ok(result.and_then(|result| result.split(';').next()).ok_or("the tests gave no result")?.into())
}

pub(super) fn check(page: &mut PerformancePage<'_>, deadline: Instant) -> Result<()> {
    let drivers = Contender::built_in("neardag", "cuda")?.until(deadline).under_each_c_library();
    let names = drivers.each_ref().map(|driver| driver.output("1 name"));
    let Some(way) = names.iter().position(Result::is_ok) else {
        let cause = names[0].as_ref().err().map(ToString::to_string).unwrap_or_default();
        page.skip_section(cause.rsplit("error: ").next().unwrap_or_default());
        return Ok(());
    };
    page.paragraph(&format!(
        "CUDA's first device is {}.",
        names[way].as_deref().unwrap_or_default().trim()
    ));
    let workers = page.topology.default_workers();
    let time = |job: String| drivers[way].run(workers, &job).and_then(median_run);
    let order = order(page);
    let gflops = |seconds: f64| (order as f64).powi(3) / 3e9 / seconds;

    let mut outcomes: Vec<(String, Result<String>)> = Vec::new();
    let chain = time(format!("chain {}", if page.options.quick { 1000 } else { 100_000 }));
    outcomes.push((
        "a chain of empty tasks".into(),
        chain.map(|run| format!("{:.1} µs each", run.seconds * 1e6)),
    ));
    let peer = time(format!("cusolver {order}"));
    let [ours_resident, ours_whole, ours_quarter] =
        ["resident", "host", "quarter"].map(|start| time(format!("{start} {order}")));
    let seconds_of =
        |run: &Result<Timing>, figure: fn(&Timing) -> f64| run.as_ref().ok().map(figure);
    let rows = [
        ("on the device", seconds_of(&peer, |run| run.kernel_ns), "cuSOLVER's", ours_resident),
        (
            "with a quarter of the memory",
            seconds_of(&ours_whole, |run| run.seconds),
            "ours from host to host",
            ours_quarter,
        ),
        ("from host to host", seconds_of(&peer, |run| run.seconds), "cuSOLVER's", ours_whole),
    ];
    let peer = peer.map(|run| {
        format!(
            "{:.0} GFLOP/s on the device; {:.0} from host to host",
            gflops(run.kernel_ns),
            gflops(run.seconds)
        )
    });
    outcomes.push((format!("cuSOLVER's Cholesky, order {order}"), peer));
    for (what, other_seconds, other, ours) in rows {
        let text = |run: Timing| {
            let share = other_seconds
                .map(|seconds| format!(", {:.0}% of {other}", 100.0 * seconds / run.seconds));
            format!("right; {:.0} GFLOP/s{}", gflops(run.seconds), share.unwrap_or_default())
        };
        outcomes.push((format!("Cholesky, {what}"), ours.map(text)));
    }

    let tests = Contender::peer(page.options, "the device tests", "device-tests")
        .with("NEARDAG_TEST_DEVICE", "cuda");
    let tests = &tests.until(deadline).under_each_c_library()[way];
    outcomes.push(("the device tests".into(), run_tests(tests)));
    let folders = std::env::var_os("PATH").unwrap_or_default();
    if std::env::split_paths(&folders).any(|folder| folder.join(SANITIZER).exists()) {
        // The tests provoke errors of the driver's on purpose, and look at them themselves.
        let options = "--error-exitcode 1 --target-processes all --report-api-errors no";
        outcomes.push((
            format!("the same, under {SANITIZER}"),
            run_tests(&tests.clone().under(SANITIZER, options)),
        ));
    } else {
        page.skip(SANITIZER, "it is not on the PATH");
    }
    page.table_of_outcomes(outcomes);
    Ok(())
}
