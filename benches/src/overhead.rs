//! What a task costs: in instructions, beside rayon's `join`, in memory, and as graphs grow.

use std::path::Path;
use std::process::Command;

use crate::contender::{Contender, alternate};
use crate::dense::median_run;
use crate::table::{Row, Series, Table};
use crate::{Options, Result};

/// Each kind of task that `examples/task_costs.rs` submits: its row's name, its argument, and how
/// many steps are counted.
const TASK_KINDS: [(&str, &str, u32); 20] = [
    ("plain", "plain", 20_000),
    ("plain, through the traits", "traits", 20_000),
    ("plain, in an owned scope", "owned", 20_000),
    ("on parts of a split", "parts", 20_000),
    ("with a datum read twice", "read-twice", 20_000),
    ("in a section", "section", 20_000),
    ("with a priority", "priority", 20_000),
    ("commuting", "commuting", 20_000),
    ("commuting, all on one datum", "commuting-together", 20_000),
    ("reducing", "reducing", 20_000),
    ("reducing, by an operator", "summing", 20_000),
    ("in a shared scope of one rank", "shared", 20_000),
    ("shared, with handles kept", "shared-handles", 20_000),
    ("shared, with handles kept, through the traits", "shared-traits", 20_000),
    ("on scratch, made and discarded every two tasks", "scratch", 20_000),
    ("a scope of one task", "scope", 2_000),
    ("deferred, and polled once", "polled", 20_000),
    ("replayed", "replayed", 20_000),
    ("inside an expanding task of 800", "expanded", 20_000),
    ("a point of a launch of 16", "launched", 20_000),
];
/// The kinds that `peers/task_costs.c` lacks, since they are only other ways to write a task in Rust.
const ONLY_IN_RUST: [&str; 3] = ["traits", "summing", "shared-traits"];
/// The tasks in one step of `examples/task_costs.rs`.
const TASK_COSTS_WIDTH: u32 = 16;
const LARGE_MACHINE: &str = "pack:2 group:4 [numa] l3:8 core:8 pu:1";

fn callgrind() -> Command {
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["--tool=callgrind", "--callgrind-out-file=/dev/null"]);
    valgrind
}

/// The instructions of the whole process that `callgrind` has been told to run.
fn count(callgrind: &mut Command) -> Result<f64> {
    let output = callgrind.output().map_err(|e| format!("valgrind: {e}"))?;
    let log = String::from_utf8(output.stderr)?;
    let count =
        log.lines().find_map(|line| line.split_once("refs:")).filter(|_| output.status.success());
    Ok(count.ok_or(format!("valgrind failed: {log}"))?.1.trim().replace(',', "").parse()?)
}

/// The instructions per task, as the difference between a long run and a short one.
fn per_task(width: u32, steps: u32, count_steps: impl Fn(u32) -> Result<f64>) -> Result<f64> {
    let extra = count_steps(steps + steps / 10)? - count_steps(steps / 10)?;
    Ok((extra / f64::from(width * steps)).round())
}

/// Adds the row of one kind of task, in Rust and in C.
fn in_both_languages(
    options: &Options,
    table: &mut Table,
    (contender, kind, steps): (&str, &str, u32),
    width: u32,
) -> Result<()> {
    let of = |program| {
        per_task(width, steps, |steps| {
            count(callgrind().arg(options.peers.join(program)).args([kind, &steps.to_string()]))
        })
    };
    let rust = of("task-costs")?;
    let figure = if ONLY_IN_RUST.contains(&kind) {
        rust.to_string()
    } else {
        let c = of("task-costs-c")?;
        format!("{rust}; from C {c}, {:.2}×", c / rust)
    };
    let measure = "instructions per empty task, in a user's build";
    table.add(Row { measure, contender, figure, ..Row::default() });
    Ok(())
}

/// Counts a driver's stencil: on one worker or, for the job `placed`, on two, leaving out their idle
/// searches.
fn count_driver(options: &Options, driver: &str, job: &str, width: u32, steps: u32) -> Result<f64> {
    let mut valgrind = callgrind();
    if job == "placed" {
        // valgrind runs one thread at a time, so a worker that waits for the other spins in vain.
        valgrind.args(["--toggle-collect=*Worker>::search", "--collect-atstart=yes"]);
    }
    match driver {
        "c" => valgrind.arg(options.peers.join("neardag-c")),
        _ => valgrind.arg(std::env::current_exe()?).args(["driver", driver, "1", job]),
    };
    count(valgrind.args(["stencil_1d", &width.to_string(), &steps.to_string(), "3"]))
}

/// Counts what the submitter alone does for a launch.
fn launches(program: &Path, table: &mut Table) -> Result<()> {
    let run = |mut valgrind: Command, width: u32, steps: u32| {
        count(valgrind.arg(program).args([format!("launches-of-{width}"), steps.to_string()]))
    };
    for (contender, width) in [("of 10³ points", 1000), ("of 10⁶ points", 1_000_000)] {
        let in_submitter = |steps| {
            let mut valgrind = callgrind();
            valgrind.arg("--toggle-collect=task_costs::launch_step");
            run(valgrind, width, steps)
        };
        // The first launch attaches its grids' members.
        let first = in_submitter(2)?;
        let figure = format!("{:.0}; the first, {first:.0}", (in_submitter(12)? - first) / 10.0);
        table.add(Row {
            measure: "the submitter's instructions for a launch",
            contender,
            figure,
            ..Row::default()
        });
    }
    Ok(())
}

/// What a scope of one task and an idle worker's search cost on a small imposed machine, and on a large one.
fn large_machine(program: &Path, table: &mut Table) -> Result<()> {
    for (contender, topology) in
        [("2 imposed cores", "core:2 pu:1"), ("512 imposed cores", LARGE_MACHINE)]
    {
        let figure = per_task(TASK_COSTS_WIDTH, 2000, |steps| {
            // The limit narrows the stacks' guards, for which valgrind has no room.
            let mut valgrind = Command::new("prlimit");
            valgrind.args(["--as=100000000000", "valgrind"]).args(callgrind().get_args());
            valgrind.arg("--max-threads=600").arg(program);
            count(valgrind.args(["scope", &steps.to_string(), topology]))
        })?
        .to_string();
        let measure = "instructions for a scope of one task, all threads";
        table.add(Row { measure, contender, figure, ..Row::default() });
        let search = Command::new(program).args(["search", "500", topology]).output()?;
        let micros: f64 = String::from_utf8(search.stdout)?.trim().parse()?;
        let figure = format!("{micros:.0} µs");
        table.add(Row { measure: "search before sleep", contender, figure, ..Row::default() });
    }
    Ok(())
}

pub(crate) fn instructions(options: &Options, table: &mut Table) -> Result<()> {
    let program = options.peers.join("task-costs");
    for kind in TASK_KINDS {
        in_both_languages(options, table, kind, TASK_COSTS_WIDTH)?;
    }
    for (contender, width) in
        [("a point of a launch of 128", 128), ("a point of a launch of 1,024", 1024)]
    {
        in_both_languages(
            options,
            table,
            (contender, &format!("launches-of-{width}"), 1000),
            width,
        )?;
    }
    launches(&program, table)?;
    large_machine(&program, table)?;
    for (contender, driver, job, width, steps) in [
        ("neardag", "neardag", "empty", 16, 20_000),
        ("neardag, from C", "c", "empty", 16, 20_000),
        ("neardag, replayed", "replay", "empty", 16, 20_000),
        ("neardag, with locality at work", "neardag", "placed", 16, 20_000),
        ("neardag, recording a trace", "neardag", "traced", 16, 20_000),
        ("neardag, at 10× the tasks", "neardag", "empty", 16, 200_000),
        ("neardag, at 10× the data", "neardag", "empty", 160, 2_000),
    ] {
        let figure =
            per_task(width, steps, |steps| count_driver(options, driver, job, width, steps))?
                .to_string();
        let measure = "instructions per empty task, in the benchmark's driver";
        table.add(Row { measure, contender, figure, ..Row::default() });
    }
    Ok(())
}

pub(crate) fn join(options: &Options, table: &mut Table) -> Result<()> {
    let both = [Contender::built_in("neardag", "neardag")?, Contender::built_in("rayon", "rayon")?];
    let turns = alternate(options, &both, |c| {
        Ok(median_run(c.run(options.workers, "fib 5")?)?.seconds * 1e3)
    })?;
    let ms: Vec<Series> = turns.into_iter().map(Series::from_iter).collect();
    for (index, contender) in both.iter().enumerate() {
        let figure = ms[index].show(" ms");
        let lead = (index > 0).then(|| ms[index].over(&ms[0]));
        table.add(Row {
            measure: "fib(30) by join",
            contender: contender.family,
            figure,
            lead,
            least_share: None,
        });
    }
    Ok(())
}

pub(crate) fn memory(options: &Options, table: &mut Table) -> Result<()> {
    let ours = [Contender::built_in("neardag", "neardag")?];
    let peak_mb =
        |c: &Contender| Ok(median_run(c.run(options.workers, "chain 5000000")?)?.kernel_ns / 1e6);
    let figure = Series::from_iter(alternate(options, &ours, peak_mb)?.concat()).show(" MB");
    table.add(Row {
        measure: "peak memory, 5 million chained tasks",
        contender: "neardag",
        figure,
        ..Row::default()
    });
    Ok(())
}

pub(crate) fn scaling(options: &Options, table: &mut Table) -> Result<()> {
    // Each is a pattern, a width, steps and a radix; and the accesses of a task.
    let comparisons = [
        (
            "time per task at 10× the tasks",
            ("stencil_1d 16 60000 3", 1.0),
            ("stencil_1d 16 600000 3", 1.0),
        ),
        (
            "time per task at 10× the data",
            ("stencil_1d 16 60000 3", 1.0),
            ("stencil_1d 160 6000 3", 1.0),
        ),
        (
            "time per task at 10× the accesses",
            ("nearest 160 2000 3", 1.0),
            ("nearest 160 2000 39", 1.0),
        ),
        (
            "time per access at 10× the accesses",
            ("nearest 160 2000 3", 4.0),
            ("nearest 160 2000 39", 37.6),
        ),
    ];
    let ours = Contender::built_in("neardag", "neardag")?;
    for (measure, base, grown) in comparisons {
        let turns = alternate(options, &[base, grown], |(graph, accesses)| {
            let run = median_run(ours.run(options.workers, &format!("empty {graph}"))?)?;
            Ok(run.seconds / run.tasks_per_worker.iter().sum::<u64>() as f64 / accesses)
        })?;
        let [base, grown] = [0, 1].map(|index| Series::from_iter(turns[index].iter().copied()));
        table.add(Row {
            measure,
            contender: "neardag",
            figure: grown.over(&base).show("×"),
            ..Row::default()
        });
    }
    Ok(())
}
