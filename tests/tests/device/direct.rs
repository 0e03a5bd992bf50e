//! Data that go between ranks from device to device. UCX is real, and the devices' memory is the host's own,
//! since that is the only kind that every UCX knows.

use std::ptr::NonNull;

use neardag::Runtime;
use neardag::device::{
    Argument, Backend, Description, Error, Handle, Kernel, Queue, Slice, Stream,
};
use neardag::ranks::PeerStats;
use neardag_tests::job::{self, Job, on_ranks};

use crate::watched::{Watch, Watched};
use crate::{at_rest, mix_on_cpu};

/// Too many values to leave ahead of their receive.
const LEN: usize = 10_000;

pub(crate) struct HostMemory;

// SAFETY: every handle is the address of an allocation, and every command has ended when it returns.
unsafe impl Backend for HostMemory {
    fn description(&self) -> Description {
        let mut description = Description::new("host memory", 1 << 30);
        description.network_memory = Some("host");
        description
    }

    fn allocate(&self, bytes: usize) -> Result<Handle, Error> {
        // SAFETY: the call has no conditions.
        NonNull::new(unsafe { libc::malloc(bytes) }).map(Handle).ok_or(Error::OutOfMemory)
    }

    unsafe fn free(&self, memory: Handle) {
        // SAFETY: the caller's promise. Whoever still reads the memory finds rubbish.
        unsafe {
            let start = memory.0.as_ptr();
            libc::explicit_bzero(start, libc::malloc_usable_size(start));
            libc::free(start);
        }
    }

    fn open_stream(&self) -> Result<Box<dyn Stream>, Error> {
        Ok(Box::new(Self))
    }
}

impl Stream for HostMemory {
    unsafe fn upload(&self, from: &[u8], to: Handle) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { to.0.cast::<u8>().as_ptr().copy_from(from.as_ptr(), from.len()) };
        Ok(())
    }

    unsafe fn download(&self, from: Handle, to: &mut [u8]) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { from.0.cast::<u8>().as_ptr().copy_to(to.as_mut_ptr(), to.len()) };
        Ok(())
    }

    unsafe fn zero(&self, memory: Handle, bytes: usize) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { memory.0.cast::<u8>().write_bytes(0, bytes) };
        Ok(())
    }

    unsafe fn launch(&self, _: Kernel<'_>, _: &[usize], _: &[Argument<'_>]) -> Result<(), Error> {
        Err(Error::Driver("host memory has no compiler".into()))
    }

    fn finish(&self) -> Result<(), Error> {
        Ok(())
    }

    fn handle(&self) -> Handle {
        Handle(NonNull::dangling())
    }

    fn interface(&self) -> &'static str {
        "host"
    }
}

fn runtime(devices: usize, data_that_fit: usize) -> (Runtime, &'static Watch) {
    let (backends, watch) = Watched::all((0..devices).map(|_| Box::new(HostMemory) as _).collect());
    let builder = Runtime::builder().workers(1).device_backends(backends);
    (builder.device_memory((4 * LEN * data_that_fit) as u64).build().unwrap(), watch)
}

fn mix(salt: u32) -> impl Fn(&Queue<'_>, (Slice<'_, u32>, Slice<'_, u32>)) -> Result<(), Error> {
    move |_, (to, from)| {
        let raw = |slice: Slice<'_, u32>| {
            NonNull::slice_from_raw_parts(slice.handle().0.cast(), slice.len())
        };
        // SAFETY: the handles are addresses of different data, of which the task writes the first.
        unsafe { mix_on_cpu(raw(to).as_mut(), raw(from).as_ref(), salt) };
        Ok(())
    }
}

fn total(peers: &[PeerStats], count: fn(&PeerStats) -> u64) -> u64 {
    peers.iter().map(count).sum()
}

#[test]
fn ranks_exchange_data_without_their_hosts_whichever_is_ready_first() {
    on_ranks(2, |rank| {
        let (rt, watch) = runtime(1, 100);
        for late_rank in 0..2 {
            let before = rt.stats();
            let mut plain = [[0; LEN]; 2];
            let outcome = rt.world().unwrap().scope(|s| {
                let x = s.slices::<u32>("x", |key| key as usize, |_| LEN);
                let seed = s.local().lend_const(&[7_u32][..]);
                for key in 0..2 {
                    s.task("seed").device().submit((x.get(key).write(), seed), mix(key as u32));
                    mix_on_cpu(&mut plain[key as usize], &[7], key as u32);
                }
                for salt in 0..10 {
                    if rank == late_rank {
                        std::thread::sleep(std::time::Duration::from_millis(5));
                    }
                    let [to, from] = [salt % 2, 1 - salt % 2];
                    s.task("mix")
                        .device()
                        .submit((x.get(to).write(), x.get(from).read()), mix(salt as u32));
                    let source = plain[from as usize];
                    mix_on_cpu(&mut plain[to as usize], &source, salt as u32);
                }
                // The last transfer from each device goes to a task on the other rank's host.
                (0..2).for_each(|key| {
                    s.inspect(x.get(key), |seen| assert!(*seen == plain[key as usize])).unwrap()
                });
            });
            outcome.unwrap();
            let stats = rt.stats().since(&before);
            let peer = &stats.peers[0];
            let device = stats.device.unwrap();
            if job::expected_transport() == "tcp" {
                assert_eq!((&peer.device_path[..], peer.from_device.messages), ("host", 0));
                assert!(peer.device_reason.contains("TCP") && device.downloads >= 5, "{peer:?}");
            } else {
                assert_eq!(
                    (&peer.device_path[..], &peer.device_reason[..]),
                    ("direct", "UCX supports host memory")
                );
                assert!(peer.from_device.messages >= 5 && peer.to_device.messages >= 5, "{peer:?}");
                assert!(device.uploads <= 2 && device.downloads <= 2, "{device:?}");
            }
        }
        at_rest(&rt, watch);
    });
}

#[test]
fn random_programs_on_many_ranks_are_right_with_little_room_and_with_a_rank_that_has_no_device() {
    const RANKS: usize = 5;
    const DATA: usize = 8;
    Job { ranks: RANKS, victim: None, over_tcp: false }.run(|rank| {
        let (rt, watch) = runtime([1, 2, 1, 0, 1][rank], [2, 3, 20, 1, 5][rank]);
        for seed in 0..6 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut plain = vec![[0; LEN]; DATA];
            let outcome = rt.world().unwrap().scope(|s| {
                let x = s.slices::<u32>("x", |key| key as usize % RANKS, |_| LEN);
                for salt in 0..40 {
                    let from = rng.usize(..DATA);
                    let source = plain[from];
                    // Many ranks read one version, which then goes along a tree.
                    for to in
                        (0..DATA).filter(|&to| to != from && rng.u8(..4) > 0).collect::<Vec<_>>()
                    {
                        let access = (x.get(to as u64).write(), x.get(from as u64).read());
                        let task = s.task("mix").on_rank(if rng.u8(..8) == 0 {
                            rng.usize(..RANKS)
                        } else {
                            to % RANKS
                        });
                        let on_cpu = move |(to, from): (&mut [u32], &[u32])| {
                            mix_on_cpu(to, from, salt);
                            Ok(())
                        };
                        if rng.u8(..6) == 0 {
                            task.try_submit(access, on_cpu);
                        } else {
                            task.device().whenever_it_fits().submit_either(
                                access,
                                on_cpu,
                                mix(salt),
                            );
                        }
                        mix_on_cpu(&mut plain[to], &source, salt);
                    }
                }
                for (key, plain) in (0..).zip(&plain) {
                    s.inspect(x.get(key), |seen| assert!(seen == plain, "with seed {seed}"))
                        .unwrap();
                }
            });
            outcome.unwrap();
        }
        let peers = rt.stats().peers;
        let direct = [
            total(&peers, |peer| peer.from_device.messages),
            total(&peers, |peer| peer.to_device.messages),
        ];
        if rank == 3 {
            assert!(direct == [0, 0] && peers[0].device_path.is_empty());
        } else {
            assert!(direct[0] > 0 && (direct[1] > 0 || rank != 2), "{direct:?}");
            at_rest(&rt, watch);
        }
    });
}

#[test]
fn a_failure_among_direct_transfers_fails_all_ranks_and_leaves_nothing_pinned() {
    Job { ranks: 3, victim: None, over_tcp: false }.run(|_| {
        let (rt, watch) = runtime(1, 6);
        for failing in [3, 10, 17] {
            let outcome = rt.world().unwrap().scope(|s| {
                let x = s.slices::<u32>("x", |key| key as usize % 3, |_| LEN);
                for salt in 0..30 {
                    let access = (x.get(salt % 6).write(), x.get((salt + 4) % 6).read());
                    s.task("mix").device().submit(access, move |queue, slices| {
                        if salt == failing {
                            Err(Error::Driver("no".into()))
                        } else {
                            mix(0)(queue, slices)
                        }
                    });
                }
            });
            assert!(outcome.is_err());
            at_rest(&rt, watch);
        }
    });
}
