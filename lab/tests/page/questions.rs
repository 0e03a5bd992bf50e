//! Asking the page what a task waited for.

use neardag::topology::Topology;
use neardag::trace::Trace;
use neardag_lab::{Parameters, Report, Simulator, Workload};
use serde_json::json;

use crate::browser::Browser;
use crate::{built_in, simulate, tip_at, visit, visit_page};

/// `a` and `b` start at once on two workers, and the longer `b` is the last that `c` waits for.
fn diamond() -> Trace {
    let graph = "digraph { unit=s; a [size=2] b [size=4] c [size=2] d [size=2]; a -> c; b -> c [size=1e6]; c -> d }";
    simulate("pack:2 [numa] core:1 pu:1", &Workload::parse(graph).unwrap())
}

/// Where a time of a worker's row is on the timeline, while that shows the whole of a run with few workers.
fn point(browser: &mut Browser, trace: &Trace, ns: u64, worker: u32) -> [f64; 2] {
    let all = browser.eval("timeline.clientWidth").as_f64().unwrap();
    let left = if all < 600.0 { 84.0 } else { 170.0 };
    let extent = trace.extent_ns();
    let share = (ns - extent.start) as f64 / (extent.end - extent.start) as f64;
    let gaps =
        trace.workers[..=worker as usize].windows(2).filter(|pair| pair[0] != pair[1]).count();
    [left + (all - left - 8.0) * share, 41.0 + 40.0 * f64::from(worker) + 5.0 * gaps as f64]
}

fn middle_of(browser: &mut Browser, trace: &Trace, name: &str) -> [f64; 2] {
    let task = trace.tasks.iter().find(|task| trace.name(task) == name).unwrap();
    point(browser, trace, task.start_ns.midpoint(task.end_ns), task.worker)
}

fn selected(browser: &mut Browser) -> String {
    browser.text("#details > :first-child h3")
}

#[test]
fn a_click_or_a_tap_shows_what_a_task_waited_for() {
    let trace = diamond();
    visit(&trace, "diamond", |browser| {
        let c = middle_of(browser, &trace, "c");
        browser.click(c);
        assert_eq!(browser.text("#predecessors li"), "b (task 1) ended last\na (task 0)");
        assert_eq!(browser.text("#successors li"), "d (task 3)");
        assert!(browser.text("#data li").contains("reads datum 0, 977 KiB on zone "));
        assert!(browser.text("#details p").contains(" before it started"));
        browser.screenshot("selected.png");
        browser.eval("predecessors.querySelector('button').click()");
        assert_eq!(selected(browser), "b");
        browser.click([20.0, 41.0]);
        assert_eq!(browser.eval("details.hidden"), true);

        browser.resize(375);
        browser.eval("timeline.scrollIntoView({ block: 'center' })");
        let d = middle_of(browser, &trace, "d");
        browser.tap(d);
        assert_eq!(selected(browser), "d");
    });
}

#[test]
fn keys_select_and_step_along_the_critical_path_and_the_page_says_which() {
    visit(&diamond(), "diamond", |browser| {
        assert!(browser.text("#keys").contains("n and p step"));
        let mut after = |keys: &[&str]| {
            browser.press(keys);
            selected(browser)
        };
        let steps = [
            &["n"][..],
            &["n"],
            &["n"],
            &["n"],
            &["p"],
            &["b"],
            &["ArrowRight"],
            &["Escape"],
            &["p"],
        ];
        assert_eq!(steps.map(&mut after), ["b", "c", "d", "d", "c", "b", "c", "", "d"]);
        let first = after(&["Escape", "Enter"]);
        let below = after(&["ArrowDown"]);
        assert!(!first.is_empty() && !below.is_empty() && first != below);
    });
}

fn three_ranks(bandwidth: f64) -> Trace {
    let parameters = Parameters::parse(&format!("network_gb_s = {bandwidth}")).unwrap();
    let machine = Simulator::on(Topology::synthetic("core:2 pu:1").unwrap());
    let simulator = machine.ranks(3).parameters(parameters).tracing(true);
    let mut trace = simulator.run(&built_in("cholesky:1536/256")).unwrap().trace.unwrap();
    trace.names[0] =
        format!("factor the diagonal tile {}", "of a matrix with a very long name ".repeat(4));
    trace
}

#[test]
fn t3_a_page_of_three_ranks_has_arrows_loads_and_traffic_at_any_width() {
    let trace = three_ranks(0.5);
    visit(&trace, "three ranks", |browser| {
        let tables =
            "[ranks.rows.length, document.getElementById('rank-traffic').rows[0].cells.length]";
        assert_eq!(browser.eval(tables), json!([4, 4]));
        let mut titles = Vec::new();
        for _ in 0..8 {
            browser.press(&["n"]);
            titles.push(selected(browser));
        }
        let step =
            titles.iter().position(|title| title.ends_with(" from rank 0 to rank 1")).unwrap();
        browser.press(&vec!["p"; 7 - step]);
        let details = browser.text("#details p");
        assert!(
            details.starts_with("512 KiB, on the critical path\n") && details.contains("\nfor "),
            "{details}"
        );
        assert!(browser.text("#predecessors li").starts_with("trsm"));

        // Each transfer has its own times, though it overlaps others.
        browser.press(&["Escape"]);
        let (received, receive) =
            trace.crossings().find(|(_, own)| own.consumer.is_some()).unwrap();
        let waiter = receive.consumer.unwrap();
        let head = point(browser, &trace, received.end_ns, trace.tasks[waiter as usize].worker);
        let tip = tip_at(browser, head);
        assert!(
            tip.starts_with("transfer of ") && tip.ends_with(&format!("(task {waiter})")),
            "{tip}"
        );
        browser.mouse("mouseMoved", [0.0, -200.0], json!({}));

        browser.press(&["n"; 4]);
        for width in [375, 1024, 1366] {
            browser.resize(width);
            let overflow =
                "document.documentElement.scrollWidth - document.documentElement.clientWidth";
            assert_eq!(browser.eval(overflow), 0, "{width}");
            let overlap = "{ const [a, b] = [kinds, workers].map((table) => table.parentElement.getBoundingClientRect());
                             return a.right > b.left && a.bottom > b.top; }";
            assert_eq!(browser.eval(overlap), false, "{width}");
            browser.screenshot(&format!("three-ranks-{width}.png"));
        }
    });
}

#[test]
fn two_runs_lie_side_by_side_on_one_scale() {
    let traces = [0.5, 12.5].map(three_ranks);
    let [slow, fast] = traces.each_ref().map(|trace| Report::new(trace).unwrap());
    let write = |page: &mut dyn std::io::Write| {
        Report::write_pair_html([("slow <b>", &slow), ("fast", &fast)], page)
    };
    visit_page(write, |browser| {
        assert!(browser.text("#difference").contains("“waiting for other ranks”"));
        assert!(browser.text("#pair tr:first-child").contains("slow <b> (simulated)"));
        let ranges = browser
            .eval("[0, 1].map((side) => frames[side].document.getElementById('range').value)");
        assert!(
            ranges[0] == ranges[1] && ranges[0].as_str().unwrap().starts_with("0 to "),
            "{ranges}"
        );
        browser.screenshot("pair.png");
    });
}
