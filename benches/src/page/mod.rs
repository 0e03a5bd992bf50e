//! Measures a machine from 1 worker to all its cores, and writes one Markdown page.
//!
//! A bundle's script runs this on machines that we have never seen. So every child process has a
//! deadline, and whatever cannot be measured is said on the page and stops nothing else.

mod cuda;
mod device;
mod document;
mod grid;
mod scaling;

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use neardag::Runtime;
use neardag::topology::internal::available_memory_bytes;

use self::document::PerformancePage;
use crate::{Options, Result};

/// The prefixes of the variables that change what a contender does.
const SETTINGS: [&str; 10] = [
    "NEARDAG_",
    "HWLOC_",
    "OMP_",
    "GOMP_",
    "KMP_",
    "OPENBLAS_",
    "RAYON_",
    "OCL_",
    "POCL_",
    "CUDA_",
];
const SET_BY_SCRIPT: [&str; 2] = ["NEARDAG_RANK=0", "NEARDAG_SIZE=1"];

/// A section of the page.
struct PageSection {
    title: &'static str,
    /// The section's share of the time. What a section does not use goes to the later ones.
    weight: u32,
    measure: fn(&mut PerformancePage<'_>, Instant) -> Result<()>,
}

/// The sections that a machine may have to skip come first, so that the others get their time.
const SECTIONS: [PageSection; 7] = [
    PageSection { title: "Machine", weight: 3, measure: machine },
    PageSection { title: "CUDA", weight: 80, measure: cuda::check },
    PageSection { title: "Device", weight: 18, measure: device::check },
    PageSection { title: "Placement", weight: 12, measure: scaling::placement },
    PageSection { title: "Cholesky", weight: 20, measure: scaling::cholesky },
    PageSection { title: "Heat", weight: 20, measure: scaling::heat },
    PageSection { title: "Granularity", weight: 27, measure: scaling::granularity },
];

pub(crate) fn write(options: &Options, file: &Path) -> Result<()> {
    let start = Instant::now();
    let budget = Duration::from_secs(options.seconds.into());
    let mut page = PerformancePage {
        options,
        topology: Runtime::builder().read_topology()?,
        problem_bytes: available_memory_bytes(Path::new("/")).unwrap_or(4 << 30) as f64 / 4.0,
        section: "",
        text: format!("# neardag {} on this machine\n", env!("CARGO_PKG_VERSION")),
        skipped: Vec::new(),
        failed: Vec::new(),
    };
    if options.quick {
        page.paragraph(
            "**This was a quick run.** It shows what works, and its figures mean little.",
        );
    }
    // Saving after each section keeps the figures of a run that is cut short.
    let save = |text: &str| {
        fs::write(file, text).map_err(|cause| format!("cannot write {}: {cause}", file.display()))
    };
    for (index, section) in SECTIONS.iter().enumerate() {
        save(&format!("{}\nThe run has not got beyond this point.\n", page.text))?;
        eprintln!("{:3} s: {}", start.elapsed().as_secs(), section.title);
        let weight_left: u32 = SECTIONS[index..].iter().map(|section| section.weight).sum();
        let share = budget.saturating_sub(start.elapsed()) * section.weight / weight_left;
        page.section = section.title;
        page.paragraph(&format!("## {}", section.title));
        if let Err(cause) = (section.measure)(&mut page, Instant::now() + share) {
            page.note_error("all of it", &*cause);
        }
    }
    page.list("Skipped", &page.skipped.clone());
    page.list("Failed", &page.failed.clone());
    page.paragraph(&format!("The run took {} s.", start.elapsed().as_secs()));
    save(&page.text)?;
    eprintln!("{:3} s: wrote {}", start.elapsed().as_secs(), file.display());
    if !page.failed.is_empty() {
        return Err("not every measurement has succeeded; the page says why".into());
    }
    Ok(())
}

fn machine(page: &mut PerformancePage<'_>, deadline: Instant) -> Result<()> {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpuinfo.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let first_word = |file| {
        let text = fs::read_to_string(file).unwrap_or_default();
        text.split_whitespace().next().unwrap_or("unknown").to_owned()
    };
    page.paragraph(&format!(
        "{}, with Linux {} and a load of {} at the start. The bundle is of {}.",
        model.map_or("An unknown processor", |(_, name)| name),
        first_word("/proc/sys/kernel/osrelease"),
        first_word("/proc/loadavg"),
        fs::read_to_string(page.options.peers.join("../VERSION"))?.trim(),
    ));
    let settings: Vec<_> = std::env::vars_os()
        .map(|(name, value)| format!("{}={}", name.display(), value.display()))
        .filter(|setting| SETTINGS.iter().any(|prefix| setting.starts_with(prefix)))
        .filter(|setting| !setting.ends_with('=') && !SET_BY_SCRIPT.contains(&setting.as_str()))
        .collect();
    if !settings.is_empty() {
        page.paragraph(&format!("Inherited settings: `{}`.", settings.join("`, `")));
    }
    for warning in page.topology.clone().warnings() {
        page.paragraph(&format!("Warning: {warning}."));
    }
    let tree = page.program().until(deadline).output("topo")?;
    page.paragraph(&format!("```text\n{tree}```"));
    page.paragraph(
        "Each figure is the median of its rounds, with their range. Each is taken in a process of \
         its own, which checks its result.",
    );
    Ok(())
}
