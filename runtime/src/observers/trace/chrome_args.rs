//! Writes the `args` of a trace's events, and the pieces of JSON that they are made of.
#![forbid(unsafe_code)]

use std::fmt::{self, Display, Write as _};

use neardag_topology::ZoneId;

use super::crossing::{Crossing, CrossingKind};
use super::model::{Activity, Home, Span, TaskRun, Usage, each_share};
use super::waits::{Fork, NestedWait, StolenHalf, Submission};

/// An activity as an event has it.
pub(super) struct ActivityEvent {
    pub(super) name: &'static str,
    /// The members of the event's `args`, without braces.
    pub(super) args: String,
}

pub(super) fn describe(span: &Span) -> ActivityEvent {
    let (name, mut args) = match &span.activity {
        Activity::Sleep => ("sleep", String::new()),
        Activity::Steal(level) => ("steal", format!(r#""within":"{level}""#)),
        Activity::Join => ("join", String::new()),
        Activity::Poll => ("poll", String::new()),
        Activity::Fork(fork) => ("fork", fork_args(fork)),
        Activity::Submit(submission) => ("submit", submission_args(submission)),
        Activity::NestedWait(wait) => {
            let NestedWait { submission, since_ns, scope_start } = &**wait;
            let own = format!(r#","since":{},"scope_first":{scope_start}"#, micros(*since_ns));
            ("nested_wait", submission_args(submission) + &own)
        }
        Activity::Agreement => ("agreement", String::new()),
        Activity::Transfer(bytes) => ("transfer", format!(r#""bytes":{bytes}"#)),
        Activity::DeviceWait => ("device_wait", String::new()),
        Activity::DeviceHold => ("device_hold", String::new()),
        Activity::Upload(bytes) => ("upload", format!(r#""bytes":{bytes}"#)),
        Activity::Download(bytes) => ("download", format!(r#""bytes":{bytes}"#)),
        Activity::Spill(bytes) => ("spill", format!(r#""bytes":{bytes}"#)),
    };
    let rank = (span.rank > 0).then(|| format!(r#""rank":{}"#, span.rank));
    for members in span.crossing.as_deref().map(crossing_args).into_iter().chain(rank) {
        if !args.is_empty() {
            args.push(',');
        }
        args += &members;
    }
    ActivityEvent { name, args }
}

/// A further member of an object, if it has a value.
pub(super) fn optional(key: &str, value: Option<impl Display>) -> impl Display {
    Show(move |f| value.as_ref().map_or(Ok(()), |value| write!(f, r#","{key}":{value}"#)))
}

fn submission_args(submission: &Submission) -> String {
    let Submission { tasks, missing, awaits, crossings, awaits_crossing, last } = submission;
    let numbers = Show(|f| write!(f, "[{},{}]", crossings.start, crossings.len()));
    format!(
        r#""first":{},"count":{},"last":{last}{}{}{}{}"#,
        tasks.start,
        tasks.len(),
        optional("awaits", *awaits),
        optional("missing", Some(missing).filter(|&&missing| missing > 0)),
        optional("crossings", (crossings.end > 0).then_some(numbers)),
        optional("awaits_crossing", *awaits_crossing),
    )
}

fn fork_args(&Fork { first_end_ns, stolen }: &Fork) -> String {
    let stolen = stolen.map(|StolenHalf { worker, start_ns, end_ns }| {
        format!("[{worker},{},{}]", micros(start_ns), micros(end_ns))
    });
    format!(r#""first_end":{}{}"#, micros(first_end_ns), optional("stolen", stolen))
}

fn crossing_args(crossing: &Crossing) -> String {
    let Crossing { kind, id, peer, number, after_tasks, name, tag, data, consumer } = crossing;
    let mut args = format!(
        r#""kind":"{}","shared_id":{id},"crossing":{number},"after_tasks":{after_tasks}"#,
        kind.name()
    );
    if matches!(kind, CrossingKind::Send | CrossingKind::Receive) {
        args += &format!(
            r#","peer":{peer},"datum":{},"tag":{tag},"uses":[{}]{}"#,
            quoted(name),
            list(data.iter()),
            optional("consumer", *consumer),
        );
    }
    args
}

pub(super) fn task_args(id: usize, task: &TaskRun, in_use: &[ZoneId]) -> impl Display {
    let mut per_zone: Vec<(usize, u64)> = Vec::new();
    each_share(task, in_use, |ZoneId(zone), bytes| {
        match per_zone.iter_mut().find(|(known, _)| *known == zone) {
            Some((_, sum)) => *sum = sum.saturating_add(bytes),
            None => per_zone.push((zone, bytes)),
        }
    });
    Show(move |f| {
        let data = task.data.iter().map(|touch| {
            let usage = match touch.usage {
                Usage::Read => 'r',
                Usage::Write => 'w',
                Usage::Commute => 'c',
            };
            let zone = match touch.home {
                Home::Unknown => -1,
                Home::Interleaved => -2,
                Home::Zone(zone) => i32::from(zone),
            };
            Show(move |f| write!(f, r#"[{},"{usage}",{},{zone}]"#, touch.datum, touch.bytes))
        });
        let sums = per_zone.iter().map(|(zone, sum)| Show(move |f| write!(f, r#""{zone}":{sum}"#)));
        let after = list(task.after.iter());
        let data = list(data);
        let sums = list(sums);
        write!(f, r#"{{"id":{id},"after":[{after}],"data":[{data}],"bytes_per_zone":{{{sums}}}"#)?;
        if task.priority != 0 {
            write!(f, r#","priority":{}"#, task.priority)?;
        }
        if task.nested {
            f.write_str(r#","nested":true"#)?;
        }
        if task.internal {
            f.write_str(r#","internal":true"#)?;
        }
        if task.launched_whole {
            f.write_str(r#","whole":true"#)?;
        }
        write!(
            f,
            "{}{}{}{}}}",
            optional("launch", task.launch),
            optional("parent", task.parent),
            optional("held_by", task.held_by),
            optional("deferred", task.deferred_ns.map(micros)),
        )
    })
}

pub(super) fn micros(ns: u64) -> impl Display {
    Show(move |f| write!(f, "{}.{:03}", ns / 1000, ns % 1000))
}

pub(super) fn list(items: impl Iterator<Item = impl Display> + Clone) -> impl Display {
    Show(move |f| {
        for (index, item) in items.clone().enumerate() {
            if index > 0 {
                f.write_char(',')?;
            }
            write!(f, "{item}")?;
        }
        Ok(())
    })
}

pub(super) fn quoted(text: &str) -> impl Display {
    Show(move |f| {
        f.write_char('"')?;
        for c in text.chars() {
            match c {
                '"' | '\\' => write!(f, "\\{c}")?,
                ..' ' => write!(f, "\\u{:04x}", u32::from(c))?,
                _ => f.write_char(c)?,
            }
        }
        f.write_char('"')
    })
}

/// Shows itself by calling a closure, so that parts of an event need no string each.
pub(super) struct Show<F: Fn(&mut fmt::Formatter<'_>) -> fmt::Result>(pub(super) F);

impl<F: Fn(&mut fmt::Formatter<'_>) -> fmt::Result> Display for Show<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0(f)
    }
}
