//! Finds the dependencies between tasks of different ranks, in a trace of a whole job.
#![forbid(unsafe_code)]

use rustc_hash::{FxHashMap, FxHashSet};

use super::crossing::CrossingKind;
use super::model::{Trace, Usage};

/// A task's use of what a task on another rank wrote.
pub(super) struct Passage {
    pub(super) producer: u32,
    pub(super) consumer: u32,
    pub(super) bytes: u64,
}

/// Where a version of a datum, or a contribution to it, came from.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    Task(u32),
    Transfer(u64),
}

#[derive(Default)]
struct Version {
    sources: Vec<Source>,
    /// Whether the version has been used, so that whatever comes next begins another.
    is_used: bool,
}

impl Version {
    fn add(&mut self, source: Source) {
        if std::mem::take(&mut self.is_used) {
            self.sources.clear();
        }
        self.sources.push(source);
    }

    fn use_sources(&mut self) -> impl Iterator<Item = Source> {
        self.is_used = true;
        self.sources.iter().copied()
    }
}

pub(super) fn of(trace: &Trace) -> Vec<Passage> {
    let mut crossings: Vec<_> = trace.crossings().map(|(_, crossing)| crossing).collect();
    if trace.merged_ranks() == 1 || crossings.is_empty() {
        return Vec::new();
    }
    crossings.sort_by_cached_key(|crossing| u64::from(crossing.number));
    let mut crossings = crossings.into_iter().peekable();
    let mut versions = FxHashMap::<u32, Version>::default();
    // By transfer, the sources of what was sent.
    let mut sent = FxHashMap::<u64, Vec<Source>>::default();
    let mut needs = Vec::new();
    for id in 0..=trace.tasks.len() as u32 {
        while let Some(crossing) = crossings.next_if(|crossing| crossing.after_tasks <= id) {
            for &datum in &crossing.data {
                let version = versions.entry(datum).or_default();
                match crossing.kind {
                    CrossingKind::Send => {
                        sent.entry(crossing.id).or_default().extend(version.use_sources())
                    }
                    _ => version.add(Source::Transfer(crossing.id)),
                }
            }
        }
        for touch in trace.tasks.get(id as usize).into_iter().flat_map(|task| &task.data) {
            let version = versions.entry(touch.datum).or_default();
            if touch.usage != Usage::Commute {
                let arrived =
                    version.use_sources().filter(|own| matches!(own, Source::Transfer(_)));
                needs.extend(arrived.map(|source| (id, source, touch.bytes)));
            }
            if touch.usage != Usage::Read {
                version.add(Source::Task(id));
            }
        }
    }

    let mut passages = Vec::new();
    for (consumer, source, bytes) in needs {
        // A rank may have passed on what it received.
        let mut seen = FxHashSet::default();
        let mut open = vec![source];
        while let Some(source) = open.pop() {
            match source {
                _ if !seen.insert(source) => {}
                Source::Task(producer) => passages.push(Passage { producer, consumer, bytes }),
                Source::Transfer(id) => open.extend(sent.get(&id).into_iter().flatten()),
            }
        }
    }
    passages
}
