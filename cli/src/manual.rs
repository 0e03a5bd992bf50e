//! `neardag completions` and `neardag manual`, which are made from the definitions of the arguments.

use std::io;
use std::path::{Path, PathBuf};

use clap::{Args, Command};
use clap_complete::Shell;
use clap_mangen::Man;
use neardag_support::WholeFile;
use serde_json::json;

use crate::failure::Failure;
use crate::output;

#[derive(Args)]
pub(crate) struct Completions {
    /// The shell to write them for
    shell: Shell,
}

#[derive(Args)]
pub(crate) struct Manual {
    /// A folder, which gets a page for each command
    folder: PathBuf,
}

impl Completions {
    pub(crate) fn run(self, mut command: Command, json: bool) -> Result<(), Failure> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "neardag", &mut script);
        let script = String::from_utf8_lossy(&script);
        if json { output::print_json(&json!({ "script": script })) } else { output::print(&script) }
    }
}

impl Manual {
    pub(crate) fn run(self, command: Command, json: bool) -> Result<(), Failure> {
        let refusal =
            |cause| Failure::input(format!("cannot write to {}: {cause}", self.folder.display()));
        let mut command = command.disable_help_subcommand(true);
        command.build();
        std::fs::create_dir_all(&self.folder).map_err(refusal)?;
        write_pages(&command, &self.folder).map_err(refusal)?;
        let report = json!({ "output": self.folder.to_string_lossy() });
        if json { output::print_json(&report) } else { Ok(()) }
    }
}

/// Writes the pages of a command and of its subcommands, each whole or not at all.
fn write_pages(command: &Command, folder: &Path) -> io::Result<()> {
    for subcommand in command.get_subcommands() {
        write_pages(subcommand, folder)?;
    }
    let page = Man::new(command.clone());
    WholeFile::check(&folder.join(page.get_filename()))?.write(|out| page.render(out))
}
