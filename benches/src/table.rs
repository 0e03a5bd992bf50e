//! Figures with their spread, and the table that shows them.

use std::fmt;

/// One figure from each round.
#[derive(Clone)]
pub(crate) struct Series(Vec<f64>);

impl FromIterator<f64> for Series {
    fn from_iter<I: IntoIterator<Item = f64>>(figures: I) -> Self {
        Self(figures.into_iter().collect())
    }
}

impl Series {
    fn sorted(&self) -> Vec<f64> {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted
    }

    pub(crate) fn median(&self) -> f64 {
        self.sorted()[self.0.len() / 2]
    }

    /// The ratio in each round.
    pub(crate) fn over(&self, other: &Self) -> Self {
        self.0.iter().zip(&other.0).map(|(a, b)| a / b).collect()
    }

    pub(crate) fn map(&self, change: impl Fn(f64) -> f64) -> Self {
        self.0.iter().copied().map(change).collect()
    }

    /// The median with its unit, and the range if there are several rounds.
    pub(crate) fn show(&self, unit: &str) -> String {
        let sorted = self.sorted();
        let digits = 2_usize.saturating_sub(self.median().abs().max(1.0).log10() as usize);
        let show = |figure: f64| {
            if figure.is_finite() { format!("{figure:.digits$}") } else { "never".into() }
        };
        match sorted[..] {
            [low, .., high] => {
                format!("{}{unit} ({} to {})", show(self.median()), show(low), show(high))
            }
            _ => format!("{}{unit}", show(self.median())),
        }
    }
}

#[derive(Default)]
pub(crate) struct Table(Vec<[String; 5]>);

/// A row: the figure is the contender's own, and the ratio says how far neardag is ahead of it.
#[derive(Default)]
pub(crate) struct Row<'a> {
    pub(crate) measure: &'a str,
    pub(crate) contender: &'a str,
    pub(crate) figure: String,
    pub(crate) lead: Option<Series>,
    pub(crate) least_share: Option<f64>,
}

impl Table {
    pub(crate) fn add(&mut self, row: Row<'_>) {
        let lead = row.lead.map(|lead| lead.show("×")).unwrap_or_default();
        let share =
            row.least_share.map(|share| format!("{:.0}%", 100.0 * share)).unwrap_or_default();
        self.0.push([row.measure.into(), row.contender.into(), row.figure, lead, share]);
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let head =
            ["measure", "runtime", "median (range)", "neardag's lead", "idlest worker's tasks"]
                .map(String::from);
        let rows = || std::iter::once(&head).chain(&self.0);
        let widths: [usize; 5] =
            std::array::from_fn(|c| rows().map(|row| row[c].chars().count()).max().unwrap_or(0));
        let mut measure = "";
        for (index, row) in rows().enumerate() {
            let repeated = std::mem::replace(&mut measure, &row[0]) == row[0];
            for (column, (cell, width)) in row.iter().zip(widths).enumerate() {
                write!(f, "| {:width$} ", if repeated && column == 0 { "" } else { cell })?;
            }
            writeln!(f, "|")?;
            if index == 0 {
                writeln!(
                    f,
                    "{}|",
                    widths.map(|width| format!("|{}", "-".repeat(width + 2))).concat()
                )?;
            }
        }
        Ok(())
    }
}
