//! The `neardag` program: it parses arguments and prints, and the libraries do the rest.
#![deny(unsafe_code)]

mod agreement;
mod bench;
mod failure;
mod manual;
mod matrix_format;
mod net;
mod options;
mod output;
mod output_file;
mod process;
mod progress;
mod ranks;
mod report;
mod simulate;
mod solve;
mod stats;
mod topo;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Runs graphs of tasks near their data.
#[derive(Parser)]
#[command(
    name = "neardag",
    version,
    after_help = "Exit status: 0 done, 1 the job failed, 2 bad usage or input."
)]
struct Arguments {
    /// Print one JSON object instead of text for people
    #[arg(long, global = true)]
    json: bool,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show the machine as neardag sees it
    Topo(topo::Topo),
    /// Solve a dense system of linear equations
    Solve(solve::Solve),
    /// Measure the runtime on a pattern of small tasks
    Bench(bench::Bench),
    /// Predict how policies and placements would run a graph on any machine
    Simulate(simulate::Simulate),
    /// Explain a trace, in one HTML page
    Report(report::Report),
    /// Measure the network between ranks, and say what slows it down
    Net(net::Net),
    /// Print a script that lets a shell complete these commands
    Completions(manual::Completions),
    /// Write the manual pages
    Manual(manual::Manual),
}

fn main() -> ExitCode {
    process::prepare();
    let Arguments { json, command } = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) if error.use_stderr() && std::env::args_os().any(|word| word == "--json") => {
            ranks::defer_to_rank_zero();
            let message = error.to_string();
            let failure = failure::Failure::input(message.trim().trim_start_matches("error: "));
            return output::report_failure(&failure, true);
        }
        Err(error) => error.exit(),
    };
    if matches!(command, Command::Solve(_) | Command::Bench(_) | Command::Net(_)) {
        ranks::defer_to_rank_zero();
    }
    let outcome = match command {
        Command::Topo(topo) => topo.run(json),
        Command::Solve(solve) => solve.run(json),
        Command::Bench(bench) => bench.run(json),
        Command::Simulate(simulate) => simulate.run(json),
        Command::Report(report) => report.run(json),
        Command::Net(net) => net.run(json),
        Command::Completions(completions) => completions.run(Arguments::command(), json),
        Command::Manual(manual) => manual.run(Arguments::command(), json),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => output::report_failure(&failure, json),
    }
}
