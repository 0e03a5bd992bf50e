//! Which protocol and which link each datum takes, and who drives them.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use neardag::ranks::{Group, PeerStats};
use neardag::{Error, ErrorKind, Extent, Payload, Runtime};
use neardag_tests::hosts::Cable;
use neardag_tests::job::{Job, on_ranks};

use crate::{builder, words};

const PAIR: Job = Job { ranks: 2, victim: None, over_tcp: true };

/// Sends `count` versions of `len` words from rank 0, where `meanwhile` is told of each as it
/// arrives. If there are several `runs`, they lie a word apart. Every word is checked.
fn stream(
    world: &Group<'_>,
    (len, runs): (usize, usize),
    count: u64,
    meanwhile: impl Fn(u64) + Sync,
) -> Result<(), Error> {
    let run = len / runs;
    let meanwhile = &meanwhile;
    world.scope(|s| {
        let x = words(s, len + runs);
        for version in (0..count).take_while(|_| !s.local().has_failed()) {
            let x = x.get(version % 8 * 2);
            let stamp = move |place| version << 32 | place as u64;
            s.submit(x.write(), move |x| x.iter_mut().enumerate().for_each(|(i, x)| *x = stamp(i)));
            s.task("check").on_rank(1).submit(x.read_runs(0..run, runs, run + 1), move |x| {
                let expected = (0..run * runs).map(|i| stamp(i + i / run));
                assert!(x.iter().copied().eq(expected), "damaged");
                meanwhile(version);
            });
        }
    })
}

/// What rank 0 sends during `job`.
fn sent_during(rt: &Runtime, job: impl FnOnce(&Group<'_>)) -> PeerStats {
    let world = rt.world().unwrap();
    world.scope(|_| {}).unwrap();
    let before = rt.stats().peers.remove(0);
    job(&world);
    rt.stats().peers[0].since(&before)
}

/// Checks by which protocol each size in words goes: copy, zero-copy or rendezvous.
fn check_protocols(rt: &Runtime, rank: usize, expected: &[(usize, usize)]) {
    for (&(len, protocol), runs) in
        expected.iter().flat_map(|case| [1, 2, 16].map(|runs| (case, runs)))
    {
        let peer = sent_during(rt, |world| stream(world, (len, runs), 20, |_| {}).unwrap());
        let mut counts = [0; 3];
        counts[protocol] = if rank == 0 { 20 } else { 0 };
        let found = [peer.copy, peer.zero_copy, peer.rendezvous].map(|sent| sent.messages);
        assert_eq!(found, counts, "{len} words in {runs} runs");
    }
}

#[test]
fn each_size_takes_its_protocol_in_one_piece_or_many() {
    on_ranks(2, |rank| {
        check_protocols(&builder().build().unwrap(), rank, &[(16, 0), (2048, 1), (100_000, 2)]);
        let rt = builder().copy_bytes(128).rendezvous_bytes(256).build().unwrap();
        check_protocols(&rt, rank, &[(16, 0), (32, 1), (48, 2)]);
        let rt = builder().copy_bytes(usize::MAX).rendezvous_bytes(usize::MAX).build().unwrap();
        check_protocols(&rt, rank, &[(100_000, 0)]);
    });
}

#[test]
fn the_variables_of_ucx_win_over_ours() {
    let variables = [
        ("UCX_ZCOPY_THRESH", "256"),
        ("UCX_RNDV_THRESH", "1k"),
        ("UCX_RNDV_SCHEME", "am"),
        ("NEARDAG_COPY_BYTES", "inf"),
    ];
    PAIR.run_on(true, &[Cable::ONE, Cable::TWO], &variables, |rank| {
        let rt = builder().rendezvous_bytes(usize::MAX).build().unwrap();
        check_protocols(&rt, rank, &[(16, 0), (32, 1), (128, 2), (100_000, 2)]);
    });
}

#[test]
fn large_data_arrive_where_the_kernel_forbids_reading_a_peer() {
    Job { over_tcp: false, ..PAIR }.run(|rank| {
        neardag_tests::refuse_calls(&[libc::SYS_process_vm_readv], libc::EPERM);
        check_protocols(&builder().build().unwrap(), rank, &[(1 << 19, 2)]);
    });
}

#[test]
fn messages_that_queue_for_one_peer_are_merged_unless_that_is_turned_off() {
    on_ranks(2, |rank| {
        let packets = |rt: Runtime| {
            let peer = sent_during(&rt, |world| {
                let outcome = world.scope(|s| {
                    let x = words(s, 4);
                    let all = || (0..64).map(|key| x.get(2 * key));
                    for _ in 0..50 {
                        s.submit(all().map(|x| x.write()).collect::<Vec<_>>(), |_| {});
                        all().for_each(|x| s.task("").on_rank(1).submit(x.read(), |_| {}));
                    }
                });
                outcome.unwrap();
            });
            peer.rails.iter().map(|link| link.sent.messages).sum::<u64>()
        };
        let [merged, alone] =
            [builder(), builder().merge_bytes(0)].map(|b| packets(b.build().unwrap()));
        assert!(rank == 1 || merged < 1600 && alone >= 3200, "{merged} and {alone} for 3200 data");
    });
}

#[test]
fn an_idle_worker_receives_for_itself() {
    static BY_WORKERS: AtomicUsize = AtomicUsize::new(0);
    #[derive(Default)]
    struct Ball;
    impl Payload for Ball {
        fn extents(&self, _: &mut dyn FnMut(Extent)) {}
        fn pack(&self, _: &mut Vec<u8>) {}
        fn unpack(_: &mut &[u8]) -> Option<Self> {
            let by_worker = std::thread::current().name() != Some("neardag-comm");
            BY_WORKERS.fetch_add(by_worker.into(), Relaxed);
            Some(Self)
        }
    }
    on_ranks(2, |_| {
        let rt = builder().build().unwrap();
        let outcome = rt.world().unwrap().scope(|s| {
            let balls = s.values::<Ball>("ball", |key| key as usize);
            for hop in 0..2000 {
                s.submit((balls.get(hop % 2).read(), balls.get(1 - hop % 2).write()), |_| {});
            }
        });
        outcome.unwrap();
        assert!(BY_WORKERS.load(Relaxed) > 0);
    });
}

/// What the kernel has sent by each of the two cables.
fn counters() -> [u64; 2] {
    let read =
        |wire| std::fs::read_to_string(format!("/sys/class/net/wire{wire}/statistics/tx_bytes"));
    [0, 1].map(|wire| read(wire).unwrap().trim().parse().unwrap())
}

#[test]
fn both_links_carry_small_and_large_data_and_the_faster_carries_more() {
    PAIR.run_on(false, &[&Cable::shaped(&[80, 20])], &[], |rank| {
        let rt = builder().build().unwrap();
        for (len, count) in [(4096, 300), (1 << 19, 3)] {
            let before = counters();
            let peer = sent_during(&rt, |world| stream(world, (len, 1), count, |_| {}).unwrap());
            let after = counters();
            let total = 8 * len as u64 * count;
            let carried = [0, 1].map(|wire| after[wire] - before[wire]);
            let counted = [0, 1].map(|wire| peer.rails[wire].sent.bytes);
            if rank == 0 {
                assert!(carried[0] > carried[1] && carried[1] > total / 20, "{carried:?}");
                let agree = |wire: usize| carried[wire].abs_diff(counted[wire]) < total / 8;
                assert!(agree(0) && agree(1), "{carried:?}, but we counted {counted:?}");
            }
        }
    });
}

fn change_own_host(command: &str) {
    assert!(std::process::Command::new("sh").args(["-c", command]).status().unwrap().success());
}

#[test]
fn a_link_that_goes_down_in_mid_run_is_named_on_both_sides() {
    let one = Cable::shaped(&[200]);
    let two = Cable::shaped(&[200, 200]);
    PAIR.run_on(false, &[&two, &one], &[], |_| {
        let wire = std::env::var("UCX_NET_DEVICES").unwrap().rsplit(',').next().unwrap().to_owned();
        let rt = builder().peer_timeout(Duration::from_secs(3)).build().unwrap();
        let cut = |version| {
            if version == 5 {
                change_own_host(&format!("ip link set {wire} down"));
            }
        };
        let error = stream(&rt.world().unwrap(), (1 << 17, 1), u64::MAX, cut).unwrap_err();
        assert!(error.kind() == ErrorKind::Rank && error.to_string().contains(&wire), "{error}");
    });
}

#[test]
fn one_good_link_is_found_beside_an_address_that_both_hosts_have() {
    PAIR.run_on(false, &[Cable::TWO], &[], |_| {
        change_own_host("ip addr flush dev wire0 && ip addr add 172.17.0.1/16 dev wire0 && ip route add default dev wire0");
        let rt = builder().build().unwrap();
        let peer = sent_during(&rt, |world| stream(world, (1 << 17, 1), 5, |_| {}).unwrap());
        assert_eq!(peer.rails.iter().map(|link| &link.name[..]).collect::<Vec<_>>(), ["wire1"]);
    });
}

#[test]
fn a_datum_that_outlasts_the_time_out_does_not_pass_for_silence() {
    PAIR.run_on(false, &[&Cable::shaped(&[50])], &[], |_| {
        let rt = builder().peer_timeout(Duration::from_secs(3)).build().unwrap();
        stream(&rt.world().unwrap(), (4 << 20, 1), 1, |_| {}).unwrap();
    });
}

#[test]
fn the_default_route_serves_if_no_interface_in_a_common_subnet_answers() {
    let cables = [0, 1, 2].map(|subnet| Cable { subnet, megabits: None });
    PAIR.run_on(false, &[&cables], &[], |rank| {
        change_own_host(&format!(
            "ip link set wire0 arp off && ip link set wire1 arp off && ip addr flush dev wire2 && \
             ip addr add 10.78.{rank}.1/24 dev wire2 && ip route add default dev wire2"
        ));
        let rt = builder().build().unwrap();
        let peer = sent_during(&rt, |world| stream(world, (1 << 17, 1), 5, |_| {}).unwrap());
        let used = peer.rails.iter().filter(|link| link.sent.bytes > 0);
        assert_eq!(used.map(|link| &link.name[..]).collect::<Vec<_>>(), ["wire2"]);
    });
}

#[test]
fn a_link_that_never_answers_is_left_alone() {
    PAIR.run_on(false, &[Cable::TWO], &[], |_| {
        change_own_host("ip link set wire1 arp off");
        let rt = builder().peer_timeout(Duration::from_secs(3)).build().unwrap();
        // Long enough for the link to be given up.
        let pause = |_| std::thread::sleep(Duration::from_millis(200));
        let peer = sent_during(&rt, |world| stream(world, (1 << 17, 1), 25, pause).unwrap());
        assert_eq!((&peer.rails[1].name[..], peer.rails[1].sent.bytes), ("wire1", 0));
    });
}
