//! The folder of checkpoints: what its files are called, and which of them are removed.
//!
//! Each step has a folder, and that is a checkpoint once it has a manifest. The manifest is written last, in one step. An
//! archive has a name that no other save uses, so saving a step again leaves the old checkpoint whole until then.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};

use crate::error::Fault;
use crate::manifest::Manifest;

const MANIFEST: &str = "manifest.json";

#[derive(Clone, Debug)]
pub(crate) struct Folder {
    pub(crate) path: PathBuf,
}

fn name_of(step: u64) -> String {
    format!("step-{step:010}")
}

/// A name for a new archive of a rank's.
pub(crate) fn archive_name(rank: usize) -> String {
    format!("rank-{rank}-{:016x}.tar", RandomState::new().hash_one(rank))
}

impl Folder {
    pub(crate) fn new(path: &Path) -> Self {
        // The program may change its folder before a save has ended.
        Self { path: std::path::absolute(path).unwrap_or_else(|_| path.into()) }
    }

    pub(crate) fn of_step(&self, step: u64) -> PathBuf {
        self.path.join(name_of(step))
    }

    pub(crate) fn manifest_of(&self, step: u64) -> PathBuf {
        self.of_step(step).join(MANIFEST)
    }

    /// In increasing order, the steps that have a folder, each with whether that is a checkpoint.
    fn list(&self) -> io::Result<Vec<(u64, bool)>> {
        let entries = match fs::read_dir(&self.path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut steps = Vec::new();
        for entry in entries {
            let name = entry?.file_name();
            let step = name.to_str().and_then(|name| name.strip_prefix("step-")?.parse().ok());
            if let Some(step) =
                step.filter(|&step| *name_of(step) == name && self.of_step(step).is_dir())
            {
                steps.push((step, self.manifest_of(step).try_exists()?));
            }
        }
        steps.sort_unstable();
        Ok(steps)
    }

    pub(crate) fn whole_steps(&self) -> Result<Vec<u64>, Fault> {
        let all = self.list().map_err(|cause| Fault::new(&self.path, cause))?;
        Ok(all.into_iter().filter_map(|(step, is_whole)| is_whole.then_some(step)).collect())
    }

    /// Removes some of a step's files, and its folder if that is empty then.
    pub(crate) fn remove_files(&self, step: u64, names: impl Iterator<Item = String>) {
        let folder = self.of_step(step);
        names.for_each(|name| _ = fs::remove_file(folder.join(name)));
        _ = fs::remove_dir(folder);
    }

    /// The names of a step's archives. Files that are not ours are left out, and so always stay.
    fn archives_of(&self, step: u64) -> impl Iterator<Item = String> {
        let entries = fs::read_dir(self.of_step(step)).into_iter().flatten().flatten();
        let names = entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
        // A manifest's draft has a hidden name on some file systems.
        names.filter(|name| {
            name.starts_with("rank-") && name.ends_with(".tar") || name.starts_with(".neardag-")
        })
    }

    /// Makes a checkpoint whole. Then it removes all but `keep` of those up to it, and what failed saves have left of
    /// earlier steps.
    pub(crate) fn publish(&self, manifest: &Manifest, keep: usize) -> Result<(), Fault> {
        let step = manifest.step;
        let [own, file] = [self.of_step(step), self.manifest_of(step)];
        let replaced = Manifest::read(&file).map(|old| old.archives).unwrap_or_default();
        let sync = |path: &Path| File::open(path)?.sync_all();
        let written =
            fs::create_dir_all(&own).and_then(|()| sync(&own)).and_then(|()| manifest.write(&file));
        written.map_err(|cause| Fault::new(&file, cause))?;
        // The older checkpoints stay unless this one is known to be on the disk.
        if sync(&own).and_then(|()| sync(&self.path)).is_err() {
            return Ok(());
        }

        // Any other archive of this step may be of a rank that has begun to save it again.
        self.remove_files(step, replaced.into_iter().map(|archive| archive.name));
        let mut kept = 1;
        for (older, is_whole) in
            self.list().unwrap_or_default().into_iter().rev().filter(|&(own, _)| own < step)
        {
            if is_whole && kept < keep {
                kept += 1;
            } else if !is_whole || fs::remove_file(self.manifest_of(older)).is_ok() {
                self.remove_files(older, self.archives_of(older));
            }
        }
        Ok(())
    }
}
