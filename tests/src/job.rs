//! Runs a test as a job of real processes.

use std::path::PathBuf;
use std::process::Child;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::hosts::{Cable, Hosts, rank_command};

/// Ranks spin briefly when idle, so several jobs at once would only slow each other.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
/// A job that has printed nothing for this long has hung. A long test prints as it goes, for a busy machine's sake.
const LONGEST_SILENCE: Duration = Duration::from_secs(300);
/// This ends a job that goes on printing.
const LONGEST: Duration = Duration::from_secs(1200);
const EXPECTED: &str = "NEARDAG_TEST_TRANSPORT";
/// Where this is set, ranks are kept from sharing memory, and must use the RDMA transport that it names.
const RDMA: &str = "NEARDAG_TEST_RDMA";

/// How to run a test on several ranks.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    /// The number of ranks.
    pub ranks: usize,
    /// A rank that is meant to die or stop. It is neither reaped nor killed until the rest are done.
    pub victim: Option<usize>,
    /// Whether to run the test again with the odd ranks in another network namespace, by one link
    /// and by two.
    pub over_tcp: bool,
}

/// The transport that the job expects between an even rank and an odd one.
pub fn expected_transport() -> String {
    std::env::var(EXPECTED).unwrap()
}

/// Whether this process is one of a job's ranks.
pub fn is_rank() -> bool {
    std::env::var_os(EXPECTED).is_some()
}

/// A folder that the job's ranks share.
pub fn folder() -> PathBuf {
    std::env::var("NEARDAG_DIRECTORY").unwrap().into()
}

/// Lets [`wait_for`] return on any rank, with no help from neardag.
pub fn signal(name: &str) {
    std::fs::write(folder().join(name), "").unwrap();
}

/// Waits until some rank has called [`signal`], and panics if none does.
pub fn wait_for(name: &str) {
    let start = Instant::now();
    while !folder().join(name).exists() {
        assert!(start.elapsed() < LONGEST_SILENCE / 4, "nobody has signalled {name}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Ends this rank at once, as a crash would. Unlike a [victim](Job::victim), there can be several such.
pub fn vanish() -> ! {
    println!("1 passed, as far as this rank was to go");
    // SAFETY: the call only ends the process.
    unsafe { libc::_exit(0) }
}

/// Runs the calling test's `body` on `ranks` ranks, over shared memory and then over TCP.
pub fn on_ranks(ranks: usize, body: impl FnOnce(usize)) {
    Job { ranks, victim: None, over_tcp: true }.run(body);
}

impl Job {
    /// Runs the calling test's `body` in each of the job's processes, with its rank.
    pub fn run(self, body: impl FnOnce(usize)) {
        let wirings: &[_] = if self.over_tcp { &[Cable::ONE, Cable::TWO] } else { &[] };
        self.run_on(true, wirings, &[], body);
    }

    /// Runs the calling test's `body` on every rank: within one host if `near`, and then on two
    /// hosts with each of `wirings`. Every run has these `variables`.
    pub fn run_on(
        self,
        near: bool,
        wirings: &[&[Cable]],
        variables: &[(&str, &str)],
        body: impl FnOnce(usize),
    ) {
        if is_rank() {
            return body(std::env::var("NEARDAG_RANK").unwrap().parse().unwrap());
        }
        if crate::is_emulated() {
            return crate::skip("the emulator cannot start its ranks");
        }
        let _turn = ONE_AT_A_TIME.lock();
        if near {
            self.launch(None, variables);
        }
        let wirings = if std::env::var_os(RDMA).is_some() { &[] } else { wirings };
        for hosts in wirings.iter().map_while(|cables| Hosts::or_skip(cables)) {
            self.launch(Some(&hosts), variables);
        }
    }

    fn launch(self, hosts: Option<&Hosts>, variables: &[(&str, &str)]) {
        let folder = tempfile::tempdir().unwrap();
        let rdma = std::env::var(RDMA).ok();
        let transport = rdma.as_deref().unwrap_or(if hosts.is_some() { "tcp" } else { "shm" });
        let log = |rank: usize| folder.path().join(format!("log.{rank}"));
        let start = |rank: usize| {
            let program = std::env::current_exe().unwrap();
            let first = if rdma.is_some() { "unshare".as_ref() } else { program.as_path() };
            let mut command = rank_command(hosts, first, (rank, self.ranks), folder.path());
            if rdma.is_some() {
                command.env_remove("UCX_NET_DEVICES").arg("--ipc").arg(&program);
            }
            command.args([&test_name(), "--exact", "--nocapture", "--include-ignored"]);
            command.env(EXPECTED, transport).envs(variables.iter().copied());
            let log = std::fs::File::create(log(rank)).unwrap();
            command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap()
        };
        let mut children: Vec<Child> = (0..self.ranks).map(start).collect();
        let began = Instant::now();
        let silence = |rank: usize| {
            let written = std::fs::metadata(log(rank)).unwrap().modified().unwrap();
            written.elapsed().unwrap_or_default()
        };
        let survivors = || (0..self.ranks).filter(|&rank| Some(rank) != self.victim);
        while began.elapsed() < LONGEST
            && (0..self.ranks).any(|rank| silence(rank) < LONGEST_SILENCE)
            && survivors().any(|rank| children[rank].try_wait().unwrap().is_none())
        {
            std::thread::sleep(Duration::from_millis(5));
        }
        let ended: Vec<_> = children
            .iter_mut()
            .map(|child| child.kill().and_then(|()| child.wait()).unwrap())
            .collect();
        let logs: Vec<_> =
            (0..self.ranks).map(|rank| std::fs::read_to_string(log(rank)).unwrap()).collect();
        let passed =
            survivors().all(|rank| ended[rank].success() && logs[rank].contains("1 passed"));
        assert!(
            passed,
            "over {transport} ({hosts:?}), the ranks ended with {ended:?} after {:.0?}:\n{}",
            began.elapsed(),
            logs.join("\n-----\n")
        );
    }
}

fn test_name() -> String {
    std::thread::current().name().unwrap().to_owned()
}
