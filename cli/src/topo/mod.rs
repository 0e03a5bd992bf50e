//! `neardag topo`.

mod json;
mod svg;
mod text;

use std::path::PathBuf;

use clap::Args;

use crate::failure::Failure;
use crate::options::TopologyOption;
use crate::output::{self, OutputFile};

#[derive(Args)]
pub(crate) struct Topo {
    #[command(flatten)]
    topology: TopologyOption,

    /// Also draw the machine in an SVG file
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
}

impl Topo {
    pub(crate) fn run(self, json: bool) -> Result<(), Failure> {
        let topology = self.topology.builder().read_topology()?;
        if let Some(path) = &self.svg {
            OutputFile::check(path)?.write(|out| out.write_all(svg::draw(&topology).as_bytes()))?;
        }
        if json {
            output::print_json(&json::describe(&topology))
        } else {
            output::print(&text::describe(&topology))
        }
    }
}
