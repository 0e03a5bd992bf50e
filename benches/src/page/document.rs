//! The Markdown page as it grows, with its lists of what was skipped and what failed.

use std::fmt::Write;
use std::sync::Arc;

use neardag::topology::Topology;

use crate::child::OutOfTime;
use crate::contender::Contender;
use crate::{Options, Result};

/// The page so far, and what its sections need to know.
pub(super) struct PerformancePage<'a> {
    pub(super) options: &'a Options,
    pub(super) topology: Arc<Topology>,
    /// The most memory that one problem may take.
    pub(super) problem_bytes: f64,
    pub(super) section: &'static str,
    pub(super) text: String,
    pub(super) skipped: Vec<String>,
    pub(super) failed: Vec<String>,
}

impl PerformancePage<'_> {
    /// The `neardag` program.
    pub(super) fn program(&self) -> Contender {
        Contender::peer(self.options, "neardag", "neardag")
    }

    pub(super) fn paragraph(&mut self, text: &str) {
        _ = writeln!(self.text, "\n{text}");
    }

    /// Adds a table whose first row is its head.
    pub(super) fn table(&mut self, rows: &[Vec<String>]) {
        let mut lines: Vec<_> = rows.iter().map(|row| format!("| {} |", row.join(" | "))).collect();
        lines.insert(1, format!("{}|", "|---".repeat(rows[0].len())));
        self.paragraph(&lines.join("\n"));
    }

    /// Adds a table of checks, each with what came of it.
    pub(super) fn table_of_outcomes(&mut self, outcomes: Vec<(String, Result<String>)>) {
        let mut table = vec![vec!["check".to_owned(), "outcome".to_owned()]];
        for (check, outcome) in outcomes {
            let outcome = outcome.unwrap_or_else(|cause| self.note_error(&check, &*cause).into());
            table.push(vec![check, outcome]);
        }
        self.table(&table);
    }

    pub(super) fn list(&mut self, title: &str, items: &[String]) {
        let lines: Vec<_> = items.iter().map(|item| format!("- {item}")).collect();
        let body = if lines.is_empty() { "Nothing.".into() } else { lines.join("\n") };
        self.paragraph(&format!("## {title}\n\n{body}"));
    }

    pub(super) fn skip(&mut self, what: &str, why: &str) {
        self.skipped.push(format!("{}, {what}: {why}.", self.section));
    }

    pub(super) fn skip_section(&mut self, why: &str) {
        self.paragraph(&format!("Skipped: {why}."));
        self.skipped.push(format!("{}: {why}.", self.section));
    }

    /// Lists `what` as skipped or failed, and returns the word for its cell of a table.
    pub(super) fn note_error(
        &mut self,
        what: &str,
        cause: &(dyn std::error::Error + 'static),
    ) -> &'static str {
        if cause.is::<OutOfTime>() {
            self.skip(what, &cause.to_string());
            return "skipped";
        }
        let cause = cause.to_string().replace('\n', " ");
        self.failed.push(format!("{}, {what}: {cause:.600}", self.section));
        "**failed**"
    }
}
