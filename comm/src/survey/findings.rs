//! Tells, from what a rank has seen, what is wrong with its network. Nothing here does I/O.

use crate::Rank;
use crate::links::Interface;
use crate::wire::wire;

/// A link that has carried less than this has had heartbeats at most.
const IDLE_BYTES: u64 = 32 << 10;
/// Nothing is concluded from less traffic than this.
const TELLING_BYTES: u64 = 1 << 20;

/// Something that slows a rank's messages down.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The rank that made the finding.
    pub rank: Rank,
    /// `tcp-on-one-host`, `idle-link`, `shared-subnet`, `arp-filter`, `far-thread` or `slingshot`.
    pub kind: String,
    /// What is wrong.
    pub cause: String,
    /// What to do.
    pub cure: String,
}
wire!(struct Finding { rank, kind, cause, cure });

/// An interface that the user has listed, or that has a link.
pub(super) struct CandidateInterface {
    pub(super) name: String,
    /// `None` if the interface is down, missing or without an address.
    pub(super) interface: Option<Interface>,
    pub(super) has_link: bool,
    /// What we have sent on the interface's link.
    pub(super) given_bytes: u64,
    /// What the kernel has sent by the interface meanwhile.
    pub(super) carried_bytes: u64,
    pub(super) filters_arp: bool,
}

/// What one rank has seen during a survey.
#[derive(Default)]
pub(super) struct Facts {
    pub(super) rank: Rank,
    /// A peer on this host that is reached over TCP, and why.
    pub(super) neighbour_by_tcp: Option<(Rank, String)>,
    /// Whether the host has a Slingshot card, and a peer is reached over TCP.
    pub(super) bypasses_slingshot: bool,
    pub(super) candidates: Vec<CandidateInterface>,
    /// The card's zone, and the nearest that the rank has a core on, if they differ.
    pub(super) far_thread: Option<(usize, usize)>,
}

/// Everything that `facts` show to be wrong.
pub(super) fn diagnose(facts: &Facts) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut find = |kind: &str, cause: String, cure: String| {
        findings.push(Finding { rank: facts.rank, kind: kind.into(), cause, cure });
    };
    if let Some((peer, reason)) = &facts.neighbour_by_tcp {
        let cure = if reason.contains("UCX_TLS") {
            "unset UCX_TLS, or add sm to it"
        } else if reason.contains("namespaces") {
            "start the ranks of a host in one container, or share its network, IPC and process namespaces"
        } else {
            "unset UCX_MM_ERROR_HANDLING, UCX_POSIX_ERROR_HANDLING and UCX_SYSV_ERROR_HANDLING, and give /dev/shm room"
        };
        let cause = format!("rank {peer} shares this host, yet is reached over TCP: {reason}");
        find("tcp-on-one-host", cause, cure.into());
    }
    if facts.bypasses_slingshot {
        let cause =
            "this host has Slingshot, for which UCX has no transport, so traffic goes over TCP";
        let cure = "name its interfaces in UCX_NET_DEVICES, as hsn0,hsn1; and use larger tasks, or exchange data by the site's MPI";
        find("slingshot", cause.into(), cure.into());
    }
    let all = &facts.candidates;
    let is_telling = all.iter().map(|own| own.given_bytes).sum::<u64>() >= TELLING_BYTES;
    let judged = if is_telling { &all[..] } else { &[] };
    for own in judged {
        let name = &own.name;
        let idle = own.carried_bytes < IDLE_BYTES;
        let shares = |other: &&CandidateInterface| match (&own.interface, &other.interface) {
            (Some(a), Some(b)) => a != b && a.shares_subnet(b),
            _ => false,
        };
        let is_bypassed = idle || 2 * own.carried_bytes < own.given_bytes;
        if is_bypassed && let Some(CandidateInterface { name: twin, .. }) = all.iter().find(shares)
        {
            let cause = format!(
                "{name} and {twin} are in one subnet without source routing that works, so what is \
                 meant for {name} leaves by {twin}"
            );
            let cure = format!(
                "give each card a subnet of its own; or, with UCX 1.18 or later, route by source: \
                 `ip rule add from ADDRESS table N` and `ip route add SUBNET dev {name} table N`, for each card"
            );
            find("shared-subnet", cause, cure);
        } else if idle {
            let (why, cure) = match own {
                CandidateInterface { interface: None, .. } => (
                    "it is missing, down or without an IPv4 address",
                    "bring it up, or take it out of UCX_NET_DEVICES",
                ),
                CandidateInterface { has_link: false, .. } => (
                    "it has no link of its own",
                    "give the peers an interface in its subnet, and unset UCX_MAX_RNDV_RAILS and UCX_MAX_EAGER_RAILS",
                ),
                CandidateInterface { given_bytes: ..IDLE_BYTES, .. } => {
                    ("no peer has answered over it", "check its cable, switch and firewall")
                }
                _ => (
                    "the kernel routes its traffic elsewhere",
                    "see `ip route get` for a peer's address in its subnet",
                ),
            };
            find("idle-link", format!("{name} carried nothing, as {why}"), cure.into());
        }
    }
    for CandidateInterface { name, .. } in all.iter().filter(|own| own.filters_arp && all.len() > 1)
    {
        let cause = format!(
            "arp_filter is 1 on {name}, so it answers no ARP request that the kernel would route by another card"
        );
        let cure = format!(
            "sysctl -w net.ipv4.conf.all.arp_filter=0 net.ipv4.conf.{}.arp_filter=0",
            name.replace('.', "/")
        );
        find("arp-filter", cause, cure);
    }
    if let Some((card, nearest)) = facts.far_thread {
        let cause = format!(
            "the network card is on zone {card}, but this rank's nearest core, where its \
             communication thread runs, is on zone {nearest}"
        );
        let cure = format!(
            "give the rank a core on zone {card}, as mpirun's --bind-to none does; or name a nearer card in UCX_NET_DEVICES"
        );
        find("far-thread", cause, cure);
    }
    findings
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::links::tests::host;

    /// For each interface: its subnet, and the mebibytes that it was given and has carried.
    fn kinds(links: &[(u8, u64, u64)]) -> Vec<String> {
        let addresses: Vec<_> = links.iter().zip(1..).map(|(link, host)| [link.0, host]).collect();
        let candidate =
            |(interface, &(_, given, carried)): (Interface, &(u8, u64, u64))| CandidateInterface {
                name: interface.name.clone(),
                interface: Some(interface),
                has_link: true,
                given_bytes: given << 20,
                carried_bytes: carried << 20,
                filters_arp: false,
            };
        let candidates = host(&addresses).into_iter().zip(links).map(candidate).collect();
        let findings = diagnose(&Facts { candidates, ..Facts::default() });
        findings.into_iter().map(|finding| finding.kind).collect()
    }

    #[test]
    fn a_slow_link_or_a_subnet_with_source_routing_is_no_fault() {
        assert!(kinds(&[(1, 900, 900), (2, 1, 1)]).is_empty());
        assert!(kinds(&[(1, 50, 50), (1, 50, 50)]).is_empty());
        assert!(kinds(&[(1, 0, 0), (2, 0, 0)]).is_empty());
        assert_eq!(kinds(&[(1, 50, 99), (1, 50, 1)]), ["shared-subnet"]);
        assert_eq!(kinds(&[(1, 99, 99), (2, 0, 0)]), ["idle-link"]);
    }
}
