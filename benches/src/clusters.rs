//! How well the simulator predicts real runs of two ranks, and what it says of a thousand.

use std::path::Path;

use neardag::topology::Topology;
use neardag_lab::metg::{self, Sample};
use neardag_lab::{Parameters, Simulator, Workload, scaling};
use neardag_tests::hosts::{Cable, Hosts};

use crate::contender::alternate;
use crate::network::{hosts, ours};
use crate::rank_programs::{TRACED_CHOLESKY, TRACED_STENCIL};
use crate::table::{Row, Series, Table};
use crate::{Options, Result};

const SHAPED_MEGABITS: u32 = 1000;
const RANKS: [usize; 7] = [1, 2, 4, 16, 64, 256, 1024];
/// Each rank of the weak scaling has one zone.
const RANK_TOPOLOGY: &str = "l3:1 core:4 pu:1";

/// The parameters of a link, from a hop and a stream over it. `unshaped` is the same link with no limit on its rate.
fn measure_link(link: Option<&Hosts>, unshaped: Option<&Hosts>) -> Result<Parameters> {
    const BYTES: f64 = (1 << 20) as f64;
    let rate = |hosts| -> Result<f64> {
        Ok(BYTES / ours(hosts, &format!("stream {BYTES} 100"), &[])?[0] / 1e9)
    };
    // A hop is a send, the latency and a receive.
    let third_ns = ours(link, "hop 1 10000", &[])?[0] * 1e9 / 3.0;
    let mut parameters = Parameters::default();
    parameters.network_latency_ns = third_ns;
    parameters.message_ns = Some(third_ns);
    parameters.receive_gb_s = Some(rate(unshaped)?);
    // Over shared memory, the receiver's copy is all that there is.
    parameters.network_gb_s = if link.is_some() { rate(link)? } else { 1e6 };
    parameters.network_in_order = link.is_some();
    // The runtime's defaults for these two transports.
    parameters.rendezvous_bytes = if link.is_some() { 128 << 10 } else { 32 << 10 };
    Ok(parameters)
}

/// Runs a program of `rank_driver.rs` under a trace.
fn record(hosts: Option<&Hosts>, program: &str, folder: &Path) -> Result<Workload> {
    let file = folder.join("run.json");
    ours(hosts, &format!("traced {program}"), &[("NEARDAG_TRACE", &file.to_string_lossy())])?;
    Ok(Workload::read(file)?)
}

/// The built-in graph of a program, on cores so fast that it has the same work as a `recorded` run.
fn built_in(program: &str, recorded: &Workload) -> Result<Workload> {
    let mut parameters = Parameters::default();
    let graph = if program == "stencil" {
        let (width, steps, bytes) = TRACED_STENCIL;
        format!(
            "stencil_1d:{width}x{steps}/{bytes}/{}s",
            recorded.work() / f64::from(width * steps)
        )
    } else {
        let (order, tile) = TRACED_CHOLESKY;
        let graph = format!("cholesky:{order}/{tile}");
        let at_default_rate =
            Simulator::with_cores(1).ranks(2).run(&Workload::built_in(&graph, &parameters)?)?;
        let speed = at_default_rate.work / recorded.work();
        parameters.core_gflops *= speed;
        parameters.core_gb_s *= speed;
        graph
    };
    Ok(Workload::built_in(&graph, &parameters)?)
}

pub(crate) fn prediction(options: &Options, table: &mut Table) -> Result<()> {
    let shaped = hosts(&Cable::shaped(&[SHAPED_MEGABITS]))?;
    let unshaped = hosts(Cable::ONE)?;
    let folder = tempfile::tempdir()?;
    let links = [
        ("shared memory".into(), None, None),
        (format!("TCP at {SHAPED_MEGABITS} Mbit/s"), Some(&shaped), Some(&unshaped)),
    ];
    for (name, link, unshaped) in links {
        let simulator = Simulator::with_cores(1).ranks(2).parameters(measure_link(link, unshaped)?);
        let programs = ["stencil", "cholesky"];
        let rounds = alternate(options, &programs, |program| {
            let recorded = record(link, program, folder.path())?;
            let real = recorded.recorded_run().ok_or("no trace")?.seconds;
            let built_in = built_in(program, &recorded)?;
            let busy = recorded.work() / real / 2.0;
            Ok([
                simulator.run(&recorded)?.makespan / real,
                simulator.run(&built_in)?.makespan / real,
                100.0 * busy,
            ])
        })?;
        for (program, rounds) in programs.into_iter().zip(rounds) {
            let column = |index: usize| rounds.iter().map(|round| round[index]).collect::<Series>();
            let measure = &format!("{program}, {name}, {:.0}% in tasks", column(2).median());
            for (contender, index) in
                [("simulated over real time, from its trace", 0), ("from the built-in graph", 1)]
            {
                table.add(Row {
                    measure,
                    contender,
                    figure: column(index).show("×"),
                    ..Row::default()
                });
            }
        }
    }
    Ok(())
}

/// The METG at 50% of a stencil with four points to a worker, in nanoseconds.
fn stencil_metg(simulator: &Simulator) -> Result<f64> {
    let mut sweep = Vec::new();
    for kernel_ns in metg::kernel_lengths().filter(|&ns| ns >= 400.0) {
        let graph = Workload::built_in(
            &format!("stencil_1d:16x100/{kernel_ns}ns"),
            &Parameters::default(),
        )?;
        let outcome = simulator.run(&graph)?;
        sweep.push(Sample::new(
            kernel_ns,
            outcome.makespan,
            outcome.tasks as u64,
            outcome.all_workers(),
        ));
        if let Some(metg) = metg::at(&sweep, 0.5) {
            return Ok(metg);
        }
    }
    Err("the stencil never reaches 50%".into())
}

pub(crate) fn weak_scaling(table: &mut Table) -> Result<()> {
    let machine = Simulator::on(Topology::synthetic(RANK_TOPOLOGY)?).weak_scaling(true);
    let machines = RANKS.map(|ranks| machine.clone().ranks(ranks));
    let mut add = |measure: &str, ranks: usize, figure| {
        table.add(Row { measure, contender: &format!("{ranks} ranks"), figure, ..Row::default() });
    };
    for (ranks, machine) in RANKS.into_iter().zip(&machines) {
        add(
            "stencil's METG at 50%, simulated",
            ranks,
            format!("{:.2} µs", stencil_metg(machine)? / 1e3),
        );
    }
    for graph in ["stencil_1d:16x100/100us", "cholesky:4096/512"] {
        let workload = Workload::built_in(graph, &Parameters::default())?;
        let outcomes = machines
            .iter()
            .map(|machine| Ok(machine.run(&workload)?))
            .collect::<Result<Vec<_>>>()?;
        for (outcome, scaling) in outcomes.iter().zip(scaling::of(&outcomes)) {
            let figure = format!(
                "{:.0}% in tasks, {:.0}% of one rank's",
                100.0 * outcome.efficiency(),
                100.0 * scaling.efficiency
            );
            add(&format!("{graph} a rank, simulated"), outcome.ranks, figure);
        }
    }
    Ok(())
}
