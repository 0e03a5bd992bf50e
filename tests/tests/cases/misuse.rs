//! Programs that compile, and would read freed memory or give a wrong result if they went on.

use std::sync::{Arc, Mutex};

use neardag::ranks::Collection;
use neardag::{Data, Error, ErrorKind, Recorder, Recording, Scope};
use neardag_tests::runtime;
use send_wrapper::SendWrapper;

/// Runs its closure when it is dropped.
struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

#[track_caller]
fn assert_fails(outcome: Result<(), Error>, kind: ErrorKind, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

#[test]
fn w1_a_destructor_cannot_reach_the_functions_of_a_collection_that_has_been_dropped() {
    let rt = runtime(1);
    let outcome = rt.world().unwrap().scope(|s| {
        let owners = vec![0; 1 << 20];
        let first = s.slices::<f64>("first", move |key| owners[key as usize], |_| 1);
        let late = SendWrapper::new(OnDrop(move || _ = first.get(5)));
        s.slices::<f64>("second", move |_| usize::from(!late.valid()), |_| 1);
    });
    assert_fails(outcome, ErrorKind::Panicked, "used while it dropped its data");
}

#[test]
fn w1_a_collections_function_cannot_reach_itself_as_it_is_dropped() {
    let rt = runtime(1);
    let outcome = rt.world().unwrap().scope(|s| {
        let place = Arc::new(Mutex::new(None::<SendWrapper<Collection<'_, [f64]>>>));
        let seen = Arc::clone(&place);
        let late = OnDrop(move || _ = seen.lock().unwrap().as_ref().unwrap().get(0));
        let late = SendWrapper::new(late);
        let own = s.slices::<f64>("own", move |_| usize::from(!late.valid()), |_| 1);
        *place.lock().unwrap() = Some(SendWrapper::new(own));
    });
    assert_fails(outcome, ErrorKind::Panicked, "used while it dropped its data");
}

#[test]
fn w1_a_destructor_cannot_run_a_dropped_recording_or_reduction() {
    let rt = runtime(1);
    let mut sum = 0;
    let outcome = rt.scope(|s| {
        let sum = s.lend(&mut sum);
        let amounts = vec![1; 1000];
        let step = s.record(|r| {
            r.task(String::from("step")).submit(sum.write(), move |sum, _| *sum += amounts[0])
        });
        let reduction = s.reduction(sum, || 0, |a, b| *a += b);
        let late = SendWrapper::new(OnDrop(move || {
            s.replay(&step, 1);
            s.submit(reduction.reduce(), |sum| *sum += 1);
        }));
        s.record(|r| r.submit((), move |(), _| assert!(late.valid())));
    });
    assert_eq!((outcome.unwrap_err().kind(), sum), (ErrorKind::Misuse, 0));
}

#[test]
fn w2_work_for_the_scope_itself_is_refused_inside_record() {
    type Slip =
        for<'s, 'e> fn(&'s Scope<'s, 'e>, &Recorder<'s, 'e>, Data<'s, [u64]>, &Recording<'s>);
    let slips: [(Slip, &str); 7] = [
        (|s, _, x, _| s.task("routine").submit(x.write(), |x| x[0] += 1), "\"routine\""),
        (|s, _, _, earlier| s.replay(earlier, 1), "call of \"replay\""),
        (|s, r, x, _| _ = s.section(1, || r.submit(x.write(), |_, _| {})), "call of \"section\""),
        (|s, _, x, _| s.recover(x), "call of \"recover\""),
        (
            |s, _, x, _| s.task("offloaded").device().submit(x.write(), |_, _| Ok::<_, String>(())),
            "\"offloaded\"",
        ),
        (
            |s, r, x, _| {
                r.submit(s.split(x, 1)[1].write(), |_, _| {});
                assert!(s.inspect(x, |_| ()).is_err());
            },
            "call of \"inspect\"",
        ),
        (
            |s, r, x, _| {
                r.submit(x.write(), |_, _| {});
                assert!(s.fetch(x).wait().is_err());
            },
            "call of \"fetch\"",
        ),
    ];
    let rt = runtime(2);
    for (slip, blamed) in slips {
        let mut x = [0; 2];
        let outcome = rt.scope(|s| {
            let x = s.lend(&mut x[..]);
            let earlier = s.record(|r| r.submit(x.write(), |x, _| x[0] += 1));
            s.replay(&s.record(|r| slip(s, r, x, &earlier)), 100);
        });
        assert_fails(outcome.clone(), ErrorKind::Misuse, "inside `record`");
        assert_fails(outcome, ErrorKind::Misuse, blamed);
        assert_eq!(x, [0; 2]);
    }
}

#[test]
fn w2_a_shared_scope_refuses_them_too() {
    let rt = runtime(1);
    let world = rt.world().unwrap();
    let submitted = world.scope(|s| {
        let x = s.values::<u64>("x", |_| 0).get(0);
        s.record(|_| s.submit(x.write(), |x| *x += 1));
    });
    assert_fails(submitted, ErrorKind::Misuse, "inside `record`");
    let inspected = world.scope(|s| {
        let x = s.values::<u64>("x", |_| 0).get(0);
        s.record(|r| {
            r.submit(x.write(), |x, _| *x += 1);
            assert!(s.inspect(x, |_| ()).is_err());
        });
    });
    assert_fails(inspected, ErrorKind::Misuse, "inside `record`");
}

#[test]
fn w2_data_can_be_made_and_others_read_inside_record() {
    let mut count = 2;
    let mut x = [0; 2];
    let outcome = runtime(2).scope(|s| {
        let count = s.lend(&mut count);
        let step = s.record(|r| {
            let parts = s.split(s.lend(&mut x[..]), 1);
            r.submit(parts[0].write(), |x, _| x[0] += 1);
            let last = s.inspect(count, |count| count - 1).unwrap();
            r.submit(parts[last].write(), |x, _| x[0] += 2);
        });
        s.replay(&step, 100);
    });
    outcome.unwrap();
    assert_eq!(x, [100, 200]);
}

#[test]
fn e11_a_loan_of_the_wrong_length_names_the_call_and_both_lengths() {
    let rt = runtime(1);
    let mut values = [0.0; 3];
    let outcome =
        rt.world().unwrap().scope(|s| s.slices("x", |_| 0, |_| 8).lend(4, &mut values[..]));
    assert_fails(outcome.clone(), ErrorKind::Misuse, "the call of \"lend\" at tests/");
    assert_fails(outcome, ErrorKind::Misuse, "x[4], which has 8 values, from a slice of 3");
}
