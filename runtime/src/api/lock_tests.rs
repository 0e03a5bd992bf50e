//! How many locks a task takes.

use super::runtime::Runtime;
use crate::support::sync::LOCKS_TAKEN;

/// Each writer releases fifteen readers, which go through the scope's queue.
#[test]
fn a_nested_scope_locks_for_a_batch_of_tasks_and_not_for_each() {
    const TASKS: u64 = 16_000;
    let rt = Runtime::builder().workers(1).build().unwrap();
    let nest = |locks: &mut u64| {
        let before = LOCKS_TAKEN.get();
        rt.scope(|s| {
            let x = s.own(0_u8);
            for task in 0..TASKS {
                match task % 16 {
                    0 => s.submit(x.write(), |_| {}),
                    _ => s.submit(x.read(), |_| {}),
                }
            }
        })
        .unwrap();
        *locks = LOCKS_TAKEN.get() - before;
    };
    let mut locks = 0;
    rt.scope(|s| s.submit(s.lend(&mut locks).write(), nest)).unwrap();
    assert!((1..TASKS / 4).contains(&locks), "{locks}");
}
