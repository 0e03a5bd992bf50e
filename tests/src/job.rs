//! Runs a test as a job of real processes.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Ranks spin briefly when idle, so several jobs at once would only slow each other.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
const LONGEST: Duration = Duration::from_secs(300);
const EXPECTED: &str = "NEARDAG_TEST_TRANSPORT";

/// Two network namespaces of our own, joined by a virtual cable.
struct Namespaces([String; 2]);

fn ip(arguments: &str) -> bool {
    Command::new("ip")
        .args(arguments.split(' '))
        .output()
        .is_ok_and(|output| output.status.success())
}

impl Namespaces {
    fn new() -> Option<Self> {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let stem = format!("neardag-{}-{}", std::process::id(), COUNT.fetch_add(1, Relaxed));
        let both = Self(["a", "b"].map(|side| format!("{stem}{side}")));
        let [a, b] = &both.0;
        let cable = format!("-n {a} link add wire type veth peer name wire netns {b}");
        let made = both.0.iter().all(|name| ip(&format!("netns add {name}"))) && ip(&cable);
        let configure = |(name, host): (&String, u8)| {
            let address = format!("addr add 10.77.0.{host}/24 dev wire");
            [&address, "link set wire up", "link set lo up"]
                .iter()
                .all(|what| ip(&format!("-n {name} {what}")))
        };
        let is_up = |name: &String| {
            let state = || Command::new("ip").args(["-n", name, "link", "show", "wire"]).output();
            (0..1000).any(|_| {
                state()
                    .is_ok_and(|state| String::from_utf8_lossy(&state.stdout).contains("state UP"))
            })
        };
        (made && both.0.iter().zip(1..).all(configure) && both.0.iter().all(is_up)).then_some(both)
    }
}

impl Drop for Namespaces {
    fn drop(&mut self) {
        self.0.iter().for_each(|name| _ = ip(&format!("netns delete {name}")));
    }
}

/// How to run a test on several ranks.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    /// How many.
    pub ranks: usize,
    /// A rank that is meant to die or stop. It is neither reaped nor killed until the rest are done.
    pub victim: Option<usize>,
    /// Whether to run it again with the odd ranks in another network namespace.
    pub over_tcp: bool,
}

/// The transport that the job expects between an even rank and an odd one.
pub fn expected_transport() -> String {
    std::env::var(EXPECTED).unwrap()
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
        assert!(start.elapsed() < LONGEST / 4, "nobody has signalled {name}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Runs the calling test's `body` on `ranks` ranks, over shared memory and then over TCP.
pub fn on_ranks(ranks: usize, body: impl FnOnce(usize)) {
    Job { ranks, victim: None, over_tcp: true }.run(body);
}

impl Job {
    /// Runs the calling test's `body` in each of the job's processes, with its rank.
    pub fn run(self, body: impl FnOnce(usize)) {
        if std::env::var_os(EXPECTED).is_some() {
            return body(std::env::var("NEARDAG_RANK").unwrap().parse().unwrap());
        }
        let _turn = ONE_AT_A_TIME.lock();
        self.launch(None);
        match self.over_tcp.then(Namespaces::new) {
            Some(Some(namespaces)) => self.launch(Some(&namespaces)),
            Some(None) => {
                _ = writeln!(
                    std::io::stderr(),
                    "SKIPPED {} over TCP: cannot make network namespaces",
                    test_name()
                )
            }
            None => {}
        }
    }

    fn launch(self, namespaces: Option<&Namespaces>) {
        let (folder, transport) =
            (tempfile::tempdir().unwrap(), if namespaces.is_some() { "tcp" } else { "shm" });
        let log = |rank: usize| folder.path().join(format!("log.{rank}"));
        let start = |rank: usize| {
            let mut command = Command::new(if namespaces.is_some() { "ip" } else { "env" });
            command.args(namespaces.iter().flat_map(|both| ["netns", "exec", &both.0[rank % 2]]));
            command.arg(std::env::current_exe().unwrap()).args([
                &test_name(),
                "--exact",
                "--nocapture",
                "--include-ignored",
            ]);
            command
                .env("NEARDAG_RANK", rank.to_string())
                .env("NEARDAG_SIZE", self.ranks.to_string());
            command.env("NEARDAG_DIRECTORY", folder.path().join("job")).env(EXPECTED, transport);
            command.env("UCX_NET_DEVICES", if namespaces.is_some() { "wire" } else { "lo" });
            let log = std::fs::File::create(log(rank)).unwrap();
            command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap()
        };
        let (mut children, began): (Vec<Child>, _) =
            ((0..self.ranks).map(start).collect(), Instant::now());
        let survivors = || (0..self.ranks).filter(|&rank| Some(rank) != self.victim);
        while began.elapsed() < LONGEST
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
            "over {transport}, the ranks ended with {ended:?}:\n{}",
            logs.join("\n-----\n")
        );
    }
}

fn test_name() -> String {
    std::thread::current().name().unwrap().to_owned()
}
