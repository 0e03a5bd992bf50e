//! The host's and the device's copies give what a sequential run gives.

use std::time::Duration;

use neardag::device::{Error, Queue};
use neardag::{ErrorKind, Submit};
use neardag_test_programs::device::{self, LEN};
use neardag_tests::job::on_ranks;

use crate::{NOTHING, ONE, SETUPS, TWO, at_rest, mix, mix_on_cpu, runtime};

#[test]
fn random_programs_in_several_scopes_at_once_match_a_sequential_run() {
    let cases =
        [(ONE, 2, 1), (ONE, 3, 4), (ONE, 20, 2), (TWO, 2, 2), (SETUPS[2], 3, 1), (TWO, 20, 4)];
    for (setup, data_that_fit, permits) in cases {
        let Some((builder, watch)) = setup.builder(data_that_fit * 4 * LEN as u64) else { return };
        let rt = &builder.device_permits(permits).window(16).build().unwrap();
        std::thread::scope(|threads| {
            threads.spawn(|| (0..30).for_each(|seed| device::check(rt, seed)));
            rt.scope(|s| (30..60).for_each(|seed| s.submit((), move |()| device::check(rt, seed))))
                .unwrap();
        });
        let stats = at_rest(rt, watch);
        assert!(stats.cpu_tasks > 0 && (stats.spills > 0) == (data_that_fit < 20), "{stats:?}");
    }
}

#[test]
fn data_move_only_when_they_must() {
    let Some((rt, watch)) = runtime(1 << 30) else { return };
    // More than a staging buffer holds, and not a multiple of it.
    let mut x = vec![1_u32; 1_500_001];
    let table = [1_u32, 2, 3];
    let mut plain = x.clone();
    let outcome = rt.scope(|s| {
        let x = s.lend(&mut x[..]);
        let table = s.lend_const(&table[..]);
        let between = s.scratch::<u32>(7);
        for _ in 0..3 {
            s.task("")
                .device()
                .submit((between.write(), table), |q, (to, from)| mix(q, to, from, 0));
            s.task("")
                .device()
                .submit((x.write(), between.read()), |q, (to, from)| mix(q, to, from, 0));
        }
        s.task("").device().submit(s.split(s.scratch::<u32>(4), 2)[0].write(), |_, _| NOTHING);
        (0..3).for_each(|_| s.submit((x.read(), table), |_| {}));
        s.task("")
            .device()
            .submit((x.read(), x.read(), s.scratch::<u32>(0).read()), |_, _| NOTHING);
    });
    let stats = outcome.map(|()| at_rest(&rt, watch)).unwrap();
    let mut between = [0; 7];
    for _ in 0..3 {
        mix_on_cpu(&mut between, &table, 0);
        mix_on_cpu(&mut plain, &between, 0);
    }
    assert!(x == plain && [stats.uploads, stats.downloads] == [3, 1], "{stats:?}");
}

#[test]
fn a_failure_in_a_section_spoils_only_what_its_task_writes() {
    let Some((rt, watch)) = runtime(1000) else { return };
    let [mut x, mut y] = [[1_u32]; 2];
    let outcome = rt.scope(|s| {
        let x = s.lend(&mut x[..]);
        let y = s.lend(&mut y[..]);
        let attempt = s.section(0, || {
            s.task("").device().submit(x.write(), |_, _| Err("no"));
            [x, y]
                .into_iter()
                .for_each(|data| s.task("").device().submit(data.write(), |q, x| mix(q, x, x, 0)));
        });
        assert!(attempt.wait().is_err());
        s.recover(x);
        s.task("").device().submit(x.write(), |q, x| mix(q, x, x, 3));
    });
    assert_eq!(outcome.map(|()| (x, y, at_rest(&rt, watch).tasks)).unwrap(), ([7], [4], 3));
    let outcome = rt.scope(|s| {
        let whole = s.scratch::<u32>(4);
        s.task("").device().submit((whole.read(), s.split(whole, 2)[0].read()), |_, _| NOTHING);
    });
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Misuse);
}

#[test]
fn a_task_with_two_bodies_goes_to_the_side_that_has_proved_faster() {
    for slow_device in [false, true] {
        let Some((rt, watch)) = runtime(1000) else { return };
        let body = |slow: bool| {
            std::thread::sleep(Duration::from_millis(if slow { 200 } else { 0 }));
            Ok::<_, Error>(())
        };
        let outcome = rt.scope(|s| {
            let x = s.scratch::<u32>(1);
            (0..40).for_each(|_| {
                s.task("").device().submit_either(
                    x.write(),
                    move |_| body(!slow_device),
                    move |_, _| body(slow_device),
                )
            });
        });
        let stats = outcome.map(|()| at_rest(&rt, watch)).unwrap();
        let on_the_slow_side = if slow_device { stats.tasks } else { stats.cpu_tasks };
        assert!(
            (2..10).contains(&on_the_slow_side) && stats.tasks + stats.cpu_tasks == 40,
            "{stats:?}"
        );
    }
}

#[test]
fn device_data_go_between_ranks_and_a_long_kernel_is_no_deadlock() {
    if neardag_tests::opencl().is_none() {
        return;
    }
    on_ranks(2, |_| {
        let (rt, watch) = runtime(2 * 4 * LEN as u64).unwrap();
        let mut plain = [[0; LEN]; 4];
        let outcome = rt.world().unwrap().scope(|s| {
            let x = s.slices::<u32>("x", |key| key as usize % 2, |_| LEN);
            let long = |_: &Queue<'_>, _: neardag::device::Slice<'_, u32>| {
                std::thread::sleep(Duration::from_secs(4));
                Ok::<_, Error>(())
            };
            s.task("long").device().submit(x.get(1).write(), long);
            for salt in 0..40 {
                let to = salt as usize % 4;
                let from = (salt as usize + 1 + salt as usize / 4 % 3) % 4;
                let task = s.task("mix").on_rank(salt as usize / 3 % 2).device();
                let source = plain[from];
                task.submit(
                    (x.get(to as u64).write(), x.get(from as u64).read()),
                    move |q, (to, from)| mix(q, to, from, salt),
                );
                mix_on_cpu(&mut plain[to], &source, salt);
            }
            (0..4).for_each(|key| {
                s.inspect(x.get(key), |seen| assert_eq!(*seen, plain[key as usize])).unwrap()
            });
        });
        assert!(outcome.map(|()| at_rest(&rt, watch)).unwrap().tasks > 15);
    });
}

#[test]
fn twenty_calls_of_an_owned_scope_upload_their_data_once() {
    let Some((rt, watch)) = runtime(1 << 20) else { return };
    let scope = rt.owned_scope().unwrap();
    let [to, from] = [1, 2].map(|value| scope.adopt(vec![value; LEN]));
    let step = scope.record(|r| {
        r.task("mix")
            .device()
            .submit((to.write(), from.read()), |q, (to, from)| mix(q, to, from, 5));
    });
    let mut expected = [1; LEN];
    for _ in 0..20 {
        scope.replay(&step, 1);
        scope.wait().unwrap();
        mix_on_cpu(&mut expected, &[2], 5);
    }
    assert_eq!(scope.inspect(to, <[u32]>::to_vec).unwrap(), expected);
    scope.end().unwrap();
    let stats = at_rest(&rt, watch);
    assert_eq!((stats.tasks, stats.uploads, stats.downloads), (20, 2, 1));
}

#[test]
fn a_device_task_on_one_of_many_parts_is_ordered_among_reads_of_the_whole() {
    let Some((rt, _)) = runtime(1 << 20) else { return };
    let mut x = [1; LEN];
    rt.scope(|s| {
        let x = s.lend(&mut x[..]);
        let parts = s.split(x, 1);
        for expected in [1, 4] {
            (0..6).for_each(|_| s.submit(x.read(), move |x| assert_eq!(x[0], expected)));
            let access = (parts[0].write(), parts[1].read());
            s.task("mix").device().submit(access, |q, (to, from)| mix(q, to, from, 0));
        }
    })
    .unwrap();
    assert_eq!(x[0], 13);
}

#[test]
fn a_queue_reads_its_own_tasks_slices_and_no_others() {
    let (Some((outer, _)), Some((inner, _))) = (runtime(1 << 20), runtime(1 << 20)) else { return };
    let mut values = [7_u32; LEN];
    let outcome = outer.scope(|s| {
        s.task("outer").device().submit(s.lend(&mut values[..]).read(), |q, slice| {
            let mut first = [0_u32];
            q.read(slice, &mut first)?;
            assert_eq!(first, [7]);
            let refused = inner.scope(|s| {
                s.task("inner").device().submit((), move |q, ()| q.read(slice, &mut [0_u32]));
            });
            assert!(refused.unwrap_err().to_string().contains("another task's"));
            NOTHING
        });
    });
    outcome.unwrap();
}
