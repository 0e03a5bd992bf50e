//! Measures neardag beside its peers, and prints one table. `make bench` runs it.
//!
//! Every timing is taken in a process of its own, so that no runtime's idle threads disturb
//! another's. The contenders take turns, round after round, and ratios are formed within a round.

mod applications;
mod child;
mod contender;
mod dense;
mod dense_driver;
mod driver;
mod granularity;
mod network;
mod overhead;
mod page;
mod permits;
mod rank_driver;
mod rayon_driver;
mod simulated;
mod table;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};

use crate::table::Table;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Instructions,
    Metg,
    Join,
    Memory,
    Scaling,
    SmallTiles,
    Factorisations,
    TwoRanks,
    Prediction,
    Policies,
    Hops,
    Bandwidth,
    Requests,
    Links,
    Permits,
    Applications,
}

/// Measures neardag beside its peers.
#[derive(Clone, Parser)]
struct Options {
    /// What to measure [default: everything]
    parts: Vec<Part>,

    /// How many times each contender takes its turn
    #[arg(long, default_value = "7", value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,

    /// Workers for every contender
    #[arg(long, default_value = "2")]
    workers: usize,

    /// The folder of the peers' drivers
    #[arg(long, default_value = "target/peers")]
    peers: PathBuf,

    /// The public topologies and graphs that policies are simulated on
    #[arg(long, default_value = "../shared/data")]
    data: PathBuf,

    /// Where to draw efficiency against task length
    #[arg(long, default_value = "target/efficiency.svg")]
    plot: PathBuf,

    /// Instead, measure from 1 worker to all cores and write a Markdown page, as a bundle does
    #[arg(long, value_name = "FILE", conflicts_with = "parts")]
    page: Option<PathBuf>,

    /// Make the page from tiny problems, only to see that everything runs
    #[arg(long, requires = "page")]
    quick: bool,

    /// The time that the page's sections share
    // A bundle promises eight minutes. The rest is for ending a child that holds much memory.
    #[arg(long, default_value = "430", requires = "page")]
    seconds: u32,
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(cause) => {
            eprintln!("error: {cause}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["driver", words @ ..] => return driver::run(words),
        ["rank", words @ ..] => return rank_driver::run(words),
        _ => {}
    }
    let options = Options::parse();
    if let Some(file) = &options.page {
        return page::write(&options, file);
    }
    let (mut table, mut failed) = (Table::default(), Vec::new());
    for &part in Part::value_variants() {
        if options.parts.is_empty() || options.parts.contains(&part) {
            let name = part.to_possible_value().ok_or("a hidden part")?.get_name().to_owned();
            eprintln!("measuring {name}");
            let outcome = match part {
                Part::Instructions => overhead::instructions(&options, &mut table),
                Part::Metg => granularity::measure(&options, &mut table),
                Part::Join => overhead::join(&options, &mut table),
                Part::Memory => overhead::memory(&options, &mut table),
                Part::Scaling => overhead::scaling(&options, &mut table),
                Part::SmallTiles => dense::small_tiles(&options, &mut table),
                Part::Factorisations => dense::factorisations(&options, &mut table),
                Part::TwoRanks => dense::two_ranks(&options, &mut table),
                Part::Prediction => simulated::prediction(&options, &mut table),
                Part::Policies => simulated::policies(&options, &mut table),
                Part::Hops => network::hops(&options, &mut table),
                Part::Bandwidth => network::bandwidth(&options, &mut table),
                Part::Requests => network::requests(&options, &mut table),
                Part::Links => network::links(&options, &mut table),
                Part::Permits => permits::measure(&options, &mut table),
                Part::Applications => applications::measure(&options, &mut table),
            };
            // The other parts take many minutes, so their figures are kept.
            if let Err(cause) = outcome {
                eprintln!("{name} failed: {cause}");
                failed.push(name);
            }
        }
    }
    println!("{table}");
    if failed.is_empty() { Ok(()) } else { Err(format!("failed: {}", failed.join(", ")).into()) }
}
