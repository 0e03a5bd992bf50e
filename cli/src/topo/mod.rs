//! `neardag topo`.

mod json;
mod svg;
mod text;

use std::path::PathBuf;

use clap::Args;
use neardag::internal::Abilities;
use neardag::topology::Topology;

use crate::failure::Failure;
use crate::options::TopologyOption;
use crate::output;
use crate::output_file::OutputFile;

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
        let [file] =
            OutputFile::check_all([self.svg.as_deref()], &[self.topology.name().as_deref()])?;
        let topology = self.topology.builder().read_topology()?;
        let topology = if topology.is_this_machine() {
            Topology::detect_with_gpus().map_err(Failure::job)?.into()
        } else {
            topology
        };
        if let Some(file) = file {
            file.write(|out| out.write_all(svg::draw(&topology).as_bytes()))?;
        }
        for warning in topology.warnings() {
            output::note(&format!("warning: {warning}"));
        }
        let abilities = Abilities::probe(&topology);
        if json {
            output::print_json(&json::describe(&topology, &abilities))
        } else {
            output::print(&text::describe(&topology, &abilities))
        }
    }
}
