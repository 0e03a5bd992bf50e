//! Placement, judged by the kernel of an emulated machine through `getcpu` and `move_pages`.
//!
//! `make test-numa` runs these, one at a time, in the shapes `2x2` (four zones of two cores) and
//! `memoryless` (cores 2 and 3 have no memory, and node 3 no cores).

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use neardag::{Buffer, Builder, LocalitySource, Placement, Runtime, ZoneId, device};
use neardag_tests::{Event, in_own_process, page_nodes};

const PAGE: usize = 4096;
const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Declares tests that only make sense in the guest.
macro_rules! in_the_guest {
    ($(fn $name:ident() $body:block)*) => {$(
        #[test]
        #[ignore = "runs in the emulated machine; see `make test-numa`"]
        fn $name() $body
    )*};
}

/// By the shape's definition, the node whose memory each CPU should use.
fn node_of_cpu() -> [i32; 8] {
    match &*std::env::var("GUEST_SHAPE").unwrap() {
        "2x2" => [0, 0, 1, 1, 2, 2, 3, 3],
        _ => [0, 0, 0, 0, 2, 2, 2, 2],
    }
}

fn nodes_with_cpus() -> Vec<i32> {
    BTreeSet::from(node_of_cpu()).into_iter().collect()
}

fn cpu() -> usize {
    // SAFETY: `sched_getcpu` has no conditions.
    unsafe { libc::sched_getcpu() as usize }
}

fn counts(nodes: impl IntoIterator<Item = i32>) -> BTreeMap<i32, usize> {
    let mut counts = BTreeMap::new();
    nodes.into_iter().for_each(|node| *counts.entry(node).or_default() += 1);
    counts
}

#[track_caller]
fn node(bytes: &[u8]) -> i32 {
    let nodes = counts(page_nodes(bytes));
    assert_eq!(nodes.len(), 1, "pages by node: {nodes:?}");
    nodes.into_keys().next().unwrap()
}

fn pinned() -> Builder {
    Runtime::builder().submitter_works(false)
}

fn os_index(rt: &Runtime, zone: ZoneId) -> i32 {
    rt.topology().zones()[zone.0].os_index as i32
}

fn touch(bytes: &mut [u8]) {
    bytes.iter_mut().step_by(PAGE).for_each(|byte| *byte = 1);
}

/// Buffers that this thread has filled.
fn filled(rt: &Runtime, count: usize, bytes: usize) -> Vec<Buffer<u8>> {
    let mut buffers: Vec<_> = (0..count).map(|_| rt.buffer(bytes).unwrap()).collect();
    buffers.iter_mut().for_each(|buffer| touch(buffer));
    buffers
}

fn cpus_of_all_workers(rt: &Runtime) -> BTreeMap<String, usize> {
    let all = Event::default();
    let cpus = Mutex::new(BTreeMap::new());
    let report = |()| {
        all.meet(rt.workers());
        cpus.lock().unwrap().insert(std::thread::current().name().unwrap().to_owned(), cpu());
    };
    rt.scope(|s| (0..rt.workers()).for_each(|_| s.submit((), report))).unwrap();
    cpus.into_inner().unwrap()
}

/// Runs a stencil over two rows, and gives the local and remote bytes by the kernel's account.
fn stencil(rt: &Runtime, buffers: &mut [Buffer<u8>], steps: usize) -> [u64; 2] {
    let totals = &[0, 0].map(AtomicU64::new);
    let node_of_cpu = node_of_cpu();
    let width = buffers.len() / 2;
    let account = move |bytes: &[u8]| {
        for node in page_nodes(bytes) {
            totals[usize::from(node != node_of_cpu[cpu()])].fetch_add(PAGE as u64, Relaxed);
        }
    };
    rt.scope(|s| {
        let cells: Vec<_> = buffers.iter_mut().map(|buffer| s.lend(&mut buffer[..])).collect();
        for (step, p) in (0..steps).flat_map(|step| (0..width).map(move |p| (step, p))) {
            let last = &cells[step % 2 * width..][..width];
            let next = cells[(step + 1) % 2 * width + p];
            let reads: Vec<_> = last[p.saturating_sub(1)..width.min(p + 2)]
                .iter()
                .map(|cell| cell.read())
                .collect();
            s.submit((reads, next.write()), move |(reads, next)| {
                reads.chain([&*next]).for_each(account)
            });
        }
    })
    .unwrap();
    totals.each_ref().map(|total| total.load(Relaxed))
}

in_the_guest! {
    fn each_worker_is_on_its_core_and_knows_its_memory() {
        let rt = pinned().build().unwrap();
        assert_eq!(cpus_of_all_workers(&rt), (0..8).map(|cpu| (format!("neardag-{cpu}"), cpu)).collect());
        assert!(rt.topology().cores().iter().map(|core| os_index(&rt, core.zone)).eq(node_of_cpu()));
        assert_eq!((rt.warnings(), rt.stats().locality_source), (vec![], LocalitySource::Kernel));
    }

    fn deal_and_auto_spread_buffers_that_the_main_thread_fills() {
        let expected: Vec<_> = nodes_with_cpus().into_iter().cycle().take(8).collect();
        for placement in [Placement::Deal, Placement::Auto] {
            for bytes in [12 * KIB, 4 * MIB] {
                let rt = pinned().placement(placement).build().unwrap();
                let nodes: Vec<_> = filled(&rt, 8, bytes).iter().map(|buffer| node(buffer)).collect();
                assert_eq!(nodes, expected, "{placement}");
            }
        }
    }

    fn a_named_zone_gets_every_page_even_of_recycled_blocks() {
        let rt = pinned().build().unwrap();
        for zone in (0..rt.topology().zones().len()).cycle().take(8).map(ZoneId) {
            for bytes in [64 * KIB, 3 * MIB] {
                let mut buffer = rt.buffer_placed(bytes, Placement::Zone(zone)).unwrap();
                touch(&mut buffer);
                assert_eq!(node(&buffer), os_index(&rt, zone));
            }
        }
    }

    fn interleave_alternates_pages() {
        let rt = pinned().placement(Placement::Interleave).build().unwrap();
        for buffer in [256 * KIB, 4 * MIB].map(|bytes| filled(&rt, 1, bytes).remove(0)) {
            let zones = nodes_with_cpus();
            assert!(page_nodes(&buffer).chunks(zones.len()).all(|turn| counts(turn.to_vec()).keys().eq(&zones)));
        }
    }

    fn blocks_keeps_neighbouring_pages_and_buffers_together() {
        let rt = pinned().placement(Placement::Blocks).build().unwrap();
        let zones = nodes_with_cpus();
        for bytes in [MIB, 32 * MIB] {
            let mut whole = rt.buffer_placed(bytes, Placement::Blocks).unwrap();
            touch(&mut whole);
            assert!(whole.chunks(bytes / zones.len()).map(node).eq(zones.clone()));
        }
        let mut buffers = filled(&rt, 8, 64 * KIB);
        stencil(&rt, &mut buffers, 1);
        assert!(buffers.iter().map(|buffer| node(buffer)).eq((0..8).map(|i| zones[i * zones.len() / 8])));
    }

    fn first_touch_and_scratch_data_go_where_the_first_writer_runs() {
        let rt = pinned().placement(Placement::FirstTouch).build().unwrap();
        for &zone in rt.zones() {
            let mut buffer = filled(&rt, 1, 64 * KIB).remove(0);
            let expected = os_index(&rt, zone);
            rt.scope(|s| {
                for data in [s.lend(&mut buffer[..]), s.scratch(64 * KIB), s.scratch(2 * MIB)] {
                    s.task("").bound_to(zone).submit(data.write(), move |data| {
                        touch(data);
                        assert_eq!((node(data), node_of_cpu()[cpu()]), (expected, expected));
                    });
                }
            })
            .unwrap();
        }
    }

    fn b5_growing_values_are_found_where_their_writer_ran_and_counted() {
        let rt = pinned().build().unwrap();
        for &zone in rt.zones() {
            let before = rt.stats();
            let expected = os_index(&rt, zone);
            rt.scope(|s| {
                let vec = s.own(Vec::<u8>::new());
                let vector = s.own(neardag::Vector::<u8>::new());
                s.task("").bound_to(zone).submit((vec.write(), vector.write()), |(vec, vector)| {
                    vec.resize(40 * MIB, 1);
                    vector.resize(32 * KIB, 1);
                });
                s.task("").bound_to(zone).submit((vec.read(), vector.read()), move |(vec, vector)| {
                    assert_eq!((node(&vec[PAGE..]), node(vector)), (expected, expected));
                });
            })
            .unwrap();
            let stats = rt.stats().since(&before);
            assert!(stats.local_bytes >= (40 * MIB + 32 * KIB) as u64, "{stats:?}");
            assert!(stats.remote_bytes == 0 && stats.unplaced_bytes < PAGE as u64, "{stats:?}");
        }
    }

    fn b5_small_parts_of_other_memory_are_located() {
        let rt = pinned().build().unwrap();
        let mut x = vec![1_u8; MIB];
        rt.scope(|s| s.split(s.lend(&mut x[..]), 32 * KIB).into_iter().for_each(|part| s.submit(part.read(), |_| {}))).unwrap();
        let stats = rt.stats();
        assert_eq!((stats.local_bytes + stats.remote_bytes, stats.unplaced_bytes), (MIB as u64, 0));
    }

    fn tiles_lie_block_cyclically() {
        let rt = pinned().build().unwrap();
        let a = neardag_linalg::TiledMatrix::from_fn(&rt, 128, 128, 32, |_, _| 1.0_f64).unwrap();
        let zones = nodes_with_cpus();
        for (i, j) in (0..4).flat_map(|i| (0..4).map(move |j| (i, j))) {
            // SAFETY: an `f64` is eight initialised bytes.
            let bytes = unsafe { a.tile(i, j).unwrap().align_to::<u8>().1 };
            assert_eq!(node(bytes), zones[(i % 2 + j % 2 * 2) % zones.len()]);
        }
    }

    fn auto_moves_a_stencils_neighbours_together_in_equal_shares() {
        let rt = pinned().scheduler("isolated").build().unwrap();
        let mut buffers = filled(&rt, 64, 16 * KIB);
        stencil(&rt, &mut buffers, 6);
        let nodes: Vec<_> = buffers.iter().map(|buffer| node(buffer)).collect();
        let zones = nodes_with_cpus().len();
        assert!(counts(nodes.clone()).into_values().eq(vec![64 / zones; zones]), "{nodes:?}");
        assert!(nodes.chunks(32).all(|row| row.chunk_by(i32::eq).count() == zones), "{nodes:?}");
    }

    fn reported_bytes_agree_with_the_kernel() {
        for (placement, scheduler) in [(Placement::Deal, "near"), (Placement::Deal, "ws"), (Placement::Auto, "near")] {
            let rt = pinned().placement(placement).scheduler(scheduler).build().unwrap();
            let mut buffers = filled(&rt, 32, 16 * KIB);
            // Pages move under the first run's tasks.
            stencil(&rt, &mut buffers, 4);
            let before = rt.stats();
            let by_kernel = stencil(&rt, &mut buffers, 8);
            let stats = rt.stats().since(&before);
            assert_eq!([stats.local_bytes, stats.remote_bytes], by_kernel, "{placement}, {scheduler}");
            assert!(by_kernel[0] > 0 && by_kernel[1] > 0);
        }
    }

    fn data_that_keep_being_written_from_afar_migrate_but_not_at_once() {
        let rt = pinned().build().unwrap();
        let near = rt.zones()[0];
        let far = rt.zones()[rt.zones().len() - 1];
        let write = |bytes: &mut [u8], zone, times| {
            rt.scope(|s| {
                let bytes = s.lend(bytes);
                (0..times).for_each(|_| s.task("").bound_to(zone).submit(bytes.write(), touch));
            })
            .unwrap();
        };
        let mut own = rt.buffer(128 * KIB).unwrap();
        let mut foreign = vec![0_u8; 40 * MIB];
        // Whole huge pages of someone else's mapping, which no one has touched.
        let start = foreign.as_ptr().align_offset(2 * MIB);
        for bytes in [&mut own[..], &mut foreign[start..][..2 * MIB]] {
            write(bytes, near, 1);
            let before = rt.stats();
            write(bytes, far, 4);
            assert_eq!((node(bytes), rt.stats().since(&before).remote_bytes), (os_index(&rt, near), 4 * bytes.len() as u64));
            write(bytes, far, 40);
            assert_eq!((node(bytes), rt.stats().since(&before).migrations), (os_index(&rt, far), 1));
        }
    }

    fn a_full_zone_spills_to_the_nearest_and_the_process_lives() {
        let rt = pinned().placement(Placement::Zone(ZoneId(0))).build().unwrap();
        let buffers = filled(&rt, 80, 8 * MIB);
        let pages = counts(buffers.iter().flat_map(|buffer| page_nodes(buffer)));
        assert!(pages.keys().eq(&nodes_with_cpus()[..2]) && pages[&0] > 200 * MIB / PAGE, "{pages:?}");
        let agree = |buffer: &&Buffer<u8>| buffer.zone().is_some_and(|zone| page_nodes(buffer)[0] == os_index(&rt, zone));
        assert!(buffers.iter().filter(agree).count() >= 76);
    }

    fn parts_of_any_size_and_shape_use_every_zone_and_are_reported_truly() {
        for placement in [Placement::Auto, Placement::FirstTouch] {
            for part in [256 * KIB, 2 * MIB] {
                let rt = pinned().placement(placement).build().unwrap();
                let mut buffers = filled(&rt, 2, 16 * MIB);
                let local = &AtomicU64::new(0);
                let zones = rt.zones();
                let node_of_cpu = node_of_cpu();
                let account = move |bytes: &[u8]| {
                    let here = page_nodes(bytes).into_iter().filter(|&node| node == node_of_cpu[cpu()]);
                    local.fetch_add((here.count() * PAGE) as u64, Relaxed);
                };
                rt.scope(|s| {
                    let [x, y] = buffers.get_disjoint_mut([0, 1]).unwrap().map(|b| s.lend(&mut b[..]));
                    let panels = s.split_matrix(y, (part / 2, 32 * MIB / part), (part / 2, 2));
                    for (i, x) in s.split(x, part).into_iter().enumerate() {
                        let on_its_zone = || s.task("").bound_to(zones[i % zones.len()]);
                        for _ in 0..if part == 2 * MIB { 17 } else { 1 } {
                            on_its_zone().submit(x.write(), move |x| account(x));
                            on_its_zone().submit(panels[(0, i)].write(), move |y| (0..2).for_each(|j| account(y.col(j))));
                        }
                    }
                })
                .unwrap();
                assert_eq!(rt.stats().local_bytes, local.load(Relaxed), "{placement}, parts of {part}");
                assert!(buffers.iter().all(|buffer| counts(page_nodes(buffer)).keys().eq(&nodes_with_cpus())));
            }
        }
    }

    fn many_small_buffers_do_not_use_up_the_processs_mappings() {
        let rt = pinned().build().unwrap();
        let buffers: Vec<Buffer<u8>> = (0..70_000).map(|_| rt.buffer(PAGE).unwrap()).collect();
        assert!(fs::read_to_string("/proc/self/maps").unwrap().lines().count() < 20_000);
        assert!(buffers.iter().all(|buffer| buffer.zone().is_some()));
    }

    fn a_cpuset_is_obeyed() {
        in_own_process(&[], || {
            let cgroup = std::path::Path::new("/sys/fs/cgroup/confined");
            fs::create_dir(cgroup).unwrap();
            for (file, value) in [("cpuset.cpus", "1,4-5"), ("cpuset.mems", "2"), ("cgroup.procs", "0")] {
                fs::write(cgroup.join(file), value).unwrap();
            }
            let rt = pinned().build().unwrap();
            assert_eq!(cpus_of_all_workers(&rt).into_values().collect::<BTreeSet<_>>(), [1, 4, 5].into());
            assert!(filled(&rt, 4, 64 * KIB).iter().all(|buffer| node(buffer) == 2));
            assert_eq!(rt.warnings(), [""; 0]);
        });
    }

    fn m6_without_mbind_first_touch_takes_over_and_nothing_is_claimed() {
        for (errno, placement) in [(libc::EPERM, Placement::Auto), (libc::ENOSYS, Placement::Deal)] {
            // The filter stays with this thread, so the test's own can still ask the kernel.
            let confined = std::thread::spawn(move || {
                neardag_tests::refuse_calls(&[libc::SYS_mbind, libc::SYS_move_pages], errno);
                let rt = pinned().placement(placement).build().unwrap();
                let mut buffers = filled(&rt, 8, 64 * KIB);
                let mut foreign = vec![1_u8; MIB];
                rt.scope(|s| s.submit(s.lend(&mut foreign[..]).write(), touch)).unwrap();
                assert_eq!((rt.stats().local_bytes, rt.stats().remote_bytes), (0, 0));
                rt.scope(|s| {
                    let all: Vec<_> = buffers.iter_mut().map(|buffer| s.lend(&mut buffer[..])).collect();
                    all.windows(2).for_each(|pair| s.submit((pair[0].read(), pair[1].write()), |_| {}));
                })
                .unwrap();
                let [warning] = &rt.warnings()[..] else { panic!("{:?}", rt.warnings()) };
                assert!(warning.contains("first touch") && rt.stats().locality_source == LocalitySource::Assumed);
                let claimed: Vec<_> = buffers.iter().map(|buffer| os_index(&rt, buffer.zone().unwrap())).collect();
                (buffers, claimed)
            });
            let (buffers, claimed) = confined.join().unwrap();
            assert!(buffers.iter().map(|buffer| node(buffer)).eq(claimed.clone()));
            assert!(counts(claimed).keys().eq(&nodes_with_cpus()));
        }
    }

    fn e6_without_move_pages_alone_the_kernel_still_places_buffers() {
        let confined = std::thread::spawn(|| {
            neardag_tests::refuse_calls(&[libc::SYS_move_pages], libc::EPERM);
            let rt = pinned().placement(Placement::Deal).build().unwrap();
            let [warning] = &rt.warnings()[..] else { panic!("{:?}", rt.warnings()) };
            assert!(warning.contains("move_pages") && !warning.contains("first touch"), "{warning}");
            let buffers = filled(&rt, 8, 64 * KIB);
            let claimed: Vec<_> = buffers.iter().map(|buffer| os_index(&rt, buffer.zone().unwrap())).collect();
            (buffers, claimed)
        });
        let (buffers, claimed) = confined.join().unwrap();
        assert!(buffers.iter().map(|buffer| node(buffer)).eq(claimed.clone()));
        assert!(counts(claimed).keys().eq(&nodes_with_cpus()));
    }
}

/// A driver on node 2 that only says where its streams are opened.
struct Scout(std::sync::mpsc::Sender<(usize, Vec<i32>)>);

// SAFETY: the scout gives out no handle.
unsafe impl device::Backend for Scout {
    fn description(&self) -> device::Description {
        let mut description = device::Description::new("scout", 1);
        description.os_zone = Some(2);
        description
    }

    fn allocate(&self, _: usize) -> Result<device::Handle, device::Error> {
        Err(device::Error::OutOfMemory)
    }

    unsafe fn free(&self, _: device::Handle) {}

    fn open_stream(&self) -> Result<Box<dyn device::Stream>, device::Error> {
        // `malloc` may serve up to 32 MiB from pages that another thread has touched, and the ends of a
        // new mapping may share a huge page with its neighbours.
        let mut mapping = vec![0; 40 * MIB];
        let staging = &mut mapping[18 * MIB..22 * MIB];
        staging.fill(1);
        self.0.send((cpu(), page_nodes(staging))).unwrap();
        Err(device::Error::Driver("it has seen enough".into()))
    }
}

in_the_guest! {
    fn a_devices_threads_and_their_staging_buffers_sit_on_its_zone() {
        let (report, reports) = std::sync::mpsc::channel();
        let refusal = Runtime::builder().device_backend(Scout(report)).build().unwrap_err();
        assert!(refusal.to_string().ends_with("it has seen enough"));
        let device_threads: Vec<_> = reports.try_iter().collect();
        assert_eq!(device_threads.len(), 6);
        for (cpu, staging) in device_threads {
            assert_eq!(node_of_cpu()[cpu], 2);
            assert!(staging.iter().all(|&node| node == 2), "{staging:?}");
        }
    }
}
