//! `neardag completions` and `neardag manual`, which are made from the definitions of the arguments.

use std::path::PathBuf;

use clap::{Args, Command};
use clap_complete::Shell;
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
        std::fs::create_dir_all(&self.folder)
            .and_then(|()| clap_mangen::generate_to(command, &self.folder))
            .map_err(refusal)?;
        let report = json!({ "output": self.folder.to_string_lossy() });
        if json { output::print_json(&report) } else { Ok(()) }
    }
}
