//! What the simulator says of the policies, how fast it says it, and how well it predicts real runs.

use std::path::{Path, PathBuf};
use std::time::Instant;

use neardag::topology::Topology;
use neardag::{Placement, Runtime, ZoneId};
use neardag_lab::{Parameters, Simulator, Workload};
use neardag_linalg::{self as linalg, Backend, Kernels};

use crate::contender::alternate;
use crate::table::{Row, Series, Table};
use crate::{Options, Result};

const ROME: &str = "topologies/amd-rome-2s-nps4.xml";
/// Graphs that are bound by computing and by memory, with long tasks and short, wide and narrow.
const GRAPHS: &str = "cholesky:32768/512 cholesky:16384/512 cholesky:8192/256 cholesky:4096/128 \
    cholesky:2048/64 stencil_1d:1024x30/4MiB stencil_1d:256x50/256KiB stencil_1d:128x50/256KiB/1ms \
    stencil_1d:512x40/64KiB/200us stencil_1d:256x100/20us fft:512x27/1MiB fft:256x40/64KiB/300us \
    tree:512x30/1MiB dom:128x256/1MiB dom:64x200/64KiB/500us spread:512x30/1MiB \
    nearest:512x30/1MiB/r5 all_to_all:128x10/64KiB no_comm:300x30/2MiB no_comm:130x200/1ms trivial:500x20/1MiB/100us";

fn add(table: &mut Table, measure: &str, contender: &str, figure: String) {
    table.add(Row { measure, contender, figure, ..Row::default() });
}

fn built_in(graph: &str) -> Result<Workload> {
    Ok(Workload::built_in(graph, &Parameters::default())?)
}

/// A graph file that is bound by memory, in which every task has a priority.
fn layered(at_random: bool) -> Result<Workload> {
    const WIDTH: usize = 300;
    let mut chance = fastrand::Rng::with_seed(1);
    let mut text = String::from("digraph {");
    for task in 0..20 * WIDTH {
        text += &format!("{task} [size={}]\n", chance.u32(1_000_000..10_000_000));
        let Some(above) = task.checked_sub(WIDTH) else { continue };
        for (beside, bytes) in [(0, 8 << 20), (1, 1 << 20), (WIDTH - 1, 1 << 20)] {
            let point = if at_random { chance.usize(..WIDTH) } else { (above + beside) % WIDTH };
            text += &format!("{} -> {task} [size={bytes}]\n", above - above % WIDTH + point);
        }
    }
    Ok(Workload::parse(&(text + "}"))?)
}

/// Records a real factorisation, and simulates its trace.
pub(crate) fn prediction(options: &Options, table: &mut Table) -> Result<()> {
    let sizes = [(4096, 256), (1024, 16), (1024, 8)];
    let rounds = alternate(options, &sizes, |&(order, tile)| {
        let rt = Runtime::builder().workers(options.workers).trace_in_memory().build()?;
        let mut a = linalg::Sample::PositiveDefinite(1).matrix::<f64>(&rt, order, order, tile)?;
        let kernels = Kernels::new(Backend::Auto, tile)?;
        rt.restart_trace();
        let start = Instant::now();
        rt.scope(|s| linalg::cholesky(kernels, &a.lend(s)))??;
        let seconds = start.elapsed().as_secs_f64();
        let workload = Workload::from_trace(&rt.finish_trace()?.ok_or("no trace")?)?;
        let outcome = Simulator::with_cores(options.workers).run(&workload)?;
        Ok((outcome.makespan / seconds, 100.0 * outcome.submission_share))
    })?;
    for ((order, tile), rounds) in sizes.into_iter().zip(rounds) {
        let (ratios, shares): (Vec<_>, Vec<_>) = rounds.into_iter().unzip();
        let case = format!(
            "order {order}, tile {tile}: {:.0}% submission",
            Series::from_iter(shares).median()
        );
        add(
            table,
            "simulated over real time, Cholesky",
            &case,
            Series::from_iter(ratios).show("×"),
        );
    }
    Ok(())
}

/// The files in a folder of the public data that have this ending, in order.
fn files(folder: &Path, ending: &str) -> Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(folder).map_err(|e| format!("{}: {e}", folder.display()))?;
    let mut files = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| file.to_string_lossy().ends_with(ending));
    files.sort();
    Ok(files)
}

pub(crate) fn policies(options: &Options, table: &mut Table) -> Result<()> {
    let data = &options.data;
    if !data.join(ROME).exists() {
        eprintln!("skipped: there is no {}; see --data", data.join(ROME).display());
        return Ok(());
    }
    rome(options, &Simulator::on(Topology::from_xml_file(data.join(ROME))?), table)?;
    let mut graphs =
        vec![("a stencil file".into(), layered(false)?), ("a random file".into(), layered(true)?)];
    for graph in GRAPHS.split_whitespace() {
        graphs.push((graph.to_owned(), built_in(graph)?));
    }
    for (folder, ending) in [("stg", ".stg"), ("wfformat", ".json"), ("dot", "dag.dot")] {
        for file in files(&data.join("graphs").join(folder), ending)? {
            graphs.push((
                file.file_stem().unwrap_or_default().display().to_string(),
                Workload::read(file)?,
            ));
        }
    }
    let mut ratios = Vec::new();
    let mut behind = Vec::new();
    for file in files(&data.join("topologies"), ".xml")? {
        let machine = Simulator::on(Topology::from_xml_file(&file)?);
        for (graph, workload) in &graphs {
            let time = |&name| Ok((machine.clone().scheduler(name).run(workload)?.makespan, name));
            let times = neardag::policy::NAMES.iter().map(time).collect::<Result<Vec<_>>>()?;
            let best =
                times[1..].iter().min_by(|a, b| a.0.total_cmp(&b.0)).ok_or("no other policy")?;
            let ratio = times[0].0 / best.0;
            let case = format!("{}, {graph}", file.file_stem().unwrap_or_default().display());
            if ratio > 1.03 {
                behind.push((case, format!("{ratio:.3}× {}", best.1)));
            }
            ratios.push(ratio);
        }
    }
    let measure = "near over the best other, simulated";
    add(
        table,
        measure,
        &format!("all {} cases", ratios.len()),
        Series::from_iter(ratios).show("×"),
    );
    for (case, figure) in behind {
        add(table, measure, &case, figure);
    }
    Ok(())
}

/// What launches and expanding tasks gain over one submitter of every task.
fn many_submitters(rome: &Simulator, table: &mut Table) -> Result<()> {
    for graph in ["stencil_1d:128x1000/2us", "stencil_1d:1024x1000/2us", "stencil_1d:8192x100/2us"]
    {
        let workload = built_in(graph)?;
        let efficiency = |launch| -> Result<f64> {
            Ok(100.0 * rome.clone().launch(launch).run(&workload)?.efficiency())
        };
        let figure =
            format!("{:.0}% launched, {:.0}% as tasks", efficiency(true)?, efficiency(false)?);
        add(table, "Rome, efficiency, simulated", graph, figure);
    }
    let mut free = Parameters::default();
    free.submit_ns = Some(0.0);
    let free = rome.clone().parameters(free);
    let measure = "Rome, over the time with free submission, simulated";
    for size in ["511/16", "511/24", "767/24", "1023/32", "2047/64"] {
        let graph = format!("multifrontal:{size}");
        let flat = built_in(&format!("{graph}/flat"))?;
        let ideal = free.run(&flat)?.makespan;
        let expanded = rome.run(&built_in(&graph)?)?.makespan / ideal;
        let figure =
            format!("{expanded:.2}× expanded, {:.2}× flat", rome.run(&flat)?.makespan / ideal);
        add(table, measure, &graph, figure);
    }
    for graph in ["cholesky:8192/128", "cholesky:16384/256", "cholesky:32768/512"] {
        let workload = built_in(graph)?;
        let ratio = rome.run(&workload)?.makespan / free.run(&workload)?.makespan;
        add(table, measure, graph, format!("{ratio:.2}×"));
    }
    Ok(())
}

fn rome(options: &Options, rome: &Simulator, table: &mut Table) -> Result<()> {
    let stencil = built_in("stencil_1d:1024x100/4MiB")?;
    let measure = "Rome, stencil, simulated";
    for link_gb_s in [50.0, 25.0, 100.0] {
        let mut parameters = Parameters::default();
        parameters.link_gb_s = link_gb_s;
        let machine = rome.clone().parameters(parameters);
        let near = machine.run(&stencil)?;
        let lfq = |placement| machine.clone().scheduler("lfq").placement(placement).run(&stencil);
        let [one, spread] = [lfq(Placement::Zone(ZoneId(0)))?, lfq(Placement::Interleave)?]
            .map(|lfq| lfq.makespan / near.makespan);
        let figure = format!("{:.1}% local; {one:.2}× and {spread:.2}×", 100.0 * near.local_share);
        add(
            table,
            measure,
            &format!("over lfq with zone:0 and interleave; link {link_gb_s} GB/s"),
            figure,
        );
    }
    let cholesky = rome.run(&built_in("cholesky:32768/512")?)?;
    let figure = format!("{:.3}× the bound", cholesky.makespan / cholesky.lower_bound);
    add(table, "Rome, Cholesky, simulated", "cholesky:32768/512", figure);
    many_submitters(rome, table)?;
    let million =
        ["stencil_1d:1024x1000/4MiB", "stencil_1d:1024x1000/1us", "cholesky:92672/512/faer"];
    let seconds = alternate(options, &million, |graph| {
        let start = Instant::now();
        rome.run(&built_in(graph)?)?;
        Ok(start.elapsed().as_secs_f64())
    })?;
    for (graph, seconds) in million.into_iter().zip(seconds) {
        add(
            table,
            "time to simulate a million tasks",
            graph,
            Series::from_iter(seconds).show(" s"),
        );
    }
    Ok(())
}
