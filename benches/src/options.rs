//! The command line of the benchmarks.

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Part {
    Instructions,
    Metg,
    Join,
    Memory,
    Scaling,
    Growth,
    SmallTiles,
    Factorisations,
    TwoRanks,
    Libraries,
    Scalapack,
    Prediction,
    RankPrediction,
    WeakScaling,
    Policies,
    Hops,
    MpiSteps,
    MpiStencils,
    Lending,
    Adopting,
    Bandwidth,
    Requests,
    Links,
    Permits,
    Spill,
    Embedding,
    Checkpoints,
    Applications,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum DenseRoutine {
    Gemm,
    Cholesky,
    Lu,
    Qr,
    Inverse,
}

/// Measures neardag beside its peers.
#[derive(Clone, Parser)]
pub(crate) struct Options {
    /// What to measure [default: everything]
    pub(crate) parts: Vec<Part>,

    /// How many times each contender takes its turn
    #[arg(long, default_value = "7", value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) rounds: u32,

    /// Workers for every contender
    #[arg(long, default_value = "2")]
    pub(crate) workers: usize,

    /// The orders for `libraries`
    #[arg(long, value_delimiter = ',', default_value = "512,1024,2048,4096,8192")]
    pub(crate) orders: Vec<usize>,

    /// The types for `libraries`, by LAPACK's letters
    #[arg(long, value_delimiter = ',', default_value = "s,d,c,z", value_parser = ["s", "d", "c", "z"])]
    pub(crate) types: Vec<String>,

    /// The routines for `libraries`
    #[arg(long, value_delimiter = ',', default_value = "gemm,cholesky,lu,qr,inverse")]
    pub(crate) routines: Vec<DenseRoutine>,

    /// The folder of the peers' drivers
    #[arg(long, default_value = "target/peers")]
    pub(crate) peers: PathBuf,

    /// The public topologies and graphs that policies are simulated on
    #[arg(long, default_value = "../shared/data")]
    pub(crate) data: PathBuf,

    /// Where to draw efficiency against task length
    #[arg(long, default_value = "target/efficiency.svg")]
    pub(crate) plot: PathBuf,

    /// Instead, measure from 1 worker to all cores and write a Markdown page, as a bundle does
    #[arg(long, value_name = "FILE", conflicts_with = "parts")]
    pub(crate) page: Option<PathBuf>,

    /// Make the page from tiny problems, only to see that everything runs
    #[arg(long, requires = "page")]
    pub(crate) quick: bool,

    /// The time that the page's sections share
    // A bundle promises eight minutes. The rest is for ending a child that holds much memory.
    #[arg(long, default_value = "430", requires = "page")]
    pub(crate) seconds: u32,
}
