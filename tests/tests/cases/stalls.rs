//! What a local scope says when nothing finishes.

use std::sync::Arc;
use std::time::Duration;

use neardag::{Builder, Runtime};
use neardag_tests::Event;

/// A runtime that raises the event at each report which has `words`.
fn impatient(builder: Builder, words: &'static str) -> (Runtime, Arc<Event>) {
    let reported = Arc::new(Event::default());
    let event = Arc::clone(&reported);
    let hook = move |report: &str| {
        if report.contains(words) {
            event.raise();
        }
    };
    (builder.stall_after(Duration::from_millis(100)).on_stall(hook).build().unwrap(), reported)
}

#[test]
fn e5_a_stall_names_the_running_and_the_oldest_waiting_tasks() {
    for workers in [1, 2] {
        let (rt, reported) =
            impatient(Runtime::builder().workers(workers), "running: task \"producer\"");
        let outcome = rt.scope(|s| {
            let x = s.scratch::<u8>(1);
            let go = s.keep(Event::default());
            s.submit(x.write(), |_| go.wait(1));
            s.task("producer").submit(x.write(), |_| reported.wait(1));
            for number in 0..20 {
                s.task(format!("consumer {number}")).submit(x.read(), |_| {});
            }
            go.raise();
        });
        outcome.unwrap();
        let report = rt
            .warnings()
            .into_iter()
            .rfind(|warning| warning.contains("running: task \"producer\""))
            .unwrap();
        for words in [
            "nothing has finished for 100ms: running: task \"producer\" (submitted at tests/",
            "waiting for earlier tasks: task \"consumer 0\"",
            "\"consumer 7\"",
            " and 12 more",
        ] {
            assert!(report.contains(words), "{report}");
        }
    }
}

#[test]
fn e5_an_idle_runtime_and_an_empty_scope_report_nothing() {
    let (rt, _) = impatient(Runtime::builder().workers(1), "");
    std::thread::sleep(Duration::from_millis(300));
    rt.scope(|_| std::thread::sleep(Duration::from_millis(300))).unwrap();
    assert_eq!(rt.warnings(), [""; 0]);
}
