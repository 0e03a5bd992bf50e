//! Checks that the ranks of a job have been asked to do one and the same thing.
//!
//! Ranks may differ in how they work: their workers, kernels, devices and traces. They may not differ
//! in what they work on, since rank 0's wishes would then win without a word.

use std::fmt::Display;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use neardag::ranks::Group;
use neardag_support::WholeFile;
use serde_json::{Value, json};

use crate::failure::Failure;

/// A command, with those of its arguments that every rank must be given.
pub(crate) struct Invocation {
    terms: Vec<Term>,
    /// The files that rank 0 reads.
    inputs: Vec<PathBuf>,
    /// The files that rank 0 writes.
    outputs: Vec<PathBuf>,
}

/// One argument on which the ranks must agree.
struct Term {
    /// The argument's name in an error message.
    name: &'static str,
    value: Option<String>,
    /// For a file, what its name leads to. Two names for one file are no difference.
    target: Option<String>,
}

impl Invocation {
    pub(crate) fn new(command: &str) -> Self {
        Self { terms: Vec::new(), inputs: Vec::new(), outputs: Vec::new() }
            .option("the version of neardag", Some(env!("CARGO_PKG_VERSION")))
            .option("the command", Some(command))
    }

    pub(crate) fn option(mut self, name: &'static str, value: Option<impl Display>) -> Self {
        self.terms.push(Term { name, value: value.map(|value| value.to_string()), target: None });
        self
    }

    pub(crate) fn flag(self, name: &'static str, is_given: bool) -> Self {
        self.option(name, is_given.then_some("given"))
    }

    pub(crate) fn output(mut self, name: &'static str, path: Option<&Path>) -> Self {
        if let Some(path) = path {
            self.outputs.push(path.into());
        }
        self.file(name, path)
    }

    fn file(mut self, name: &'static str, path: Option<&Path>) -> Self {
        let value = path.map(|path| path.display().to_string());
        let target = path.map(|path| WholeFile::target(path).display().to_string());
        self.terms.push(Term { name, value, target });
        self
    }

    pub(crate) fn input(mut self, name: &'static str, path: Option<&Path>) -> Self {
        if let Some(path) = path {
            self.inputs.push(path.into());
        }
        self.file(name, path)
    }

    /// Fails on every rank if any rank's request differs from rank 0's. Every command calls this before
    /// it exchanges anything else, so it also pairs up ranks that run different commands.
    pub(crate) fn check(&self, world: &Group<'_>) -> Result<(), Failure> {
        if world.size() == 1 {
            return Ok(());
        }
        let own = self.terms.iter().map(|term| json!([term.value, term.target])).collect();
        let all = gather(world, &own)?;
        for (place, Term { name, .. }) in self.terms.iter().enumerate() {
            let first = &all[0][place];
            let agrees =
                |own: &Value| own[0] == first[0] || own[1].is_string() && own[1] == first[1];
            if let Some(rank) = all.iter().position(|terms| !agrees(&terms[place])) {
                let [first, other] =
                    [first, &all[rank][place]].map(|term| term[0].as_str().unwrap_or("not given"));
                return Err(difference(format!(
                    "{name} is {first} on rank 0, but {other} on rank {rank}"
                )));
            }
        }
        for path in &self.outputs {
            check_target(world, path)?;
        }
        for path in &self.inputs {
            check_contents(world, path)?;
        }
        Ok(())
    }
}

fn difference(what: String) -> Failure {
    Failure::input(format!(
        "the ranks were not given the same job: {what}; together they do one job, so start different \
         ones apart"
    ))
}

fn gather(world: &Group<'_>, own: &Value) -> Result<Vec<Value>, Failure> {
    let all = world.all_gather(own.to_string())?;
    Ok(all.iter().map(|text| serde_json::from_str(text).unwrap_or_default()).collect())
}

/// Fails if the output's `path` leads to another file on another rank of rank 0's host.
///
/// Ranks on rank 0's host that start in other folders would each expect an output of their own. On
/// other hosts, folders may differ for no such reason.
fn check_target(world: &Group<'_>, path: &Path) -> Result<(), Failure> {
    let host = fs::read_to_string("/proc/sys/kernel/hostname").ok();
    let target = path.is_relative().then(|| WholeFile::target(path).display().to_string());
    let all = gather(world, &json!([host, target]))?;
    let first = &all[0];
    let differs = |own: &Value| own[0] == first[0] && own[1].is_string() && own[1] != first[1];
    match all.iter().position(differs).filter(|_| first[1].is_string()) {
        Some(rank) => Err(difference(format!(
            "the output is {} on rank 0, but {} on rank {rank}",
            first[1], all[rank][1]
        ))),
        None => Ok(()),
    }
}

/// Fails if the input's `path` leads to other contents on any rank than on rank 0.
///
/// One name may lead to different files, from different folders or on different hosts. A rank need not
/// have the file, but if it has another in its place, the user probably meant that other file.
fn check_contents(world: &Group<'_>, path: &Path) -> Result<(), Failure> {
    let target = WholeFile::target(path);
    let found = fs::metadata(path).ok().filter(fs::Metadata::is_file);
    let own = found.map(|found| {
        let changed = found.modified().ok().map(|time| format!("{time:?}"));
        json!([target.display().to_string(), found.len(), changed])
    });
    let files = gather(world, &own.unwrap_or_default())?;
    if files[0].is_null() || files.iter().all(|file| file.is_null() || *file == files[0]) {
        return Ok(());
    }
    // Each distinct file is read once, by the first rank that has it.
    let own = &files[world.rank()];
    let reads = !own.is_null() && !files[..world.rank()].contains(own);
    let hashes = gather(world, &if reads { json!(hash(path).ok()) } else { Value::Null })?;
    let differs = |hash: &Value| !hashes[0].is_null() && !hash.is_null() && *hash != hashes[0];
    let Some(rank) = hashes.iter().position(differs) else { return Ok(()) };
    let [first, other] = [0, rank].map(|rank| files[rank][0].as_str().unwrap_or_default());
    Err(difference(format!("{first} on rank 0 and {other} on rank {rank} have different contents")))
}

fn hash(path: &Path) -> io::Result<u64> {
    const BLOCK_BYTES: u64 = 1 << 16;
    let mut file = File::open(path)?;
    let mut hasher = DefaultHasher::new();
    let mut block = Vec::new();
    while file.by_ref().take(BLOCK_BYTES).read_to_end(&mut block)? > 0 {
        hasher.write(&block);
        block.clear();
    }
    Ok(hasher.finish())
}
