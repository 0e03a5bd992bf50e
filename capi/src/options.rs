//! Reads a runtime's options from text such as `workers=2; scheduler=ws`.
#![forbid(unsafe_code)]

use std::time::Duration;

use neardag::Builder;
use neardag::parse_bytes;

use crate::status::{Failure, NEARDAG_CONFIG, Result};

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

const OPTIONS: [(&str, Setter); 16] = [
    ("workers", |b, v| Ok(b.workers(parsed(v)?))),
    ("scheduler", |b, v| Ok(b.scheduler(v))),
    ("placement", |b, v| Ok(b.placement(parsed(v)?))),
    ("topology", |b, v| Ok(b.topology(v))),
    ("window", |b, v| Ok(b.window(parsed(v)?))),
    ("memory_budget", |b, v| Ok(b.memory_budget(size(v)? as u64))),
    ("stack_size", |b, v| Ok(b.stack_size(size(v)?))),
    ("submitter_works", |b, v| Ok(b.submitter_works(parsed(v)?))),
    ("trace", |b, v| Ok(b.trace(v))),
    ("trace_budget", |b, v| Ok(b.trace_budget(size(v)?))),
    ("receive_near", |b, v| Ok(b.receive_near(parsed(v)?))),
    ("peer_timeout", |b, v| Ok(b.peer_timeout(seconds(v)?))),
    ("stall_after", |b, v| Ok(b.stall_after(seconds(v)?))),
    ("copy_bytes", |b, v| Ok(b.copy_bytes(size(v)?))),
    ("rendezvous_bytes", |b, v| Ok(b.rendezvous_bytes(size(v)?))),
    ("merge_bytes", |b, v| Ok(b.merge_bytes(size(v)?))),
];

pub(crate) fn builder(options: &str) -> Result<Builder> {
    let mut options = options.split(';').map(str::trim).filter(|option| !option.is_empty());
    // C has no device bodies, so a variable is not to start a device.
    options.try_fold(Builder::default().device("none"), |builder, option| {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        let set = OPTIONS.iter().find(|(known, _)| *known == name.trim());
        let set =
            set.ok_or_else(|| format!("choose from: {}", OPTIONS.map(|(name, _)| name).join(", ")));
        set.and_then(|(_, set)| set(builder, value.trim())).map_err(|cause| {
            Failure::new(
                NEARDAG_CONFIG,
                format!("the option {option:?} is not acceptable: {cause}"),
            )
        })
    })
}
