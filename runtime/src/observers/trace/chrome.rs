//! Writes a trace as Chrome's trace events, which Perfetto opens. `docs/tracing.md` has the keys.
#![forbid(unsafe_code)]

use std::fmt::{self, Display, Write as _};
use std::io::{self, Write};

use neardag_topology::ZoneId;

use super::model::{Activity, Home, Span, TaskRun, Trace, Usage, WorkerSite, each_share};

/// The value of `otherData.format` in a trace.
pub const FORMAT: &str = "neardag-trace";
/// The value of `otherData.version` in the traces that this version writes.
pub const FORMAT_VERSION: u32 = 1;

/// A trace with more dependencies has no arrows: they would take most of the file, and nobody could
/// follow them.
const MOST_ARROWS: usize = 50_000;

impl Trace {
    /// Writes the trace as JSON, one event to a line. `out` had better be buffered.
    ///
    /// # Errors
    /// If `out` fails.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let sites = self.workers.iter().map(|site| {
            let device = if site.device { r#","device":true"# } else { "" };
            let borrowed = if site.borrowed { r#","borrowed":true"# } else { "" };
            Show(move |f| {
                write!(f, r#"{{"socket":{},"zone":{}{device}{borrowed}}}"#, site.socket, site.zone)
            })
        });
        write!(
            out,
            r#"{{"displayTimeUnit":"ns","otherData":{{"format":"{FORMAT}","version":{FORMAT_VERSION},"rank":{},"ranks":{},"began":"{}","simulated":{},"locality_assumed":{},"scheduler":{},"placement":{},"window":{},"dropped":{},"zones":{},"workers":[{}]}},"#,
            self.rank,
            self.ranks,
            self.began_ns,
            self.simulated,
            self.locality_assumed,
            quoted(&self.scheduler),
            quoted(&self.placement),
            self.window,
            self.dropped,
            self.zones,
            list(sites),
        )?;
        write!(out, "\n\"traceEvents\":[\n{}", label("process", 0, 0, "submitters and transfers"))?;
        self.write_labels(out)?;
        let names: Vec<_> = self.names.iter().map(|name| quoted(name).to_string()).collect();
        let in_use = self.zones_in_use();
        for (id, task) in self.tasks.iter().enumerate() {
            let name = &names[task.name as usize];
            let when = interval(task.start_ns, task.end_ns);
            let track = self.track(task.worker);
            let args = task_args(id, task, &in_use);
            write!(out, ",\n{{\"name\":{name},\"cat\":\"task\",{when},{track},\"args\":{args}}}")?;
        }
        self.write_spans(out)?;
        if self.tasks.iter().map(|task| task.after.len()).sum::<usize>() <= MOST_ARROWS {
            self.write_arrows(out)?;
        }
        writeln!(out, "\n]}}")
    }

    /// The keys that put an event on a worker's track. A zone is a process, so that viewers group its workers.
    fn track(&self, worker: u32) -> impl Display {
        let zone = self.workers[worker as usize].zone;
        Show(move |f| write!(f, r#""pid":{},"tid":{}"#, zone + 1, worker + 1))
    }

    fn write_labels(&self, out: &mut dyn Write) -> io::Result<()> {
        for (worker, site) in self.workers.iter().enumerate() {
            if worker == 0 || self.workers[worker - 1] != *site {
                let name = format!("socket {}, zone {}", site.socket, site.zone);
                write!(out, ",\n{}", label("process", site.zone + 1, 0, &name))?;
            }
            let name = match site {
                WorkerSite { device: true, .. } => format!("device {worker}"),
                WorkerSite { borrowed: true, .. } => format!("borrowed core {worker}"),
                _ => format!("worker {worker}"),
            };
            write!(out, ",\n{}", label("thread", site.zone + 1, worker + 1, &name))?;
        }
        Ok(())
    }

    fn write_spans(&self, out: &mut dyn Write) -> io::Result<()> {
        // When each of the tracks for spans that have no worker is next free.
        let mut free_at: Vec<u64> = Vec::new();
        for Span { activity, worker, start_ns: start, end_ns: end } in &self.spans {
            let ActivityEvent { name, mut args } = describe(activity);
            write!(out, ",\n{{\"name\":\"{name}\",\"cat\":\"{name}\",")?;
            match activity {
                Activity::Steal(_) => write!(out, r#""ph":"i","s":"t","ts":{}"#, micros(*start)),
                _ => write!(out, "{}", interval(*start, *end)),
            }?;
            // A worker may still be asleep or at work as a submitter takes its place, and viewers
            // drop spans that overlap on one track.
            let is_submission = matches!(activity, Activity::Submit(_));
            if is_submission && let Some(worker) = worker {
                args += &format!(r#","seat":{worker}"#);
            }
            if !is_submission && let Some(worker) = *worker {
                write!(out, ",{}", self.track(worker))?;
            } else {
                let track = free_at.iter().position(|free| free <= start).unwrap_or(free_at.len());
                free_at.resize(free_at.len().max(track + 1), 0);
                free_at[track] = *end;
                write!(out, r#","pid":0,"tid":{}"#, self.workers.len() + 1 + track)?;
            }
            write!(out, r#","args":{{{args}}}}}"#)?;
        }
        Ok(())
    }

    fn write_arrows(&self, out: &mut dyn Write) -> io::Result<()> {
        let edges = self.tasks.iter().flat_map(|task| {
            task.after.iter().map(move |&earlier| [&self.tasks[earlier as usize], task])
        });
        for (id, ends) in edges.enumerate() {
            for (task, phase) in ends.into_iter().zip([r#""s""#, r#""f","bp":"e""#]) {
                let at = micros(task.start_ns.midpoint(task.end_ns));
                let track = self.track(task.worker);
                let arrow = r#""name":"after","cat":"dependency""#;
                write!(out, ",\n{{{arrow},\"ph\":{phase},\"id\":{id},\"ts\":{at},{track}}}")?;
            }
        }
        Ok(())
    }
}

/// An activity as an event has it.
struct ActivityEvent {
    name: &'static str,
    /// The members of the event's `args`, without braces.
    args: String,
}

fn describe(activity: &Activity) -> ActivityEvent {
    let (name, args) = match activity {
        Activity::Sleep => ("sleep", String::new()),
        Activity::Steal(level) => ("steal", format!(r#""within":"{level}""#)),
        Activity::Join => ("join", String::new()),
        Activity::Submit(submission) => {
            let first = submission.tasks.start;
            let count = submission.tasks.len();
            let mut args = format!(r#""first":{first},"count":{count},"last":{}"#, submission.last);
            if let Some(task) = submission.awaits {
                args += &format!(r#","awaits":{task}"#);
            }
            if submission.missing > 0 {
                args += &format!(r#","missing":{}"#, submission.missing);
            }
            ("submit", args)
        }
        Activity::Transfer(bytes) => ("transfer", format!(r#""bytes":{bytes}"#)),
        Activity::DeviceWait => ("device_wait", String::new()),
        Activity::DeviceHold => ("device_hold", String::new()),
        Activity::Upload(bytes) => ("upload", format!(r#""bytes":{bytes}"#)),
        Activity::Download(bytes) => ("download", format!(r#""bytes":{bytes}"#)),
        Activity::Spill(bytes) => ("spill", format!(r#""bytes":{bytes}"#)),
    };
    ActivityEvent { name, args }
}

fn task_args(id: usize, task: &TaskRun, in_use: &[ZoneId]) -> impl Display {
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
        f.write_char('}')
    })
}

fn label(what: &str, pid: usize, tid: usize, name: &str) -> String {
    format!(
        r#"{{"name":"{what}_name","ph":"M","pid":{pid},"tid":{tid},"args":{{"name":"{name}"}}}}"#
    )
}

fn interval(start: u64, end: u64) -> impl Display {
    Show(move |f| write!(f, r#""ph":"X","ts":{},"dur":{}"#, micros(start), micros(end - start)))
}

fn micros(ns: u64) -> impl Display {
    Show(move |f| write!(f, "{}.{:03}", ns / 1000, ns % 1000))
}

fn list(items: impl Iterator<Item = impl Display> + Clone) -> impl Display {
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

fn quoted(text: &str) -> impl Display {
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
struct Show<F: Fn(&mut fmt::Formatter<'_>) -> fmt::Result>(F);

impl<F: Fn(&mut fmt::Formatter<'_>) -> fmt::Result> Display for Show<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0(f)
    }
}
