//! Runs shell commands that can find the program.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

pub(crate) const MPIRUN: &str = "UCX_NET_DEVICES=lo timeout 200 mpirun --allow-run-as-root --oversubscribe --bind-to none \
                      --mca oob_tcp_if_include lo";

/// A folder in which to run the program.
pub(crate) struct Folder(pub(crate) TempDir);

impl Folder {
    pub(crate) fn with(files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        Self(folder)
    }

    /// The exit status, standard output and standard error of a shell command.
    pub(crate) fn run(&self, command: &str) -> (i32, String, String) {
        let programs = Path::new(env!("CARGO_BIN_EXE_neardag")).parent().unwrap();
        let path = format!("{}:{}", programs.display(), std::env::var("PATH").unwrap());
        let output = Command::new("sh")
            .args(["-c", command])
            .env("PATH", path)
            .current_dir(&self.0)
            .output()
            .unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        (output.status.code().unwrap(), out, err)
    }

    pub(crate) fn json(&self, command: &str) -> Value {
        let (status, out, err) = self.run(&format!("{command} --json"));
        assert_eq!(status, 0, "{command}: {err}");
        serde_json::from_str(&out).unwrap()
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }
}
