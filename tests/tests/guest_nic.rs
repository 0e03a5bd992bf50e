//! Where the communication thread runs and where data land, judged by the kernel of an emulated
//! machine whose network card is on node 1. `make test-numa` runs this.

use neardag::ranks::ReceiveNear;
use neardag::{Placement, Runtime, ZoneId};
use neardag_tests::job::Job;
use neardag_tests::{page_nodes, status_field};

#[test]
#[ignore = "runs in the emulated machine; see `make test-numa`"]
fn the_thread_is_beside_the_card_and_buffers_land_where_the_option_says() {
    Job { ranks: 2, victim: None, over_tcp: false }.run(|rank| {
        for (rule, nodes) in [
            (ReceiveNear::Consumer, [3, 0]),
            (ReceiveNear::Nic, [1, 1]),
            (ReceiveNear::Zone(ZoneId(2)), [2, 2]),
        ] {
            let rt = Runtime::builder().receive_near(rule).build().unwrap();
            let mut own = [3, 0].map(|zone| {
                rt.buffer_placed::<u8>(1 << 18, Placement::Zone(ZoneId(zone))).unwrap()
            });
            let outcome = rt.world().unwrap().scope(|s| {
                let x = s.slices::<u8>("x", |key| key as usize % 2, |_| 1 << 18);
                for ((own, node), key) in own.iter_mut().zip(nodes).zip([0, 2]) {
                    x.lend(key + rank as u64, own);
                    s.submit(x.get(key).write(), |x| x.fill(1));
                    s.submit((x.get(key).read(), x.get(key + 1).write()), move |(arrived, _)| {
                        assert_eq!(
                            (arrived[9], page_nodes(arrived)),
                            (1, vec![node; 64]),
                            "{rule}"
                        );
                    });
                }
            });
            outcome.unwrap();
            let threads = std::fs::read_dir("/proc/self/task")
                .unwrap()
                .map(|thread| thread.unwrap().path().join("status"));
            let ours = threads.filter(|status| status_field(status, "Name") == "neardag-comm");
            assert_eq!(
                ours.map(|status| status_field(status, "Cpus_allowed_list")).collect::<Vec<_>>(),
                ["2-3"]
            );
        }
    });
}

#[test]
#[ignore = "runs in the emulated machine; see `make test-numa`"]
fn a_survey_names_the_rank_that_has_no_core_beside_the_card() {
    Job { ranks: 2, victim: None, over_tcp: false }.run(|rank| {
        let mut taskset = std::process::Command::new("taskset");
        taskset.args(["-a", "-p", ["1", "4"][rank], &std::process::id().to_string()]);
        assert!(taskset.status().unwrap().success());
        let rt = Runtime::new().unwrap();
        let findings = rt.world().unwrap().survey(Default::default()).unwrap().findings;
        let found: Vec<_> = findings.iter().map(|found| (found.rank, &found.kind[..])).collect();
        assert_eq!(found, [(0, "far-thread")]);
    });
}
