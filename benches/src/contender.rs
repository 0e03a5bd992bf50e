//! Who is measured, with which settings, and how a driver's output is read.

use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use crate::table::Series;
use crate::{Options, Result, child};

/// A runtime with one choice of its settings. A family is credited with its best choice.
#[derive(Clone)]
pub(crate) struct Contender {
    pub(crate) family: &'static str,
    pub(crate) setting: String,
    program: PathBuf,
    prefix: Vec<String>,
    variables: Vec<(&'static str, String)>,
    deadline: Option<Instant>,
}

/// One line of a driver's output.
pub(crate) struct Timing {
    pub(crate) seconds: f64,
    /// The time of a task's kernel alone. A job with no kernel gives another figure here, such as a
    /// checksum or a peak of memory.
    pub(crate) kernel_ns: f64,
    pub(crate) tasks_per_worker: Vec<u64>,
}

impl Timing {
    /// The share of the tasks that the least busy worker ran.
    pub(crate) fn least_share(&self) -> f64 {
        let tasks = &self.tasks_per_worker;
        tasks.iter().min().map_or(0.0, |&least| least as f64 / tasks.iter().sum::<u64>() as f64)
    }
}

impl Contender {
    /// One of the drivers in this program.
    pub(crate) fn built_in(family: &'static str, driver: &str) -> Result<Self> {
        // In a bundle, the running executable is the loader, and only `argv[0]` starts this
        // program.
        let program = std::env::args_os().next().ok_or("this program has no name")?;
        let prefix = vec!["driver".into(), driver.into()];
        Ok(Self { prefix, ..Self::new(family, program.into()) })
    }

    pub(crate) fn peer(options: &Options, family: &'static str, file: &str) -> Self {
        Self::new(family, options.peers.join(file))
    }

    fn new(family: &'static str, program: PathBuf) -> Self {
        Self {
            family,
            setting: String::new(),
            program,
            prefix: Vec::new(),
            variables: Vec::new(),
            deadline: None,
        }
    }

    /// A peer whose threads are pinned, and spin while they wait.
    pub(crate) fn openmp(options: &Options, family: &'static str, file: &str) -> Self {
        Self::peer(options, family, file)
            .with("OMP_PROC_BIND", "true")
            .with("OMP_PLACES", "cores")
            .with("OMP_WAIT_POLICY", "active")
    }

    pub(crate) fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.variables.push((name, value.to_string()));
        self
    }

    /// This contender, with each run killed if it lasts beyond `deadline`.
    pub(crate) fn until(&self, deadline: Instant) -> Self {
        Self { deadline: Some(deadline), ..self.clone() }
    }

    /// This contender on two ranks, each bound to a core.
    pub(crate) fn on_two_ranks(self) -> Self {
        let options = "--allow-run-as-root --mca oob_tcp_if_include lo --mca btl self,vader -n 2 --bind-to core";
        self.under("mpirun", options).with("UCX_NET_DEVICES", "lo")
    }

    /// This contender as started by another program, which takes these `options` first.
    pub(crate) fn under(self, starter: &str, options: &str) -> Self {
        let launch =
            options.split(' ').map(String::from).chain([self.program.display().to_string()]);
        Self { program: starter.into(), prefix: launch.chain(self.prefix).collect(), ..self }
    }

    /// This contender under each C library that could suit a library of the host's that it loads.
    ///
    /// The bundle's own C library suits libraries that were built for an older one. A newer library
    /// needs the host's, under which the bundle's programs then run too.
    pub(crate) fn under_each_c_library(&self) -> [Self; 2] {
        [self.clone(), self.clone().with("BUNDLE_LIBC", "host")]
    }

    /// neardag first, and then every peer with each setting that might be its best.
    pub(crate) fn all(options: &Options) -> Result<Vec<Self>> {
        let mut all = vec![Self::built_in("neardag", "neardag")?];
        for (family, file) in [("OpenMP, GCC", "openmp-gcc"), ("OpenMP, LLVM", "openmp-llvm")] {
            for (setting, priorities) in [("", 0), ("priorities", 256)] {
                let openmp = Self::openmp(options, family, file);
                all.push(Self {
                    setting: setting.into(),
                    ..openmp.with("OMP_MAX_TASK_PRIORITY", priorities)
                });
            }
        }
        for policy in ["lws", "ws", "eager", "prio"] {
            let starpu = Self::peer(options, "StarPU", "starpu").with("STARPU_SCHED", policy);
            let starpu =
                starpu.with("STARPU_SILENT", 1).with("STARPU_HOME", options.peers.display());
            all.push(Self { setting: policy.into(), ..starpu });
        }
        all.push(Self::peer(options, "oneTBB flow graph", "tbb"));
        all.push(Self::built_in("rayon, with barriers", "rayon")?);
        Ok(all)
    }

    pub(crate) fn name(&self) -> String {
        let Self { family, setting, .. } = self;
        if setting.is_empty() { family.to_string() } else { format!("{family} ({setting})") }
    }

    /// What the program prints when it is given these `words`.
    pub(crate) fn output(&self, words: &str) -> Result<String> {
        let mut command = Command::new(&self.program);
        command.args(&self.prefix).args(words.split_whitespace());
        command.env("OPENBLAS_NUM_THREADS", "1").envs(self.variables.iter().cloned());
        child::output(&self.name(), command, self.deadline)
    }

    /// Runs the driver, which checks its own results.
    pub(crate) fn run(&self, workers: usize, job: &str) -> Result<Vec<Timing>> {
        let output = self.output(&format!("{workers} {job}"))?;
        let timing = |line: &str| -> Result<Timing> {
            let mut words = line.split_whitespace();
            let mut number = || -> Result<f64> { Ok(words.next().ok_or("a short line")?.parse()?) };
            let seconds = number()?;
            let kernel_ns = number()?;
            Ok(Timing {
                seconds,
                kernel_ns,
                tasks_per_worker: words.map(str::parse).collect::<std::result::Result<_, _>>()?,
            })
        };
        output.lines().map(timing).collect()
    }
}

/// The figure of each of `entries` in each round, with the entries taking turns.
pub(crate) fn alternate<E, T>(
    options: &Options,
    entries: &[E],
    mut measure: impl FnMut(&E) -> Result<T>,
) -> Result<Vec<Vec<T>>> {
    let mut figures: Vec<Vec<T>> = entries.iter().map(|_| Vec::new()).collect();
    for _ in 0..options.rounds {
        for (entry, figures) in entries.iter().zip(&mut figures) {
            figures.push(measure(entry)?);
        }
    }
    Ok(figures)
}

/// For each family, in order, the index of its entry with the lowest median.
pub(crate) fn best_of_families(families: &[&str], series: &[Series]) -> Vec<usize> {
    let indices: Vec<_> = (0..families.len()).collect();
    let lowest = |family: &[usize]| {
        family.iter().copied().min_by(|&a, &b| series[a].median().total_cmp(&series[b].median()))
    };
    indices.chunk_by(|&a, &b| families[a] == families[b]).filter_map(lowest).collect()
}
