//! Reports the tasks that a policy has lost, and queues them for the workers to skip.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use crate::kernel::protocol::sleep::Sleep;
use crate::kernel::token::Token;
use crate::support::error::{Error, ErrorKind, catch};
use crate::support::sync::lock;

pub(super) struct LostTasks {
    policy_name: String,
    sleep: Arc<Sleep>,
    /// Whether `queue` has a token, for reading without the lock.
    has_any: AtomicBool,
    queue: Mutex<Vec<Token>>,
    /// The message of the policy's last panic, which may explain a loss.
    last_panic: Mutex<Option<String>>,
}

impl LostTasks {
    pub(super) fn new(policy_name: String, sleep: Arc<Sleep>) -> Self {
        Self {
            policy_name,
            sleep,
            has_any: AtomicBool::new(false),
            queue: Mutex::default(),
            last_panic: Mutex::default(),
        }
    }

    /// Fails the task's scope and queues the task. `fault` continues a sentence whose subject is the
    /// policy.
    pub(super) fn report(&self, token: Token, fault: &str) {
        let mut message = format!("was lost: policy {:?} {fault}", self.policy_name);
        if let Some(panic) = &*lock(&self.last_panic) {
            message += &format!(", having panicked: {panic}");
        }
        let task = token.task();
        task.scope.failures.fail(Error::of_task(ErrorKind::Policy, task.origin(), message));
        let mut queue = lock(&self.queue);
        queue.push(token);
        self.has_any.store(true, SeqCst);
        drop(queue);
        self.sleep.notify(0);
    }

    pub(super) fn pop(&self) -> Option<Token> {
        if !self.has_any.load(SeqCst) {
            return None;
        }
        let mut queue = lock(&self.queue);
        let token = queue.pop();
        self.has_any.store(!queue.is_empty(), SeqCst);
        token
    }

    /// Calls into the policy. If the policy panics, this keeps the message and returns `None`.
    pub(super) fn catch_panic<R>(&self, call: impl FnOnce() -> R) -> Option<R> {
        match catch(call) {
            Ok(result) => Some(result),
            Err(panic) => {
                *lock(&self.last_panic) = Some(panic);
                None
            }
        }
    }
}
