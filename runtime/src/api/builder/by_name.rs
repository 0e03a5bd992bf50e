//! Sets an option by its name and a text, for the bindings to other languages.
#![forbid(unsafe_code)]

use std::time::Duration;

use neardag_support::{parse_bytes, variable};

use super::Builder;

/// Parses one option's value, and gives it to a builder.
type Setter = fn(Builder, &str) -> Result<Builder, String>;

fn parsed<T: std::str::FromStr<Err: std::fmt::Display>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|cause: T::Err| cause.to_string())
}

fn size(text: &str) -> Result<usize, &'static str> {
    parse_bytes(text).ok_or("expected a size such as 4096 or 8k")
}

fn seconds(text: &str) -> Result<Duration, String> {
    Duration::try_from_secs_f64(parsed(text)?).map_err(|cause| cause.to_string())
}

fn device_from_environment() -> String {
    variable("NEARDAG_DEVICE").unwrap_or_else(|| "none".into())
}

const OPTIONS: [(&str, Setter); 22] = [
    ("workers", |b, v| Ok(b.workers(parsed(v)?))),
    ("scheduler", |b, v| Ok(b.scheduler(v))),
    ("placement", |b, v| Ok(b.placement(parsed(v)?))),
    ("topology", |b, v| Ok(b.topology(v))),
    ("window", |b, v| Ok(b.window(parsed(v)?))),
    ("memory_budget", |b, v| Ok(b.memory_budget(size(v)? as u64))),
    ("spill_folder", |b, v| Ok(b.spill_folder(v))),
    ("stack_size", |b, v| Ok(b.stack_size(size(v)?))),
    ("submitter_works", |b, v| Ok(b.submitter_works(parsed(v)?))),
    ("trace", |b, v| Ok(b.trace(v))),
    ("trace_budget", |b, v| Ok(b.trace_budget(size(v)?))),
    ("receive_near", |b, v| Ok(b.receive_near(parsed(v)?))),
    ("lend_cores", |b, v| Ok(b.lend_cores(parsed(v)?))),
    ("peer_timeout", |b, v| Ok(b.peer_timeout(seconds(v)?))),
    ("stall_after", |b, v| Ok(b.stall_after(seconds(v)?))),
    ("copy_bytes", |b, v| Ok(b.copy_bytes(size(v)?))),
    ("rendezvous_bytes", |b, v| Ok(b.rendezvous_bytes(size(v)?))),
    ("merge_bytes", |b, v| Ok(b.merge_bytes(size(v)?))),
    ("blocking_threads", |b, v| Ok(b.blocking_threads(parsed(v)?))),
    ("device", |b, v| Ok(b.device(if v == "env" { device_from_environment() } else { v.into() }))),
    ("device_memory", |b, v| Ok(b.device_memory(size(v)? as u64))),
    ("device_permits", |b, v| Ok(b.device_permits(parsed(v)?))),
];

/// Gives a builder one option, or says why that is not acceptable.
pub fn set_option(builder: Builder, name: &str, value: &str) -> Result<Builder, String> {
    match OPTIONS.iter().find(|(known, _)| *known == name) {
        Some((_, set)) => set(builder, value),
        None => Err(format!("choose from: {}", OPTIONS.map(|(name, _)| name).join(", "))),
    }
}
