//! Reads a runtime's options from text such as `workers=2; scheduler=ws`.
#![forbid(unsafe_code)]

use std::time::Duration;

use neardag::Builder;
use neardag::parse_bytes;

use crate::status::{Failure, NEARDAG_CONFIG, Result};

/// Parses one option's value, and gives it to a builder.
type Setter = fn(Builder, &str) -> std::result::Result<Builder, String>;

fn parsed<T: std::str::FromStr<Err: std::fmt::Display>>(
    text: &str,
) -> std::result::Result<T, String> {
    text.parse().map_err(|cause: T::Err| cause.to_string())
}

fn size(text: &str) -> std::result::Result<usize, &'static str> {
    parse_bytes(text).ok_or("expected a size such as 4096 or 8k")
}

fn seconds(text: &str) -> std::result::Result<Duration, String> {
    Duration::try_from_secs_f64(parsed(text)?).map_err(|cause| cause.to_string())
}

fn device_from_environment() -> String {
    std::env::var("NEARDAG_DEVICE")
        .ok()
        .filter(|name| !name.is_empty())
        .unwrap_or_else(|| "none".into())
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

/// A builder with the options in a text.
pub(crate) fn builder(options: &str) -> Result<Builder> {
    // Most C programs have no device bodies, so the variable starts a device only for one that asks.
    let mut builder = Builder::default().device("none");
    for option in options.split(';').map(str::trim).filter(|option| !option.is_empty()) {
        let refusal = |cause: String| {
            Failure::new(
                NEARDAG_CONFIG,
                format!("the option {option:?} is not acceptable: {cause}"),
            )
        };
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        let Some((_, set)) = OPTIONS.iter().find(|(known, _)| *known == name.trim()) else {
            let names = OPTIONS.map(|(name, _)| name).join(", ");
            return Err(refusal(format!("choose from: {names}")));
        };
        builder = set(builder, value.trim()).map_err(refusal)?;
    }
    Ok(builder)
}
