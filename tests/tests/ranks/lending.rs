//! Two ranks of one host that lend each other cores.

use std::sync::Mutex;
use std::time::Duration;

use neardag::ranks::Group;
use neardag::{Builder, Error, ErrorKind, Runtime};
use neardag_tests::job::{Job, folder, is_rank, signal, wait_for};
use neardag_tests::{Event, can_lend_cores, cpu_time, skip};

use crate::words;

/// Runs `body` on two ranks that divide this process's cores between them.
fn on_siblings(victim: Option<usize>, body: impl FnOnce(usize, Builder)) {
    if !is_rank() && !can_lend_cores() {
        return skip("lending needs two cores, and no smaller quota");
    }
    let variables = [("NEARDAG_LOCAL_SIZE", "2")];
    Job { ranks: 2, victim, over_tcp: false }.run_on(true, &[], &variables, |rank| {
        // SAFETY: the harness's other thread only waits for this one.
        unsafe { std::env::set_var("NEARDAG_LOCAL_RANK", rank.to_string()) };
        body(rank, Runtime::builder().submitter_works(false));
    });
}

/// The CPUs that the calling thread may run on.
fn allowed_cpus() -> Vec<usize> {
    // SAFETY: zeros are an empty set, and each call gets the set's size.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        assert_eq!(libc::sched_getaffinity(0, size_of_val(&set), &mut set), 0);
        (0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect()
    }
}

/// Has rank 0 run `body` in one task more than it has workers, all at one time. Rank 1 meanwhile has no task.
fn crowd(world: &Group<'_>, body: impl Fn() + Sync) -> Result<(), Error> {
    let tasks = world.all_gather(world.runtime().workers())?[0] + 1;
    let started = Event::default();
    world.scope(|s| {
        let x = words(s, 1);
        for task in 0..tasks as u64 {
            s.task("crowd").submit(x.get(2 * task).write(), |_| {
                started.meet(tasks);
                body();
            });
        }
    })
}

fn assert_runs_tasks(rt: &Runtime) {
    let mut count = 0;
    let outcome = rt.scope(|s| {
        let count = s.lend(&mut count);
        (0..100).for_each(|_| s.submit(count.write(), |count| *count += 1));
    });
    outcome.unwrap();
    assert_eq!(count, 100);
}

#[test]
fn a_busy_rank_runs_tasks_on_its_idle_siblings_core_and_the_statistics_and_the_trace_say_so() {
    on_siblings(None, |rank, builder| {
        let jobs_cpus = allowed_cpus();
        let rt = builder.trace_in_memory().build().unwrap();
        let world = rt.world().unwrap();
        let used = Mutex::new(Vec::new());
        crowd(&world, || used.lock().unwrap().extend(allowed_cpus())).unwrap();
        world.all_gather(0_u8).unwrap();
        if rank == 1 {
            // A loan counts once the spare worker has left, which is sure only when its runtime has ended.
            wait_for("ended");
            return assert!(rt.stats().lending.unwrap().lent > Duration::ZERO);
        }
        let used = used.into_inner().unwrap();
        assert!(used.iter().all(|cpu| jobs_cpus.contains(cpu)), "{used:?}");
        assert!(used.iter().any(|cpu| !rt.topology().cpus().contains(cpu)), "{used:?}");
        let trace = rt.finish_trace().unwrap().unwrap();
        let mut crowding = trace.tasks.iter().filter(|task| trace.name(task) == "crowd");
        assert!(crowding.any(|task| trace.workers[task.worker as usize].borrowed));
        assert!(rt.stats().lending.unwrap().borrowed_tasks > 0);
        drop(rt);
        signal("ended");
    });
}

#[test]
fn a_rank_that_does_not_lend_keeps_its_cores() {
    on_siblings(None, |rank, builder| {
        let rt = builder.lend_cores(rank == 0).build().unwrap();
        let outcome = rt.world().unwrap().scope(|s| {
            let x = words(s, 1);
            for task in 0..16 {
                s.task("").on_rank(0).submit(x.get(2 * task).write(), |_| {
                    std::thread::sleep(Duration::from_millis(20));
                });
            }
        });
        outcome.unwrap();
        assert_eq!(rt.stats().lending.unwrap_or_default(), Default::default());
    });
}

fn die() {
    // SAFETY: `raise` only signals this process.
    unsafe { libc::raise(libc::SIGKILL) };
}

#[test]
fn a_borrower_that_is_killed_leaves_its_sibling_its_cores() {
    on_siblings(Some(0), |_, builder| {
        let rt = builder.build().unwrap();
        let error = crowd(&rt.world().unwrap(), die).unwrap_err();
        assert_eq!((error.kind(), error.rank()), (ErrorKind::Rank, Some(0)));
        assert_runs_tasks(&rt);
    });
}

#[test]
fn a_lender_that_is_killed_leaves_the_borrowed_task_to_finish() {
    on_siblings(Some(1), |rank, builder| {
        let rt = builder.build().unwrap();
        if rank == 1 {
            std::thread::spawn(|| {
                wait_for("borrowing");
                signal("dying");
                die();
            });
        }
        let outcome = crowd(&rt.world().unwrap(), || {
            signal("borrowing");
            wait_for("dying");
            std::thread::sleep(Duration::from_secs(1));
            signal("finished");
        });
        let error = outcome.unwrap_err();
        assert_eq!((error.kind(), error.rank()), (ErrorKind::Rank, Some(1)));
        assert!(folder().join("finished").exists());
        assert_runs_tasks(&rt);
    });
}

#[test]
fn a1_siblings_that_have_lent_cores_use_under_one_percent_of_a_cpu_while_idle() {
    on_siblings(None, |_, builder| {
        const NAP: Duration = Duration::from_secs(4);
        let rt = builder.build().unwrap();
        let world = rt.world().unwrap();
        crowd(&world, || {}).unwrap();
        let in_scope = || {
            world
                .scope(|s| s.submit(words(s, 1).get(0).write(), |_| std::thread::sleep(NAP)))
                .unwrap();
        };
        for wait in [&in_scope as &dyn Fn(), &|| std::thread::sleep(NAP)] {
            let before = cpu_time();
            wait();
            let used = cpu_time() - before;
            assert!(used < NAP / 100, "{used:?}");
        }
    });
}
