//! The cases of growth that write and read files, and those of the lab. Each case's time includes making its input.

use std::fs::File;
use std::io::{BufWriter, Write};

use neardag::{Builder, Submit};
use neardag_checkpoint::{Checkpoints, State};
use neardag_lab::{Parameters, Report, Simulator, Workload};
use neardag_linalg::files::{InputFormat, MatrixFile};

use super::case::{Case, expect};
use crate::Result;

pub(super) const CASES: [Case; 8] = [
    Case { name: "data in a checkpoint", usual_size: 10_000, run: |on, data| restart(on, data, 8) },
    Case { name: "MiB in a checkpoint", usual_size: 64, run: |on, mib| restart(on, mib, 1 << 17) },
    Case { name: "MiB under a budget of 32", usual_size: 128, run: spilled },
    Case { name: "triplets", usual_size: 500_000, run: triplets },
    Case { name: "entries in Octave's text", usual_size: 500_000, run: octave },
    Case { name: "entries in Harwell-Boeing", usual_size: 500_000, run: harwell_boeing },
    Case { name: "tasks in a report on 8 ranks", usual_size: 32_000, run: report },
    Case { name: "simulated ranks", usual_size: 64, run: simulated_ranks },
];

/// Saves so many slices of `length` words, and restores them in another scope.
fn restart(builder: Builder, data: usize, length: usize) -> Result<()> {
    let rt = builder.build()?;
    let folder = tempfile::tempdir()?;
    let checkpoints = Checkpoints::new(&folder);
    let mut values = vec![1_u64; data * length];
    rt.scope(|s| {
        let parts = s.split(s.lend(&mut values[..]), length);
        checkpoints.save(s.any(), 1, &State::new().with("x", parts));
    })?;
    values.fill(0);
    rt.scope(|s| {
        let parts = s.split(s.lend(&mut values[..]), length);
        checkpoints.restore(s.any(), 1, &State::new().with("x", parts))
    })??;
    expect(values.iter().all(|&value| value == 1))
}

fn spilled(builder: Builder, mib: usize) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let rt = builder.spill_folder(folder.path()).memory_budget(32 << 20).build()?;
    let mut values = rt.buffer::<u64>(mib << 17)?;
    Ok(rt.scope(|s| {
        let parts = s.split(s.lend(&mut values[..]), 1 << 17);
        parts.iter().for_each(|part| s.submit(part.write(), |part| part.fill(1)));
        for part in parts {
            s.submit(part.read(), |part| assert!(part.iter().all(|&value| value == 1)));
        }
    })?)
}

/// Has `write` make a file of the identity matrix of some `order`, and reads that.
fn read_identity(
    format: InputFormat,
    order: usize,
    write: impl Fn(&mut dyn Write) -> std::io::Result<()>,
) -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    let mut out = BufWriter::new(&file);
    write(&mut out)?;
    out.flush()?;
    let mut ones = 0;
    MatrixFile::open_as(file.path(), format)?
        .for_each(&mut |row, col, value| ones += usize::from(row == col && value.re == 1.0))?;
    expect(ones == order)
}

fn write_triplets(out: &mut dyn Write, order: usize) -> std::io::Result<()> {
    (1..=order).try_for_each(|index| writeln!(out, "{index} {index} 1.0"))
}

fn triplets(_: Builder, order: usize) -> Result<()> {
    read_identity(InputFormat::Triplets, order, |out| write_triplets(out, order))
}

fn octave(_: Builder, order: usize) -> Result<()> {
    read_identity(InputFormat::Octave, order, |out| {
        writeln!(out, "# name: A\n# type: sparse matrix\n# nnz: {order}")?;
        writeln!(out, "# rows: {order}\n# columns: {order}")?;
        write_triplets(out, order)
    })
}

fn harwell_boeing(_: Builder, order: usize) -> Result<()> {
    read_identity(InputFormat::HarwellBoeing, order, |out| {
        writeln!(out, "Identity\n{} {} {order} {order}", 3 * order + 1, order + 1)?;
        writeln!(out, "RUA {order} {order} {order} 0\n(1I9) (1I9) (1F4.1)")?;
        (1..=order + 1).chain(1..=order).try_for_each(|index| writeln!(out, "{index:9}"))?;
        (0..order).try_for_each(|_| writeln!(out, " 1.0"))
    })
}

/// Simulates a job, and then stores its trace, reads that, writes its page, and simulates it again.
fn report(_: Builder, tasks: usize) -> Result<()> {
    let stencil = format!("stencil_1d:64x{}/4KiB/10us", tasks / 64);
    let simulator = Simulator::with_cores(4).ranks(8);
    let workload = Workload::built_in(&stencil, &Parameters::default())?;
    let file = tempfile::NamedTempFile::new()?;
    let trace = simulator.clone().tracing(true).run(&workload)?.trace.ok_or("no trace")?;
    let mut out = BufWriter::new(File::create(&file)?);
    trace.write_json(&mut out)?;
    out.flush()?;
    drop(trace);
    let trace = neardag_lab::read_trace(&file)?;
    Report::new(&trace)?.write_html("", &mut std::io::sink())?;
    expect(simulator.run(&Workload::from_trace(&trace)?)?.tasks == tasks)
}

fn simulated_ranks(_: Builder, ranks: usize) -> Result<()> {
    let stencil = format!("stencil_1d:{}x100/4KiB/10us", 16 * ranks);
    let workload = Workload::built_in(&stencil, &Parameters::default())?;
    expect(Simulator::with_cores(4).ranks(ranks).run(&workload)?.tasks == 1600 * ranks)
}
