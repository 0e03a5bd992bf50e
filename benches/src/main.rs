//! Measures neardag beside its peers, and prints one table. `make bench` runs it.
//!
//! Every timing is taken in a process of its own, so that no runtime's idle threads disturb
//! another's. The contenders take turns, round after round, and ratios are formed within a round.

mod application_driver;
mod applications;
mod beside_mpi;
mod checkpoints;
mod child;
mod clusters;
mod contender;
mod cuda_driver;
mod dense;
mod dense_driver;
mod driver;
mod driver_common;
mod embedding;
mod granularity;
mod growth;
mod libraries;
mod network;
mod options;
mod overhead;
mod page;
mod permits;
mod rank_driver;
mod rank_programs;
mod rayon_driver;
mod result;
mod simulated;
mod spill;
mod table;
mod turns;

use std::process::ExitCode;

use clap::{Parser, ValueEnum};

pub(crate) use crate::options::Options;
use crate::options::Part;
pub(crate) use crate::result::Result;
use crate::table::Table;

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
    let mut table = Table::default();
    let mut failed = Vec::new();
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
                Part::Growth => growth::measure(&options, &mut table),
                Part::SmallTiles => dense::small_tiles(&options, &mut table),
                Part::Factorisations => dense::factorisations(&options, &mut table),
                Part::TwoRanks => dense::two_ranks(&options, &mut table),
                Part::Libraries => libraries::in_one_process(&options, &mut table),
                Part::Scalapack => libraries::on_two_ranks(&options, &mut table),
                Part::Prediction => simulated::prediction(&options, &mut table),
                Part::RankPrediction => clusters::prediction(&options, &mut table),
                Part::WeakScaling => clusters::weak_scaling(&mut table),
                Part::Policies => simulated::policies(&options, &mut table),
                Part::Hops => network::hops(&options, &mut table),
                Part::MpiSteps => beside_mpi::steps(&options, &mut table),
                Part::MpiStencils => beside_mpi::stencils(&options, &mut table),
                Part::Lending => beside_mpi::lending(&options, &mut table),
                Part::Adopting => beside_mpi::adopting(&options, &mut table),
                Part::Bandwidth => network::bandwidth(&options, &mut table),
                Part::Requests => network::requests(&options, &mut table),
                Part::Links => network::links(&options, &mut table),
                Part::Permits => permits::measure(&options, &mut table),
                Part::Spill => spill::measure(&options, &mut table),
                Part::Embedding => embedding::measure(&options, &mut table),
                Part::Checkpoints => checkpoints::measure(&options, &mut table),
                Part::Applications => applications::measure(&options, &mut table),
            };
            // A part that fails does not end the run, as the other parts' figures take many
            // minutes.
            if let Err(cause) = outcome {
                eprintln!("{name} failed: {cause}");
                failed.push(name);
            }
        }
    }
    println!("{table}");
    if failed.is_empty() { Ok(()) } else { Err(format!("failed: {}", failed.join(", ")).into()) }
}
