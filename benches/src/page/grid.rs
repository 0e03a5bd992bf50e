//! Fills a table of worker counts and contenders within a deadline.

use std::time::{Duration, Instant};

use super::document::PerformancePage;
use crate::Result;
use crate::child::OutOfTime;
use crate::contender::Contender;
use crate::table::Series;

/// A cell may take this many times an even share of the time that is left, since cells differ.
const LEEWAY: u32 = 3;
/// The row for all cores matters most, and has the largest problems. Neither leeway is measured.
const LEEWAY_ON_ALL_CORES: u32 = 6;

/// A run that is stopped after this many times its earlier rounds' length has probably hung.
const HUNG_AFTER: u32 = 5;

/// A contender's figures with one number of workers.
#[derive(Default)]
struct CellFigures {
    figures: Vec<f64>,
    remark: String,
    longest_round: Duration,
    /// Whether a later round ran out of time, though not for long enough to count as hung.
    was_cut_short: bool,
    error: Option<Box<dyn std::error::Error>>,
}

/// One round's result for a cell.
pub(super) struct RoundResult {
    pub(super) figure: f64,
    /// Shown after the figure.
    pub(super) remark: String,
}

impl From<f64> for RoundResult {
    fn from(figure: f64) -> Self {
        Self { figure, remark: String::new() }
    }
}

/// What a table shows. Its first contender is ours.
pub(super) struct Comparison<'a> {
    pub(super) contenders: Vec<Contender>,
    /// Describes the problem for a number of workers.
    pub(super) problem: &'a dyn Fn(usize) -> String,
    pub(super) measure: &'a dyn Fn(&Contender, usize) -> Result<RoundResult>,
    /// Whether figures are rates, so that a column can give our gain over one worker.
    pub(super) are_rates: bool,
}

/// 1, 2, 4 and so on, and then all the `cores`.
fn worker_counts(cores: usize) -> Vec<usize> {
    let doubling = std::iter::successors(Some(1), |count| Some(2 * count));
    doubling.take_while(|&count| count < cores).chain([cores]).collect()
}

impl Comparison<'_> {
    /// Measures round after round while the time lasts, and adds the table to the page.
    pub(super) fn add_to(self, page: &mut PerformancePage<'_>, deadline: Instant) {
        let mut counts = worker_counts(page.topology.default_workers());
        if page.options.quick && counts.len() > 2 {
            counts.drain(1..counts.len() - 1);
        }
        let row = |_| self.contenders.iter().map(|_| CellFigures::default()).collect();
        let mut rows: Vec<Vec<CellFigures>> = counts.iter().map(row).collect();
        for _ in 0..page.options.rounds {
            let start = Instant::now();
            self.round(&counts, &mut rows, deadline);
            if page.options.quick || Instant::now() + start.elapsed() > deadline {
                break;
            }
        }
        self.show(page, &counts, &rows);
    }

    fn round(&self, counts: &[usize], rows: &mut [Vec<CellFigures>], deadline: Instant) {
        let mut cells_left =
            rows.iter().flatten().filter(|cell| cell.error.is_none()).count() as u32;
        // If time runs short, the rows to lose are the small ones between the two ends.
        for row in [0].into_iter().chain((1..counts.len()).rev()) {
            let leeway = if row == counts.len() - 1 { LEEWAY_ON_ALL_CORES } else { LEEWAY };
            for (contender, cell) in self.contenders.iter().zip(&mut rows[row]) {
                if cell.error.is_some() {
                    continue;
                }
                let now = Instant::now();
                let share = deadline.saturating_duration_since(now) / cells_left;
                cells_left -= 1;
                let limited = contender.until(deadline.min(now + leeway * share));
                match (self.measure)(&limited, counts[row]) {
                    Ok(RoundResult { figure, remark }) => {
                        cell.figures.push(figure);
                        cell.remark = remark;
                        cell.longest_round = cell.longest_round.max(now.elapsed());
                    }
                    Err(cause) if cause.is::<OutOfTime>() && !cell.figures.is_empty() => {
                        if now.elapsed() > HUNG_AFTER * cell.longest_round {
                            let cause = format!(
                                "a round was stopped after {:.1?}, though the earlier ones took at most {:.1?}",
                                now.elapsed(),
                                cell.longest_round
                            );
                            cell.error = Some(cause.into());
                        } else {
                            cell.was_cut_short = true;
                        }
                    }
                    Err(cause) => cell.error = Some(cause),
                }
            }
        }
    }

    fn show(&self, page: &mut PerformancePage<'_>, counts: &[usize], rows: &[Vec<CellFigures>]) {
        let series = |cell: &CellFigures| Series::from_iter(cell.figures.iter().copied());
        let mut head = vec!["workers".to_owned(), "problem".to_owned()];
        head.extend(self.contenders.iter().map(Contender::name));
        if self.are_rates {
            head.push("neardag over 1 worker".into());
        }
        let mut table = vec![head];
        for (&workers, cells) in counts.iter().zip(rows) {
            let mut line = vec![workers.to_string(), (self.problem)(workers)];
            for (contender, cell) in self.contenders.iter().zip(cells) {
                let plural = if workers == 1 { "" } else { "s" };
                let what = format!("{} on {workers} worker{plural}", contender.name());
                if cell.was_cut_short {
                    page.skip(&format!("a later round of {what}"), &OutOfTime.to_string());
                }
                line.push(match &cell.error {
                    Some(cause) => page.note_error(&what, &**cause).into(),
                    None => series(cell).show("") + &cell.remark,
                });
            }
            if self.are_rates {
                let ours = &cells[0];
                let alone = &rows[0][0];
                let are_known = ours.error.is_none() && alone.error.is_none();
                line.push(if are_known {
                    format!("{:.1}×", series(ours).median() / series(alone).median())
                } else {
                    String::new()
                });
            }
            table.push(line);
        }
        page.table(&table);
    }
}
