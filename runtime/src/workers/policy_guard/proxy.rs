//! A ready task, as a user's policy holds it.

use std::cell::OnceCell;
use std::sync::Arc;

use neardag_schedulers::{DataUse, Task, Warmth, WorkerId, ZoneId};
use smallvec::SmallVec;

use super::lost::LostTasks;
use super::token_table::{Key, TokenTable};
use crate::kernel::token::Token;

/// All that a proxy points to. Each worker has its own, so workers share no reference count.
pub(super) struct Issuer {
    pub(super) tokens: TokenTable<Token>,
    pub(super) lost: Arc<LostTasks>,
}

/// Stands for a token in a table. To drop a proxy that still has its key is to lose the task.
pub(super) struct Proxy {
    issuer: Arc<Issuer>,
    /// `None` once the token has been taken.
    key: Option<Key>,
    priority: i64,
    /// A copy of the task's name, which must outlast the task if the policy keeps the proxy.
    kind: OnceCell<String>,
}

impl Issuer {
    /// Calls `push`, which is the policy's, with a proxy for `token`. Returns `None` if that panics.
    pub(super) fn push_proxy<R>(
        self: &Arc<Self>,
        token: Token,
        push: impl FnOnce(Proxy) -> R,
    ) -> Option<R> {
        let priority = token.priority();
        self.tokens.insert_and_push(token, |key| {
            let issuer = Arc::clone(self);
            let proxy = Proxy { issuer, key: Some(key), priority, kind: OnceCell::new() };
            self.lost.catch_panic(|| push(proxy))
        })
    }
}

impl Proxy {
    /// Whether the proxy comes from the runtime that has this list of `lost` tasks.
    pub(super) fn reports_to(&self, lost: &Arc<LostTasks>) -> bool {
        Arc::ptr_eq(&self.issuer.lost, lost)
    }

    /// The task's token, unless an audit has taken it.
    pub(super) fn take_token(&mut self) -> Option<Token> {
        self.issuer.tokens.remove(self.key.take()?)
    }

    /// Reads from the token, or gives the default if an audit has taken it.
    fn read<R: Default>(&self, read: impl FnOnce(&Token) -> R) -> R {
        self.key.and_then(|key| self.issuer.tokens.read(key, read)).unwrap_or_default()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if let Some(token) = self.take_token() {
            let fault =
                if std::thread::panicking() { "panicked while it held it" } else { "dropped it" };
            self.issuer.lost.report(token, fault);
        }
    }
}

impl neardag_schedulers::internal::Sealed for Proxy {}

impl Task for Proxy {
    fn priority(&self) -> i64 {
        self.priority
    }

    fn kind(&self) -> &str {
        self.kind.get_or_init(|| self.read(|token| token.kind().to_owned()))
    }

    fn cost(&self) -> Option<f64> {
        self.read(Token::cost)
    }

    fn successors(&self) -> usize {
        self.read(Token::successors)
    }

    fn best_zone(&self) -> Option<ZoneId> {
        self.read(Token::best_zone)
    }

    fn home(&self) -> Option<WorkerId> {
        self.read(Token::home)
    }

    fn warmth(&self) -> Option<Warmth> {
        self.read(Token::warmth)
    }

    fn for_each_datum(&self, visit: &mut dyn FnMut(DataUse)) {
        // The data are copied out first, so that the policy's code never runs under the table's lock.
        let mut data = SmallVec::<[DataUse; 8]>::new();
        self.read(|token| token.for_each_datum(&mut |datum| data.push(datum)));
        for datum in data {
            visit(datum);
        }
    }
}
