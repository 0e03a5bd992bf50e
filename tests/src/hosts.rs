//! Two network namespaces of our own, joined by virtual cables named `wire0`, `wire1` and so on.

use std::ffi::OsStr;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// One cable.
#[derive(Clone, Copy, Debug)]
pub struct Cable {
    /// The cable's ends are in 10.77.SUBNET.0/24.
    pub subnet: u8,
    /// The rate that the cable is held to, if any.
    pub megabits: Option<u32>,
}

impl Cable {
    /// One cable, as fast as the kernel.
    pub const ONE: &[Self] = &[Self { subnet: 0, megabits: None }];
    /// Two cables in separate subnets, as fast as the kernel.
    pub const TWO: &[Self] = &[Self::ONE[0], Self { subnet: 1, megabits: None }];

    /// Cables of these rates, in separate subnets.
    pub fn shaped(megabits: &[u32]) -> Vec<Self> {
        megabits
            .iter()
            .zip(0..)
            .map(|(&rate, subnet)| Self { subnet, megabits: Some(rate) })
            .collect()
    }
}

/// The two namespaces, which are removed when this is dropped.
#[derive(Debug)]
pub struct Hosts {
    names: [String; 2],
    cables: usize,
}

fn ip(arguments: &str) -> Option<String> {
    let output = Command::new("ip").args(arguments.split(' ')).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

impl Hosts {
    /// Makes the namespaces, or gives `None` where namespaces cannot be made, or cables shaped.
    pub fn new(cables: &[Cable]) -> Option<Self> {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let stem = format!("neardag-{}-{}", std::process::id(), COUNT.fetch_add(1, Relaxed));
        let hosts =
            Self { names: ["a", "b"].map(|side| format!("{stem}{side}")), cables: cables.len() };
        for name in &hosts.names {
            ip(&format!("netns add {name}"))
                .and_then(|_| ip(&format!("-n {name} link set lo up")))?;
        }
        for (index, Cable { subnet, megabits }) in cables.iter().enumerate() {
            let wire = format!("wire{index}");
            let other = &hosts.names[1];
            hosts
                .run(0, &format!("ip link add {wire} type veth peer name {wire} netns {other}"))?;
            for side in 0..2 {
                let host = 2 * index + side + 1;
                hosts.run(side, &format!("ip addr add 10.77.{subnet}.{host}/24 dev {wire}"))?;
                hosts.run(side, &format!("ip link set {wire} up"))?;
                if let Some(rate) = megabits {
                    let shape = format!("tbf rate {rate}mbit burst 256k latency 50ms");
                    hosts.run(side, &format!("tc qdisc add dev {wire} root {shape}"))?;
                }
            }
        }
        let is_up = |side| {
            hosts
                .run(side, "ip link")
                .is_some_and(|all| all.matches("state UP").count() == cables.len())
        };
        (0..2).all(|side| (0..1000).any(|_| is_up(side))).then_some(hosts)
    }

    /// As [`new`](Self::new), but on failure also says that the calling test is skipped.
    pub fn or_skip(cables: &[Cable]) -> Option<Self> {
        Self::new(cables).or_else(|| {
            let test = std::thread::current().name().unwrap_or_default().to_owned();
            let note = format!("SKIPPED {test} over TCP: cannot make network namespaces\n");
            _ = std::io::Write::write_all(&mut std::io::stderr(), note.as_bytes());
            None
        })
    }

    /// The namespaces' names, for `ip netns exec`.
    pub fn names(&self) -> &[String; 2] {
        &self.names
    }

    /// Runs a command on one side, and gives its output if it succeeds.
    pub fn run(&self, side: usize, command: &str) -> Option<String> {
        ip(&format!("netns exec {} {command}", self.names[side]))
    }

    /// Starts to describe a program on one side, which UCX is to reach by every cable.
    pub fn command(&self, side: usize, program: impl AsRef<OsStr>) -> Command {
        let wires: Vec<_> = (0..self.cables).map(|index| format!("wire{index}")).collect();
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &self.names[side]]).arg(program);
        command.env("UCX_NET_DEVICES", wires.join(","));
        command
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        self.names.iter().for_each(|name| _ = ip(&format!("netns delete {name}")));
    }
}

/// Describes one rank of a job that meets in `folder`. With hosts, the odd ranks are on the second;
/// otherwise all are here, and may use the loopback only.
pub fn rank_command(
    hosts: Option<&Hosts>,
    program: impl AsRef<OsStr>,
    (rank, size): (usize, usize),
    folder: &std::path::Path,
) -> Command {
    let mut command = match hosts {
        Some(hosts) => hosts.command(rank % 2, program),
        None => Command::new(program),
    };
    command.envs(hosts.is_none().then_some(("UCX_NET_DEVICES", "lo")));
    command.env("NEARDAG_RANK", rank.to_string()).env("NEARDAG_SIZE", size.to_string());
    command.env("NEARDAG_DIRECTORY", folder.join("job"));
    command
}
