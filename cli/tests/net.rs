//! `neardag net`, on one host and on two.

use std::process::Stdio;

use neardag_tests::hosts::{Cable, Hosts, rank_command};
use serde_json::{Value, json};

/// Rank 0's standard output.
fn net(
    hosts: Option<&Hosts>,
    ranks: usize,
    arguments: &[&str],
    variables: &[(&str, &str)],
) -> String {
    let folder = tempfile::tempdir().unwrap();
    let start = |rank| {
        let mut command = rank_command(hosts, "timeout", (rank, ranks), folder.path());
        command.args(["200", env!("CARGO_BIN_EXE_neardag"), "net"]).args(arguments);
        command.envs(variables.iter().copied()).stdout(Stdio::piped()).spawn().unwrap()
    };
    let children: Vec<_> = (0..ranks).map(start).collect();
    let outputs: Vec<_> =
        children.into_iter().map(|child| child.wait_with_output().unwrap()).collect();
    assert!(outputs.iter().all(|output| output.status.success()), "{outputs:?}");
    String::from_utf8(outputs[0].stdout.clone()).unwrap()
}

/// The report, and its findings on rank 0 other than that both hosts are really one.
fn on_hosts(hosts: &Hosts, variables: &[(&str, &str)]) -> (Value, Vec<String>) {
    let report: Value = serde_json::from_str(&net(Some(hosts), 2, &["--json"], variables)).unwrap();
    let findings = report["findings"].as_array().unwrap().iter();
    let findings =
        findings.filter(|found| found["rank"] == 0 && found["kind"] != "tcp-on-one-host");
    let findings = findings.map(|found| format!("{} {}", found["kind"], found["cause"])).collect();
    (report, findings)
}

#[test]
fn each_peer_is_measured_and_the_sweep_is_drawn() {
    let plot = tempfile::NamedTempFile::new().unwrap();
    let arguments = ["--json", "--bytes", "64KiB", "--plot", plot.path().to_str().unwrap()];
    let report: Value = serde_json::from_str(&net(None, 3, &arguments, &[])).unwrap();
    for (peer, rank) in report["peers"].as_array().unwrap().iter().zip(1..) {
        assert_eq!(
            [&peer["rank"], &peer["transport"], &peer["rails"][0]["share"]],
            [&json!(rank), &json!("shm"), &json!(1.0)]
        );
        assert!(["latency_us", "bandwidth_mb_s"].iter().all(|key| peer[key].as_f64() > Some(0.0)));
    }
    assert_eq!((&report["peers"][1]["rank"], &report["findings"]), (&json!(2), &json!([])));
    let sweep = &report["sweeps"][0];
    assert!(sweep["copy_bytes"].as_u64() <= sweep["rendezvous_bytes"].as_u64());
    assert!(sweep["points"][16]["segmented_us"]["zero_copy"].as_f64() > Some(0.0), "{sweep}");
    assert!(std::fs::read_to_string(plot).unwrap().contains("shm, in 6 segments"));
}

#[test]
fn tcp_on_one_host_is_named_with_its_cure() {
    let text = net(None, 2, &[], &[("UCX_TLS", "tcp")]);
    assert!(
        text.contains("over TCP: UCX_TLS is tcp") && text.contains("Cure: unset UCX_TLS"),
        "{text}"
    );
}

#[test]
fn two_sound_links_share_the_bytes_and_each_fault_of_theirs_is_named() {
    let Some(hosts) = Hosts::or_skip(&Cable::shaped(&[100, 100])) else { return };
    let (report, findings) = on_hosts(&hosts, &[]);
    let rails = report["peers"][0]["rails"].as_array().unwrap();
    assert!(
        rails.len() == 2 && rails.iter().all(|rail| rail["share"].as_f64() > Some(0.2)),
        "{report}"
    );
    assert!(findings.is_empty(), "{findings:?}");

    hosts.run(0, "sysctl -w net.ipv4.conf.wire1.arp_filter=1").unwrap();
    let (_, findings) = on_hosts(&hosts, &[("UCX_NET_DEVICES", "wire0,wire1,wire7")]);
    assert_eq!(findings.len(), 2, "{findings:?}");
    assert!(findings[0].contains("\"idle-link\" \"wire7 carried nothing, as it is missing"));
    assert!(findings[1].contains("\"arp-filter\" \"arp_filter is 1 on wire1"));
}

#[test]
fn two_cards_in_one_subnet_are_named() {
    let Some(hosts) = Hosts::or_skip(&[Cable::ONE[0]; 2]) else { return };
    let (_, findings) = on_hosts(&hosts, &[]);
    assert!(findings.len() == 1 && findings[0].contains("shared-subnet"), "{findings:?}");
}
