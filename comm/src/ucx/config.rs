//! The settings of UCX that we change, each unless the user has set it.
#![forbid(unsafe_code)]

use crate::Tuning;

/// Which peers a port is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach<'a> {
    /// The peers that share this process's host and namespaces.
    Near,
    /// All other peers.
    Far,
    /// Far peers, over TCP on the interface of this name, which the user's variables allow.
    Through(&'a str),
}

/// Keys for `ucp_config_modify`, with their values.
pub(super) fn settings(
    reach: Reach<'_>,
    version: (u32, u32),
    tuning: Tuning,
    has_rdma: bool,
    is_set: impl Fn(&str) -> bool,
) -> Vec<(String, String)> {
    let mut settings = Vec::new();
    let mut set = |key: &str, value: &str, unless: &[&str]| {
        if !unless.iter().any(|&name| is_set(name)) {
            settings.push((key.to_owned(), value.to_owned()));
        }
    };
    // Early versions know a transport's keys only without their prefix.
    let tcp = |key: &str| if version >= (1, 17) { format!("TCP_{key}") } else { key.to_owned() };
    match reach {
        Reach::Near => {
            // Without this, asking for failure detection moves peers on one host to TCP.
            set(
                "MM_ERROR_HANDLING",
                "y",
                &["MM_ERROR_HANDLING", "POSIX_ERROR_HANDLING", "SYSV_ERROR_HANDLING"],
            );
            // An RDMA card would lock memory, which a host's own ranks have no need of.
            if has_rdma {
                set("TLS", "^ib", &["TLS"]);
            }
        }
        // Shared memory would be chosen between namespaces too, where its wake-ups do not arrive.
        Reach::Far => set("TLS", "^sm", &["TLS"]),
        Reach::Through(interface) => {
            set("TLS", "tcp", &[]);
            set("NET_DEVICES", interface, &[]);
            // An interface that leads nowhere would block us for minutes.
            set(&tcp("CONN_NB"), "y", &["TCP_CONN_NB"]);
        }
    }
    // With larger segments, a mebibyte takes 30% less time on UCX 1.13, and a third on 1.22.
    if reach != Reach::Near {
        for key in ["TX_SEG_SIZE", "RX_SEG_SIZE"] {
            set(&tcp(key), "256k", &["TCP_TX_SEG_SIZE", "TCP_RX_SEG_SIZE"]);
        }
    }
    let only_tcp = matches!(reach, Reach::Through(_)) || reach == Reach::Far && !has_rdma;
    if only_tcp || tuning.copy_bytes.is_some() {
        // What we have not copied, UCX should not; nor a large batch a second time.
        let copied = tuning.on("tcp").copy_bytes.min(Tuning::default().on("tcp").copy_bytes);
        set("ZCOPY_THRESH", &(copied + 1).to_string(), &["ZCOPY_THRESH"]);
    }
    settings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_the_user_has_set_is_changed_but_for_narrowing_a_port_to_its_interface() {
        for reach in [Reach::Near, Reach::Far, Reach::Through("eth1")] {
            let keys = |set: bool| {
                let settings = settings(reach, (1, 22), Tuning::default(), false, |_| set);
                settings.into_iter().map(|(key, _)| key).collect::<Vec<_>>()
            };
            let narrowing = if let Reach::Through(_) = reach { 2 } else { 0 };
            assert_eq!(keys(true), ["TLS", "NET_DEVICES"][..narrowing]);
            assert!(keys(false).len() > narrowing);
        }
    }
}
