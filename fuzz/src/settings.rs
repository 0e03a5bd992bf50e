//! The texts that configure a runtime, a benchmark or the simulator.

use neardag::Runtime;
use neardag::internal::set_option;
use neardag::topology::Topology;
use neardag_lab::internal::{parse_rate, parse_time};
use neardag_lab::{Kernel, Parameters, Pattern, Workload};

use crate::graphs::simulate;
use crate::{Parser, as_bytes, in_file};

/// Sizes, times, names, a runtime's options, built-in workloads and parameter files.
pub(crate) const OPTIONS: Parser =
    Parser { name: "options", samples: options, accepts: accepts_option };

fn options() -> Vec<Vec<u8>> {
    as_bytes([
        "1.5 MiB",
        "2us",
        "stencil_1d",
        "placement=zone:1",
        "receive_near=zone:1",
        "peer_timeout=2.5",
        "cholesky:64/16",
        "lu:64/16",
        "nearest:4x3/4KiB/2us/r2",
        "link_gb_s = 50\n",
    ])
}

fn accepts_option(input: &[u8]) -> bool {
    let text = &*String::from_utf8_lossy(input);
    let option = text.split_once('=');
    let verdicts = [
        neardag::parse_bytes(text).is_some(),
        parse_time(text).is_ok(),
        parse_rate(text).is_ok(),
        text.parse::<Pattern>().is_ok(),
        text.parse::<Kernel>().is_ok(),
        option.is_some_and(|(name, value)| set_option(Runtime::builder(), name, value).is_ok()),
        Parameters::parse(text).is_ok(),
        !may_be_large(text) && simulate(Workload::built_in(text, &Parameters::default())),
    ];
    verdicts.contains(&true)
}

/// Whether a built-in workload may be within the limits, and yet have millions of tasks, which take seconds to make.
/// Larger numbers are still tried, since they must be refused quickly.
fn may_be_large(text: &str) -> bool {
    let mut numbers =
        text.split(|c: char| !c.is_ascii_digit()).filter_map(|word| word.parse().ok());
    numbers.any(|number: u64| (100..1 << 32).contains(&number))
}

/// Synthetic strings and XML files, which we check and trim before hwloc reads them.
pub(crate) const TOPOLOGIES: Parser = Parser {
    name: "topologies",
    samples: || {
        as_bytes([
            "pack:2 [numa(memory=1GB)] l3:2 core:2 pu:2",
            "group:2 [numa] core:3 pu:0x2",
            XML,
        ])
    },
    accepts: |input| {
        Topology::synthetic(&String::from_utf8_lossy(input)).is_ok()
            || in_file(input, |path| Topology::from_xml_file(path).is_ok())
    },
};

const XML: &str = include_str!("two-zones.xml");
