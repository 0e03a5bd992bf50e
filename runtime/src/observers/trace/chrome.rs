//! Writes a trace as Chrome's trace events, which Perfetto opens. `docs/tracing.md` has the keys.
#![forbid(unsafe_code)]

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt::Display;
use std::io::{self, Write};

use super::chrome_args::{
    ActivityEvent, Show, describe, list, micros, optional, quoted, task_args,
};
use super::crossing::ClockOffset;
use super::model::{Activity, Span, Trace, WorkerSite};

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
            let rank = Some(site.rank).filter(|&rank| rank > 0);
            Show(move |f| {
                let WorkerSite { socket, zone, .. } = site;
                let rank = optional("rank", rank);
                write!(f, r#"{{"socket":{socket},"zone":{zone}{rank}{device}{borrowed}}}"#)
            })
        });
        let run = (self.run > 0).then(|| format!("\"{:016x}\"", self.run));
        let clock = self.clock.map(|ClockOffset { peer, ahead_ns, error_ns }| {
            format!(r#"{{"peer":{peer},"ahead_ns":{ahead_ns},"error_ns":{error_ns}}}"#)
        });
        write!(
            out,
            r#"{{"displayTimeUnit":"ns","otherData":{{"format":"{FORMAT}","version":{FORMAT_VERSION},"rank":{},"ranks":{},"began":"{}","simulated":{},"locality_assumed":{},"scheduler":{},"placement":{},"window":{},"dropped":{},"zones":{},"workers":[{}]{}{}}},"#,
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
            optional("run", run),
            optional("clock", clock),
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
                let rank =
                    if site.rank > 0 { format!("rank {}, ", site.rank) } else { String::new() };
                let name = format!("{rank}socket {}, zone {}", site.socket, site.zone);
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
        let mut free_at = BinaryHeap::<Reverse<(u64, usize)>>::new();
        for span @ Span { activity, worker, start_ns: start, end_ns: end, .. } in &self.spans {
            let ActivityEvent { name, mut args } = describe(span);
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
                let is_free = free_at.peek().is_some_and(|Reverse((free, _))| free <= start);
                let reused = if is_free { free_at.pop() } else { None };
                let track = reused.map_or(free_at.len(), |Reverse((_, track))| track);
                free_at.push(Reverse((*end, track)));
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

fn label(what: &str, pid: usize, tid: usize, name: &str) -> String {
    format!(
        r#"{{"name":"{what}_name","ph":"M","pid":{pid},"tid":{tid},"args":{{"name":"{name}"}}}}"#
    )
}

fn interval(start: u64, end: u64) -> impl Display {
    Show(move |f| write!(f, r#""ph":"X","ts":{},"dur":{}"#, micros(start), micros(end - start)))
}
