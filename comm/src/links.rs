//! Decides which TCP interfaces of two ranks may form links. Both ranks work that out alike.
#![forbid(unsafe_code)]

use crate::wire::wire;

/// More links than this to one peer are not used. Each costs a UCX context.
const MOST_LINKS: usize = 8;

/// A network interface that is up and has an IPv4 address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Interface {
    pub(crate) name: String,
    pub(crate) address: u32,
    pub(crate) mask: u32,
    /// The interface's nominal speed; zero if it is unknown.
    pub(crate) megabits: u32,
    /// Whether the interface has the default route.
    pub(crate) is_default: bool,
}
wire!(struct Interface { name, address, mask, megabits, is_default });

impl Interface {
    pub(crate) fn shares_subnet(&self, other: &Self) -> bool {
        (self.address ^ other.address) & (self.mask | other.mask) == 0
    }
}

/// The interfaces that `UCX_NET_DEVICES` names, unless it says `all` or only leaves some out.
pub(crate) fn listed(devices: Option<&str>) -> Option<Vec<&str>> {
    let devices = devices.filter(|&devices| devices != "all" && !devices.starts_with('^'))?;
    Some(devices.split(',').map(str::trim).collect())
}

/// The interfaces of `all` that we may drive one by one. There are none if UCX has RDMA to use, or
/// if the user has told UCX how many rails to use, or to do without TCP. `variable` reads one of
/// UCX's variables.
pub(crate) fn usable(
    mut all: Vec<Interface>,
    has_rdma: bool,
    variable: impl Fn(&str) -> Option<String>,
) -> Vec<Interface> {
    let names = |list: &str, name: &str| list.split(',').any(|own| own.trim() == name);
    let allows = |list: &Option<String>, name: &str| {
        list.as_deref().is_none_or(|list| match list.strip_prefix('^') {
            Some(excluded) => !names(excluded, name),
            None => list == "all" || names(list, name),
        })
    };
    let devices = variable("NET_DEVICES");
    let transports = variable("TLS");
    // Only an RDMA device has a colon in its name, as `mlx5_0:1` does.
    let only_tcp = listed(devices.as_deref()).is_some_and(|all| !all.concat().contains(':'))
        || listed(transports.as_deref())
            .is_some_and(|all| all.iter().all(|name| ["tcp", "self", "sm", "shm"].contains(name)));
    let counts_rails = ["MAX_RNDV_RAILS", "MAX_EAGER_RAILS"].iter().any(|&v| variable(v).is_some());
    let ours = (only_tcp || !has_rdma) && !counts_rails && allows(&transports, "tcp");
    all.retain(|interface| ours && allows(&devices, &interface.name));
    all
}

/// Pairs a lower rank's interfaces with a higher rank's, each at most once, and gives their indices.
///
/// Interfaces in one subnet pair up, and so do the two with the default routes. An address that both
/// ranks have, as container bridges do, leads nowhere. The result is empty, which leaves the choice
/// to UCX, if neither rank has more than one interface. Otherwise UCX would take a bridge as
/// readily as a card.
pub(crate) fn pair(lower: &[Interface], higher: &[Interface]) -> Vec<[usize; 2]> {
    if lower.len() <= 1 && higher.len() <= 1 {
        return Vec::new();
    }
    let has = |side: &[Interface], own: &Interface| side.iter().any(|i| i.address == own.address);
    let mut pairs: Vec<[usize; 2]> = Vec::new();
    for (a, own) in lower.iter().enumerate().filter(|(_, own)| !has(higher, own)) {
        let fits = |&b: &usize| {
            own.shares_subnet(&higher[b])
                && !has(lower, &higher[b])
                && pairs.iter().all(|pair| pair[1] != b)
        };
        if let Some(b) = (0..higher.len()).find(fits) {
            pairs.push([a, b]);
        }
    }
    let routed = [lower, higher].map(|side| side.iter().position(|own| own.is_default));
    if let [Some(a), Some(b)] = routed
        && !has(higher, &lower[a])
        && pairs.iter().all(|pair| pair[0] != a && pair[1] != b)
    {
        pairs.push([a, b]);
    }
    pairs.truncate(MOST_LINKS);
    pairs
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// `eth0`, `eth1` and so on, at 10.0.SUBNET.HOST/24.
    pub(crate) fn host(addresses: &[[u8; 2]]) -> Vec<Interface> {
        let interface = |(index, &[subnet, host]): (usize, &[u8; 2])| Interface {
            name: format!("eth{index}"),
            address: u32::from_be_bytes([10, 0, subnet, host]),
            mask: !0xff,
            megabits: 0,
            is_default: index == 2,
        };
        addresses.iter().enumerate().map(interface).collect()
    }

    #[test]
    fn interfaces_pair_within_subnets_and_never_with_their_own_address() {
        let pairs = |a: &[[u8; 2]], b: &[[u8; 2]]| pair(&host(a), &host(b));
        assert_eq!(pairs(&[[1, 1], [2, 1], [3, 1]], &[[2, 2], [1, 2]]), [[0, 1], [1, 0]]);
        assert_eq!(pairs(&[[1, 1], [1, 3]], &[[1, 2], [1, 4]]), [[0, 0], [1, 1]]);
        assert_eq!(pairs(&[[17, 1], [1, 1]], &[[17, 1], [1, 2]]), [[1, 1]]);
        assert_eq!(pairs(&[[1, 1], [2, 1], [3, 1]], &[[4, 2], [5, 2], [6, 2]]), [[2, 2]]);
        assert!(pairs(&[[1, 1]], &[[1, 2]]).is_empty());
    }

    #[test]
    fn the_user_and_rdma_decide_which_interfaces_are_ours() {
        let count = |has_rdma, name: &str, value: &str| {
            let all = host(&[[1, 1], [2, 1], [3, 1]]);
            usable(all, has_rdma, |own| (own == name).then(|| value.into())).len()
        };
        for (has_rdma, name, value, expected) in [
            (false, "", "", 3),
            (true, "", "", 0),
            (true, "TLS", "tcp,self", 3),
            (false, "TLS", "^tcp", 0),
            (true, "NET_DEVICES", "eth0,eth2", 2),
            (true, "NET_DEVICES", "eth0,eth2,mlx5_0:1", 0),
            (false, "NET_DEVICES", "^eth1", 2),
            (false, "MAX_RNDV_RAILS", "1", 0),
        ] {
            assert_eq!(count(has_rdma, name, value), expected, "{name}={value}");
        }
    }
}
