//! Two ranks with one worker each, beside `ucx_perftest` and StarPU-MPI. Each rank has one core.

use std::path::Path;
use std::process::{Command, Stdio};

use neardag_tests::hosts::{Cable, Hosts, rank_command};

use crate::contender::alternate;
use crate::table::{Row, Series, Table};
use crate::turns::{Measure, microseconds, mpirun, rows, take_turns};
use crate::{Options, Result};

/// Where `make test-new-ucx` puts UCX 1.22.
const NEW_UCX: &str = "target/ucx-1.22/lib/libucp.so.0";
const FRESH_STARTS: u32 = 10;

pub(crate) fn hosts(cables: &[Cable]) -> Result<Hosts> {
    Hosts::new(cables).ok_or("this needs root, to make network namespaces".into())
}

/// Runs a job's two processes, and gives the standard output of the first.
fn both(mut commands: [Command; 2]) -> Result<String> {
    let [first, second] = commands.each_mut().map(|command| command.stdout(Stdio::piped()).spawn());
    let outputs = [first?.wait_with_output()?, second?.wait_with_output()?];
    if outputs.iter().any(|output| !output.status.success()) {
        return Err(format!("{:?} failed", commands[0]).into());
    }
    Ok(String::from_utf8_lossy(&outputs[0].stdout).into_owned())
}

/// Runs a job of `rank_driver.rs` on two ranks, and returns rank 0's figures.
pub(crate) fn ours(
    hosts: Option<&Hosts>,
    job: &str,
    variables: &[(&str, &str)],
) -> Result<Vec<f64>> {
    let folder = tempfile::tempdir()?;
    let program = std::env::current_exe()?;
    let output = both([0, 1].map(|rank| {
        let mut command = rank_command(hosts, "taskset", (rank, 2), folder.path());
        command.args(["-c", &rank.to_string()]).arg(&program).arg("rank").args(job.split(' '));
        command.envs(variables.iter().copied());
        command
    }))?;
    Ok(output.split_whitespace().map(str::parse).collect::<std::result::Result<_, _>>()?)
}

/// The mean seconds per message of `ucx_perftest`. Without `tcp`, both ends are on the first host,
/// and use shared memory with UCX's defaults.
fn perftest(hosts: &Hosts, tcp: bool, test: &str, bytes: usize, count: u64) -> Result<f64> {
    let options = format!("-t {test} -s {bytes} -n {count} -w {} -f -v", count / 8);
    let [mut client, mut server] = [0, usize::from(tcp)].map(|side| hosts.command(side, "sh"));
    let address = if tcp { "10.77.0.2" } else { "127.0.0.1" };
    client.args(["-c", &format!("sleep 0.3; ucx_perftest {address} -c 0 {options} 2>/dev/null")]);
    server.args(["-c", "ucx_perftest -c 1 >/dev/null 2>&1"]);
    if tcp {
        client.env("UCX_TLS", "tcp");
        server.env("UCX_TLS", "tcp");
    }
    let output = both([client, server])?;
    let overall = output.lines().last().and_then(|line| line.split(',').nth(3));
    Ok(overall.ok_or("ucx_perftest printed no result")?.trim().parse::<f64>()? * 1e-6)
}

fn starpu(options: &Options, bind: &str, variables: &[(&str, &str)]) -> Result<f64> {
    let mut command = mpirun(bind);
    command.arg(options.peers.join("starpu-mpi")).arg("1000");
    command.env("STARPU_SILENT", "1").env("STARPU_HOME", &options.peers);
    let output = command.envs(variables.iter().copied()).output()?;
    let fault = || format!("StarPU-MPI failed: {}", String::from_utf8_lossy(&output.stderr));
    let seconds = String::from_utf8_lossy(&output.stdout).trim().parse().ok();
    Ok(seconds.filter(|_| output.status.success()).ok_or_else(fault)?)
}

fn rate(bytes: usize) -> impl Fn(&Series) -> String {
    move |seconds| seconds.map(|seconds| bytes as f64 / seconds / 1e6).show(" MB/s")
}

pub(crate) fn hops(options: &Options, table: &mut Table) -> Result<()> {
    let hosts = hosts(Cable::ONE)?;
    let bound = [("STARPU_WORKERS_GETBIND", "1")];
    let all: [(_, Measure<'_>); 4] = [
        ("neardag", &|| Ok(ours(None, "hop 1 200000", &[])?[0])),
        ("ucx_perftest", &|| perftest(&hosts, false, "ucp_am_lat", 8, 1_000_000)),
        ("StarPU-MPI, unbound", &|| starpu(options, "none", &[("STARPU_WORKERS_NOBIND", "1")])),
        ("StarPU-MPI, bound", &|| starpu(options, "core", &bound)),
    ];
    rows(table, "hop, shared memory", &take_turns(options, &all)?, microseconds);
    let all: [(_, Measure<'_>); 2] = [
        ("neardag", &|| Ok(ours(Some(&hosts), "hop 1 40000", &[])?[0])),
        ("ucx_perftest", &|| perftest(&hosts, true, "ucp_am_lat", 8, 40_000)),
    ];
    rows(table, "hop, TCP", &take_turns(options, &all)?, microseconds);
    Ok(())
}

pub(crate) fn bandwidth(options: &Options, table: &mut Table) -> Result<()> {
    let hosts = hosts(Cable::ONE)?;
    for (transport, tcp, count) in [("shared memory", false, 4000), ("TCP", true, 2000)] {
        let job = format!("stream {} {count}", 1 << 20);
        let all: [(_, Measure<'_>); 2] = [
            ("neardag", &|| Ok(ours(tcp.then_some(&hosts), &job, &[])?[0])),
            ("ucx_perftest", &|| perftest(&hosts, tcp, "ucp_am_bw", 1 << 20, count)),
        ];
        rows(
            table,
            &format!("1 MiB data, {transport}"),
            &take_turns(options, &all)?,
            rate(1 << 20),
        );
    }
    Ok(())
}

pub(crate) fn requests(options: &Options, table: &mut Table) -> Result<()> {
    let hosts = hosts(Cable::ONE)?;
    for (transport, hosts) in [("shared memory", None), ("TCP", Some(&hosts))] {
        let rounds = alternate(options, &[()], |()| ours(hosts, "request", &[]))?.remove(0);
        let column =
            |(name, index): (_, usize)| (name, rounds.iter().map(|round| round[index]).collect());
        let trips = ["neardag", "forced copy", "forced zero-copy", "forced rendezvous"]
            .into_iter()
            .zip(0..);
        let measure = format!("request and reply, {transport}");
        rows(table, &measure, &trips.map(column).collect::<Vec<_>>(), microseconds);
        let depths = [("neardag", 4), ("one UCX message each", 5)].map(column);
        rows(table, &format!("per request at depth 64, {transport}"), &depths, microseconds);
    }
    let chains = |variables| Ok(ours(Some(&hosts), "hop 64 600", variables)?[0] / 64.0);
    let all: [(_, Measure<'_>); 2] = [
        ("neardag", &|| chains(&[])),
        ("one UCX message each", &|| chains(&[("NEARDAG_MERGE_BYTES", "0")])),
    ];
    rows(table, "per hop of 64 chains of tasks, TCP", &take_turns(options, &all)?, microseconds);
    Ok(())
}

pub(crate) fn links(options: &Options, table: &mut Table) -> Result<()> {
    let options = Options { rounds: FRESH_STARTS, ..options.clone() };
    let new =
        std::fs::canonicalize(Path::new(NEW_UCX)).map_err(|_| "run `make test-new-ucx` first")?;
    for (version, library) in [("1.13", "libucp.so.0"), ("1.22", &new.to_string_lossy())] {
        for bytes in [32 << 10, 4 << 20] {
            // Each stream takes about a second.
            let over = |megabits: &[u32]| -> Result<f64> {
                let count = (megabits.iter().sum::<u32>() as usize * 125_000).div_ceil(bytes);
                let hosts = hosts(&Cable::shaped(megabits))?;
                let job = format!("stream {bytes} {count}");
                Ok(ours(Some(&hosts), &job, &[("NEARDAG_UCX", library)])?[0])
            };
            let all: [(_, Measure<'_>); 3] = [
                ("", &|| over(&[200])),
                ("200 + 200", &|| over(&[200, 200])),
                ("200 + 100", &|| over(&[200, 100])),
            ];
            let all = take_turns(&options, &all)?;
            let measure =
                format!("{} data, UCX {version}", neardag_support::bytes_text(bytes as f64));
            for (links, seconds) in &all {
                let contender = &format!("{} Mbit/s", if links.is_empty() { "200" } else { links });
                let lead = (!links.is_empty()).then(|| all[0].1.over(seconds));
                table.add(Row {
                    measure: &measure,
                    contender,
                    figure: rate(bytes)(seconds),
                    lead,
                    ..Row::default()
                });
            }
        }
    }
    Ok(())
}
