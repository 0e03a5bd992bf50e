//! Bytes, permits and stages, and what happens when the device refuses.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use neardag::device::{Error, Kernel, Queue};
use neardag::trace::Activity;
use neardag::{ErrorKind, Runtime};
use neardag_tests::Event;

use crate::{
    NOTHING, SETUPS, Setup, at_rest, builder, hash_join, is_cuda, mix, mix_on_cpu, runtime,
};

#[test]
fn d1_a_task_that_is_too_large_runs_on_the_cpu_or_gives_the_bytes() {
    SETUPS.into_iter().for_each(too_large);
}

fn too_large(setup: Setup) {
    let Some((rt, watch)) = setup.runtime(5000) else { return };
    let mut x = rt.buffer::<u32>(1300).unwrap();
    let ones = [1_u32; 2];
    let outcome = rt.scope(|s| {
        let access = (s.lend(&mut x[..]).write(), s.lend_const(&ones[..]));
        let on_cpu = |(x, ones): (&mut [u32], &[u32])| {
            mix_on_cpu(x, ones, 1);
            Ok(())
        };
        s.task("both")
            .device()
            .whenever_it_fits()
            .submit_either(access, on_cpu, |q, (x, ones)| mix(q, x, ones, 7));
        s.task("big").device().scratch(16).submit(access, |_, _| NOTHING);
    });
    let error = outcome.unwrap_err();
    assert_eq!(
        (error.kind(), error.task_name(), &x[..]),
        (ErrorKind::Device, Some("big"), &[2; 1300][..])
    );
    assert!(
        error.to_string().ends_with("needs 5224 bytes on the device, where 5000 are available"),
        "{error}"
    );
    assert_eq!(at_rest(&rt, watch).cpu_tasks, 1);
}

#[test]
fn with_no_device_the_cpu_body_runs_and_a_task_without_one_says_so() {
    let rt = Runtime::builder().device("none").build().unwrap();
    let mut x = [0_u32];
    let outcome = rt.scope(|s| {
        let x = s.lend(&mut x[..]);
        let on_cpu = |x: &mut [u32]| {
            x[0] = 5;
            Ok(())
        };
        s.stage(|| s.task("").device().submit_either(x.write(), on_cpu, |_, _| NOTHING));
        s.inspect(x, |_| ()).unwrap();
        s.task("").device().submit(x.write(), |_, _| NOTHING);
    });
    assert!(
        outcome.unwrap_err().to_string().contains("needs a device")
            && x == [5]
            && rt.stats().device.is_none()
    );
    let refusal = Runtime::builder().device("hip").build().unwrap_err();
    assert!(
        refusal.kind() == ErrorKind::Config && refusal.to_string().contains("choose from: opencl")
    );
}

#[test]
fn d3_tasks_run_together_unless_their_peaks_would_not_fit() {
    for setup in SETUPS {
        let Some((rt, watch)) = setup.runtime(1000) else { return };
        let together = Event::default();
        let meet = |_: &Queue<'_>, ()| {
            together.meet(4 * setup.devices);
            Ok::<_, Error>(())
        };
        rt.scope(|s| {
            (0..4 * setup.devices)
                .for_each(|_| s.task("small").device().scratch(250).submit((), meet))
        })
        .unwrap();
        // By device, how many tasks are running.
        let inside = &[const { AtomicUsize::new(0) }; 4];
        rt.scope(|s| {
            for device in (0..setup.devices).cycle().take(200) {
                s.task("large").device().on_device(device).scratch(501).submit(
                    (),
                    move |queue, ()| {
                        assert_eq!(
                            (inside[device].fetch_add(1, Relaxed), queue.scratch().unwrap().len()),
                            (0, 501)
                        );
                        std::thread::yield_now();
                        inside[device].fetch_sub(1, Relaxed);
                        NOTHING
                    },
                );
            }
        })
        .unwrap();
        assert_eq!(at_rest(&rt, watch).tasks as usize, 200 + 4 * setup.devices);
    }
}

#[test]
fn the_join_fits_a_quarter_of_its_data_with_any_permits() {
    let answer = hash_join::plain(16);
    for setup in SETUPS {
        let Some((rt, watch)) = setup.runtime(hash_join::bytes(16) / 4) else { return };
        for per_stage in [None, Some(1), Some(16)] {
            assert_eq!(hash_join::join(&rt, 16, per_stage).unwrap(), answer);
        }
        assert_eq!(at_rest(&rt, watch).tasks, 3 * 32);
    }
}

#[test]
fn d4_the_table_is_uploaded_once_unless_other_work_makes_it_spill() {
    let capacity = hash_join::bytes(4);
    for (setup, crowded) in SETUPS.into_iter().flat_map(|setup| [(setup, false), (setup, true)]) {
        let Some((rt, watch)) = setup.runtime(capacity) else { return };
        let mut total = 0;
        let outcome = rt.scope(|s| {
            let table = hash_join::build(s);
            let total = s.lend(&mut total);
            for batch in 0..4 {
                hash_join::probe(s, table, batch, total);
                if crowded && s.inspect(total, |_| ()).is_ok() {
                    s.section(0, || {
                        for device in 0..setup.devices {
                            let task = s.task("other work").device().on_device(device);
                            task.scratch(capacity).submit((), |_, _| NOTHING);
                        }
                    })
                    .wait()
                    .unwrap();
                }
            }
        });
        let stats = outcome.map(|()| at_rest(&rt, watch)).unwrap();
        assert_eq!(total, hash_join::plain(4));
        assert_eq!(rt.stats().disk.is_some_and(|disk| disk.written_bytes > 0), setup.has_disk);
        // Each batch uploads its keys, and downloads its matches. With more devices a batch may move, too.
        let least = if crowded { [4 + 4, 4, 4] } else { [4 + 1, 0, 4] };
        let counts = [stats.uploads, stats.spills, stats.downloads];
        if setup.devices == 1 {
            assert_eq!(counts, least);
        } else {
            assert!(
                counts.iter().zip(least).all(|(&count, least)| count >= least),
                "{setup:?} {counts:?}"
            );
        }
    }
}

#[test]
fn a_trace_shows_cpu_work_beside_the_devices_and_the_report_counts_it() {
    let Some((builder, _)) = builder(8) else { return };
    let folder = tempfile::tempdir().unwrap();
    let rt = builder.device_permits(1).trace(folder.path().join("t.json")).build().unwrap();
    let both = Event::default();
    let probed = Event::default();
    let mut batches = [[1_u32; 2]; 3];
    let outcome = rt.scope(|s| {
        for (batch, number) in batches.iter_mut().zip(0..) {
            let batch = s.lend(&mut batch[..]);
            let both = &both;
            let probed = &probed;
            // The first batch's CPU stage cannot end until the last batch has the only permit.
            s.task("probe").device().submit(batch.write(), move |_, _| {
                probed.raise();
                if number == 2 {
                    both.meet(2);
                }
                Ok::<_, Error>(())
            });
            s.task("sum").submit(batch.read(), move |_| {
                if number == 0 {
                    both.meet(2);
                }
            });
            // Otherwise a later batch could take the permit first, or the scope's end could free a copy before it is spilled.
            probed.wait(number + 1);
        }
    });
    let trace = outcome.and_then(|()| rt.finish_trace()).unwrap().unwrap();
    let sum = &trace.tasks[1];
    let probe = &trace.tasks[4];
    assert!(sum.start_ns < probe.end_ns && probe.start_ns < sum.end_ns && sum.after == [0]);
    assert!(
        trace.workers[probe.worker as usize].device && !trace.workers[sum.worker as usize].device
    );
    let count = |wanted| trace.spans.iter().filter(|span| span.activity == wanted).count();
    assert_eq!(
        [Activity::Upload(8), Activity::Download(8), Activity::Spill(8), Activity::DeviceHold]
            .map(count),
        [3, 3, 2, 3]
    );
    assert_eq!(count(Activity::DeviceWait) as u64, rt.stats().device.unwrap().waits);
    let read = neardag_lab::read_trace(folder.path().join("t.json")).unwrap();
    assert_eq!(
        (&read.workers, read.tasks.len(), read.spans.len()),
        (&trace.workers, trace.tasks.len(), trace.spans.len())
    );
    let findings = neardag_lab::Report::new(&read).unwrap().findings().concat();
    assert!(
        findings.contains("The device ran 3 of the tasks") && findings.contains("spills: 2"),
        "{findings}"
    );
}

#[test]
fn stages_go_in_order_and_keep_their_permit_but_not_through_cpu_work() {
    let Some((builder, watch)) = builder(1000) else { return };
    let rt = builder.device_permits(1).build().unwrap();
    let order = Mutex::new(String::new());
    let submitted = Event::default();
    let outcome = rt.scope(|s| {
        let [a, b] = [(); 2].map(|()| s.scratch::<u32>(1));
        let order = &order;
        let note = |name: char| {
            move |_: &Queue<'_>, _: neardag::device::Slice<'_, u32>| {
                order.lock().unwrap().push(name);
                Ok::<_, Error>(())
            }
        };
        // So the second stage is ready long before the first.
        s.submit(a.write(), |_| submitted.wait(1));
        s.stage(|| {
            s.task("").device().submit(a.write(), note('a'));
            s.stage(|| {
                "bc".chars().for_each(|name| s.task("").device().submit(a.write(), note(name)))
            });
            // This task ends only once the second stage has had the permit.
            s.submit(a.write(), |_| submitted.wait(2));
            s.task("").device().submit(a.write(), note('d'));
        });
        s.stage(|| {
            "XYZ".chars().for_each(|name| s.task("").device().submit(b.write(), note(name)))
        });
        s.submit(b.read(), |_| submitted.raise());
        submitted.raise();
    });
    assert_eq!(outcome.map(|()| at_rest(&rt, watch).holds).unwrap(), 3);
    assert_eq!(*order.lock().unwrap(), "abcXYZd");
}

#[test]
fn an_error_a_panic_and_a_cancellation_each_release_everything_and_lose_no_result() {
    let Some((builder, watch)) = builder(1000) else { return };
    let rt = builder.device_permits(1).build().unwrap();
    for kind in [ErrorKind::Failed, ErrorKind::Panicked, ErrorKind::Cancelled] {
        let mut x = [1_u32; 4];
        let outcome = rt.scope(|s| {
            let x = s.lend(&mut x[..]);
            let stop = s.canceller();
            s.stage(|| {
                s.task("").device().submit(x.write(), |queue, x| mix(queue, x, x, 0));
                s.task("").device().scratch(100).submit(x.write(), move |_, _| match kind {
                    ErrorKind::Failed => Err("no"),
                    ErrorKind::Panicked => panic!("no"),
                    _ => Ok(stop).map(|stop| stop.cancel()),
                });
                (0..5000).for_each(|_| {
                    s.task("").device().submit(x.write(), |queue, x| mix(queue, x, x, 0))
                });
            });
        });
        assert_eq!((outcome.unwrap_err().kind(), x), (kind, [4; 4]));
        at_rest(&rt, watch);
    }
}

#[test]
fn waiting_tasks_are_admitted_by_priority_and_then_in_order() {
    let Some((builder, _)) = builder(1000) else { return };
    let rt = builder.device_permits(1).build().unwrap();
    let order = Mutex::new(Vec::new());
    let submitted = Event::default();
    rt.scope(|s| {
        let gate = s.scratch::<u32>(1);
        // The others become ready together, while this task has the only permit.
        s.task("first").device().submit(gate.write(), |_, _| {
            submitted.wait(1);
            NOTHING
        });
        for priority in [0, 5, -1, 9, 5] {
            let order = &order;
            s.task("").priority(priority).device().submit(gate.read(), move |_, _| {
                order.lock().unwrap().push(priority);
                NOTHING
            });
        }
        submitted.raise();
    })
    .unwrap();
    assert_eq!(*order.lock().unwrap(), [9, 5, 5, 0, -1]);
}

#[test]
fn a_kernel_that_does_not_build_gives_its_log() {
    let Some((rt, _)) = runtime(1000) else { return };
    let failure = |source, name, size: &'static [usize]| {
        // SAFETY: none of these launches runs.
        let launch = move |queue: &Queue<'_>, ()| unsafe {
            queue.launch(Kernel::new(source, name), size, &[])
        };
        rt.scope(|s| s.task("").device().submit((), launch)).unwrap_err()
    };
    let broken = if is_cuda() {
        r#"extern "C" __global__ void k() { no_such_name = 1; }"#
    } else {
        "kernel void k() { no_such_name = 1; }"
    };
    let error = failure(broken, "k", &[1]);
    assert!(
        matches!(error.downcast_ref(), Some(Error::Build(log)) if log.contains("no_such_name")),
        "{error}"
    );
    assert!(
        failure(crate::source(), "max", &[1])
            .to_string()
            .contains("cannot find the kernel \"max\"")
    );
    assert!(
        failure(crate::source(), "stir", &[1]).to_string().contains("takes 4 arguments, not 0")
    );
    assert!(failure(crate::source(), "stir", &[]).to_string().contains("0 dimensions"));
}

#[test]
fn a_refused_allocation_spills_and_retries_and_only_then_fails() {
    let Some((rt, watch)) = runtime(1 << 20) else { return };
    watch.real_bytes.store(1000, Relaxed);
    let mut rows = [[1_u32; 100]; 8];
    let outcome = rt.scope(|s| {
        for row in rows.iter_mut().map(|row| s.lend(&mut row[..])) {
            s.section(0, || s.task("").device().submit(row.write(), |q, x| mix(q, x, x, 0)))
                .wait()
                .unwrap();
        }
    });
    let stats = outcome.map(|()| at_rest(&rt, watch)).unwrap();
    assert!(rows == [[4; 100]; 8] && stats.retries > 0 && stats.spills > 0, "{stats:?}");
    rt.scope(|s| (0..50).for_each(|_| s.task("").device().scratch(800).submit((), |_, _| NOTHING)))
        .unwrap();
    let stats = at_rest(&rt, watch);
    let error =
        rt.scope(|s| s.task("").device().scratch(1001).submit((), |_, _| NOTHING)).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Device
            && error.to_string().contains("1001 bytes on the device, even with all else spilled"),
        "{error}"
    );
    assert_eq!(at_rest(&rt, watch).retries, stats.retries + 1);
}

#[test]
fn a_failed_download_fails_the_scope_before_anyone_reads_the_old_version() {
    let Some((rt, watch)) = runtime(1000) else { return };
    watch.downloads_fail.store(true, Relaxed);
    let mut read = false;
    let outcome = rt.scope(|s| {
        let x = s.scratch::<u32>(4);
        s.task("").device().submit(x.write(), |_, _| NOTHING);
        s.submit(x.read(), |_| read = true);
    });
    assert!(outcome.unwrap_err().to_string().ends_with("the cable is out") && !read);
    at_rest(&rt, watch);
}
