//! Expanding tasks: tasks that submit tasks.

use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use neardag::internal::SanitizerRegion;
use neardag::internal::untyped;
use neardag::{Scope, Submit};

use super::body::{NO_BODY, Run, TaskBody};
use super::context::{Function, Outcome, Setting, context_of};
use super::header::{self, Header};
use crate::datum::{Datum, Form};
use crate::enter::{self, with_call};
use crate::lines::CallLine;
use crate::loans::Loans;
use crate::object::Object;
use crate::runtime::new_number;
use crate::scope::new_state;
use crate::status::{Result, call_back, misuse};
use crate::types::{
    NEARDAG_REDUCE, neardag_call, neardag_data, neardag_scope, neardag_task, neardag_view,
};

/// One run of an expanding body.
#[derive(Clone)]
struct Expansion {
    run: Run,
    function: Function,
    /// The form of each access's datum.
    forms: Vec<Form>,
    enclosing_loans: Vec<Arc<Mutex<Loans>>>,
}

impl Expansion {
    fn run<'e>(
        self,
        scope: &'e Scope<'e, 'static>,
        aliases: Vec<untyped::Datum<Object>>,
    ) -> Outcome {
        // SAFETY: F2; the state is ended below.
        let mut state = unsafe { new_state(new_number(), scope.any()) };
        state.enclosing_loans = self.enclosing_loans;
        enter::register(&state, true);
        let handles: Vec<_> = aliases
            .into_iter()
            .zip(&self.forms)
            .map(|(alias, &form)| state.add_datum(Datum::new(alias, form)))
            .collect();
        let shapes: Vec<_> = self.forms.iter().map(|form| form.shape()).collect();
        let views: Vec<_> = shapes
            .iter()
            .map(|shape| neardag_view { data: std::ptr::null_mut(), bytes: shape.bytes() })
            .collect();
        let invocation = self.run.invocation(self.function);
        let setting = Setting::Expansion(state.handle(), &handles, &shapes);
        // SAFETY: F1.
        let outcome =
            enter::inside(&state, || call_back(|| unsafe { invocation.call(&views, setting) }))
                .outcome();
        // The body's tasks may point into its argument.
        state.local.keep(self.run);
        let ended = state.end();
        enter::unregister(state.number)
            .and(ended)
            .map_err(|refusal| refusal.message().to_owned())?;
        outcome
    }
}

/// Submits a task whose body submits tasks: to `neardag_scope_of` its call, on the data that `neardag_data_of` gives. The result is
/// as if they had been submitted here. The body touches no data, so a worker runs it at once; and it cannot wait for anything.
/// Its argument lasts until its tasks have ended. It cannot have a reduction among its accesses, but can declare one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_expand(
    scope: *mut neardag_scope,
    task: *const neardag_task,
) -> c_int {
    // SAFETY: F1.
    let body = unsafe { TaskBody::of(task) };
    with_call(scope, "neardag_expand", CallLine::take(), move |call| {
        let s = call.scope;
        let body = body?;
        let function = body.function().ok_or_else(|| misuse(NO_BODY))?;
        // SAFETY: F1; a task that has a body is not null.
        let (header, accesses, given) = unsafe {
            header::note_if_recorded(s, &*task)?;
            (
                Header::of(s, &*task, call.line())?,
                header::access_list(s, &*task)?,
                header::given_accesses(&*task)?,
            )
        };
        if given.iter().any(|access| access.mode == NEARDAG_REDUCE) {
            return Err(misuse(
                "an expanding task cannot contribute to a reduction; write the target, and reduce into that inside",
            ));
        }
        let forms =
            given.iter().map(|access| s.table.borrow().form(access.data)).collect::<Result<_>>()?;
        let enclosing_loans = s.enclosing_loans.iter().chain([&s.loans]).cloned().collect();
        let expansion = Expansion { run: Run::new(body), function, forms, enclosing_loans };
        s.now_or_recorded(move |to| {
            header.builder(to).expand(accesses, move |scope, aliases| expansion.run(scope, aliases))
        });
        Ok(())
    })
}

/// The scope and the handles of an expanding body. For any other body, this fails its task.
unsafe fn expansion_of<'a>(
    call: *const neardag_call,
) -> Option<(*mut neardag_scope, &'a [neardag_data])> {
    // SAFETY: F1.
    let (_, context) = unsafe { context_of(call) }?;
    let Setting::Expansion(scope, handles, _) = context.setting else {
        let _in_library = SanitizerRegion::in_library();
        context.note_fault(
            "it asked for a scope or a handle, which only a body of neardag_expand has".into(),
        );
        return None;
    };
    Some((scope, handles))
}

/// In a body of `neardag_expand`: its own scope, which lasts until it returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_scope_of(call: *const neardag_call) -> *mut neardag_scope {
    // SAFETY: F1.
    unsafe { expansion_of(call) }.map_or(std::ptr::null_mut(), |(scope, _)| scope)
}

/// In a body of `neardag_expand`: the handle that one of its accesses has in its own scope. If there is no such access, it is a handle that no scope accepts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn neardag_data_of(call: *const neardag_call, index: usize) -> neardag_data {
    // SAFETY: F1.
    unsafe { expansion_of(call) }
        .and_then(|(_, handles)| handles.get(index).copied())
        .unwrap_or(neardag_data { id: 0, key: 0 })
}
