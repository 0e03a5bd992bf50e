//! The report, in a real browser.

mod browser;
mod questions;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::process::Command;

use neardag::topology::Topology;
use neardag::trace::Trace;
use neardag_lab::{Parameters, Report, Simulator, Workload};
use serde_json::{Value, json};

use crate::browser::Browser;

fn simulate(machine: &str, workload: &Workload) -> Trace {
    let simulator = Simulator::on(Topology::synthetic(machine).unwrap()).tracing(true);
    simulator.run(workload).unwrap().trace.unwrap()
}

fn built_in(graph: &str) -> Workload {
    Workload::built_in(graph, &Parameters::default()).unwrap()
}

/// Opens the report on `trace` for `look`, and checks that the page fetched and threw nothing.
fn visit(trace: &Trace, title: &str, look: impl FnOnce(&mut Browser)) {
    visit_page(|page| Report::new(trace).unwrap().write_html(title, page), look);
}

fn visit_page(
    write: impl FnOnce(&mut dyn Write) -> std::io::Result<()>,
    look: impl FnOnce(&mut Browser),
) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("report.html");
    let mut page = BufWriter::new(File::create(&file).unwrap());
    write(&mut page).and_then(|()| page.flush()).unwrap();
    let mut browser = Browser::open(&file);
    look(&mut browser);
    assert_eq!(browser.events("Network.requestWillBeSent").len(), 1);
    let mut trouble = browser.events("Log.entryAdded");
    trouble.retain(|event| event["params"]["entry"]["level"] == "error");
    trouble.extend(browser.events("Runtime.exceptionThrown"));
    assert!(trouble.is_empty(), "{trouble:?}");
}

fn tip_at(browser: &mut Browser, point: [f64; 2]) -> String {
    browser.mouse("mouseMoved", point, json!({}));
    browser.eval("tip.textContent").as_str().unwrap().to_owned()
}

fn colour_at(browser: &mut Browser, [x, y]: [f64; 2]) -> Value {
    browser.eval(&format!("[...timeline.getContext('2d').getImageData({x}, {y}, 1, 1).data]"))
}

#[test]
fn the_timeline_zooms_moves_and_recolours_and_names_stay_text() {
    let name = "</script><script>window.hit=1</script><img src=x onerror=\"window.hit=1\"><!-- &lt; \\ '😀";
    let graph = "digraph { unit=s; a [size=6] b [size=4] c [size=1]; a -> b [size=1e6] }";
    let mut trace = simulate("pack:2 [numa] core:1 pu:1", &Workload::parse(graph).unwrap());
    trace.names[trace.tasks[0].name as usize] = name.into();
    trace.scheduler = name.into();
    trace.placement = name.into();
    let row = |task: usize| 55.0 + 45.0 * f64::from(trace.tasks[task].worker);
    let long = [600.0, row(0)];
    let short = [200.0, row(2)];
    visit(&trace, name, |browser| {
        assert!(
            tip_at(browser, long).starts_with(&format!("{name}\ntask 0, on the critical path\n"))
        );
        assert!(tip_at(browser, short).starts_with("c\ntask 2\n"));
        let shown =
            "[document.querySelector('h1'), kinds.querySelector('bdi')].map((e) => e.textContent)";
        assert_eq!(browser.eval(shown), json!([name, name]));
        assert_eq!(
            browser.eval("[window.hit ?? 0, document.images.length, document.scripts.length]"),
            json!([0, 0, 2])
        );

        assert_eq!(colour_at(browser, long), json!([0x3f, 0x8f, 0xc5, 255]));
        browser.eval("(colour.value = 'locality', colour.dispatchEvent(new Event('change')))");
        // The only placed datum lies on the first zone.
        let shade = [[0, 114, 178, 255], [213, 94, 0, 255]][trace.tasks[0].worker as usize];
        assert_eq!(colour_at(browser, long), json!(shade));
        browser.eval("critical.click()");
        assert!(
            colour_at(browser, long)[3] == 255 && colour_at(browser, short)[3].as_u64() < Some(100)
        );
        browser.screenshot("names.png");

        let range =
            |browser: &mut Browser| browser.eval("range.value").as_str().unwrap().to_owned();
        let whole = range(browser);
        let is_page_s =
            "timeline.dispatchEvent(new WheelEvent('wheel', { deltaY: -1000, cancelable: true }))";
        assert_eq!((browser.eval(is_page_s), range(browser)), (json!(true), whole.clone()));
        let with_control = json!({ "deltaX": 0, "deltaY": -1000, "modifiers": 2 });
        browser.mouse("mouseWheel", [171.0, row(2)], with_control);
        while range(browser) == whole {}
        assert!(tip_at(browser, [1100.0, row(2)]).starts_with("c\n"));
        for (kind, x) in [("mousePressed", 1200.0), ("mouseMoved", 20.0), ("mouseReleased", 20.0)] {
            browser.mouse(
                kind,
                [x, row(2)],
                json!({ "button": "left", "buttons": 1, "clickCount": 1 }),
            );
        }
        assert!(tip_at(browser, [1200.0, row(2)]).starts_with("asleep\n"));
        // The tooltip follows the view, though the pointer stays where it is.
        browser.press(&["ArrowLeft"; 6]);
        assert!(browser.text("#tip").starts_with("c\n"));
        browser.eval("all.click()");
        assert_eq!(range(browser), whole);
    });
}

#[test]
fn t5_a_million_tasks_take_a_few_calls_to_draw_and_their_rows_zoom() {
    let trace = simulate(
        "pack:2 group:4 [numa] core:16 pu:1",
        &built_in("stencil_1d:1000x1000/64KiB/100us"),
    );
    visit(&trace, "a million tasks", |browser| {
        browser.screenshot("million.png");
        let counts = browser.eval(
            "{ const pen = timeline.getContext('2d'), counts = { layouts: 0 }, width = timeline.clientWidth;
               for (const call of ['fillRect', 'drawImage']) {
                 const own = pen[call];
                 pen[call] = (...box) => (counts[call] = (counts[call] ?? 0) + 1, own.apply(pen, box));
               }
               Object.defineProperty(timeline, 'clientWidth', { get: () => (counts.layouts++, width) });
               dispatchEvent(new Event('resize')); return counts; }",
        );
        let [fills, lines, layouts] =
            ["fillRect", "drawImage", "layouts"].map(|call| counts[call].as_u64().unwrap());
        assert!(fills < 50 && (128..=4 * 128).contains(&lines) && layouts == 1, "{counts}");
        browser.eval("{ for (let i = 0; i < 9; i++) document.getElementById('in').click(); }");
        browser.screenshot("million-zoomed.png");
        let tip = tip_at(browser, [700.0, 24.0]);
        assert!(
            tip.starts_with("stencil_1d\ntask ") && tip.contains("worker 0, socket 0, zone 0"),
            "{tip}"
        );
        let tables = "[traffic.rows.length, zones.rows.length, workers.rows.length]";
        assert_eq!(browser.eval(tables), json!([9, 9, 129]));

        browser.eval("{ window.written = []; const pen = timeline.getContext('2d'), own = pen.fillText;
                        pen.fillText = (...text) => (written.push(text[0]), own.apply(pen, text)); }");
        browser.press(&["+", "]", "]"]);
        let has = |test: &str| format!("written.some((text) => {test})");
        for test in ["text.startsWith('sten')", "text === '64'", "text.endsWith('% idle')"] {
            assert_eq!(browser.eval(&has(test)), true, "{test}");
        }
        browser.press(&["Enter"]);
        assert!(browser.text("#predecessors li").contains("ended last"));
        browser.screenshot("million-rows.png");
    });
}

#[test]
fn a_real_run_with_nested_work_and_a_resting_submitter_is_drawn() {
    let builder = neardag::Runtime::builder().workers(2).submitter_works(false);
    let rt = builder.trace_in_memory().build().unwrap();
    let nap = |()| std::thread::sleep(std::time::Duration::from_millis(20));
    let outer = |()| rt.scope(|s| s.task("inner").submit((), nap));
    rt.scope(|s| s.task("outer").try_submit((), outer)).unwrap();
    let trace = rt.finish_trace().unwrap().unwrap();
    let inner = &trace.tasks[1];
    let extent = trace.extent_ns();
    visit(&trace, "nested", |browser| {
        let width = browser.eval("timeline.clientWidth").as_f64().unwrap() - 178.0;
        let share = (inner.start_ns.midpoint(inner.end_ns) - extent.start) as f64
            / (extent.end - extent.start) as f64;
        let point = [170.0 + width * share, 55.0 + 40.0 * f64::from(inner.worker)];
        assert!(tip_at(browser, point).starts_with("inner\n"));
        browser.screenshot("nested.png");
    });
}

#[test]
fn graphviz_draws_an_exported_graph_with_its_names_as_text() {
    let mut trace = simulate("core:2 pu:1", &built_in("no_comm:1x2"));
    trace.names[0] = "a\"]; b -> c [\\N &lt; <b>\\".into();
    let folder = tempfile::tempdir().unwrap();
    trace.save(folder.path().join("graph.dot")).unwrap();
    let drawn =
        Command::new("dot").args(["-Tsvg", "graph.dot"]).current_dir(&folder).output().unwrap();
    let svg = String::from_utf8(drawn.stdout).unwrap();
    assert!(drawn.status.success() && drawn.stderr.is_empty());
    assert_eq!(
        svg.matches("a&quot;]; b &#45;&gt; c [\\N &amp;lt; &lt;b&gt;\\<").count(),
        2,
        "{svg}"
    );
    assert_eq!(svg.matches("class=\"edge\"").count(), 1);
}
