//! Weights on the stacks of one input, as every analysis gives them.

use super::Row;
use super::waits::wait_counter::{AttributedWait, WaitKey};
use crate::diagnostics::{Result, Warning};
use crate::model::{StackId, Strings, Unit, Weight};

/// Stacks with weights, before they have names.
#[derive(Debug, Clone)]
pub struct WeightedRows {
    pub rows: Vec<Row>,
    /// Where they were asked for, one for each of the first rows. The rest are of threads that were running.
    pub links: Vec<AttributedWait>,
    /// In a view by label, its values.
    pub labels: Option<Strings>,
    pub weight: Weight,
    pub unit: Unit,
    /// Whether the weights are estimates from samples, and so vary by chance.
    pub sampled: bool,
    /// Only stacks with a function whose name contains this belong to the weight.
    pub through: Option<&'static str>,
    pub warnings: Vec<Warning>,
}

impl WeightedRows {
    pub fn empty(weight: Weight, unit: Unit) -> Self {
        Self {
            rows: Vec::new(),
            links: Vec::new(),
            labels: None,
            weight,
            unit,
            sampled: false,
            through: None,
            warnings: Vec::new(),
        }
    }

    /// What the time of the row with this index was spent on, and who ended it.
    pub fn link(&self, row: usize) -> WaitKey {
        self.links
            .get(row)
            .map(|wait| wait.link)
            .unwrap_or_default()
    }

    /// Calls `visit` with the stack of each row, and with those of the wakers of its waits.
    pub fn visit_stacks(
        &mut self,
        mut visit: impl FnMut(&mut StackId) -> Result<()>,
    ) -> Result<()> {
        self.rows
            .iter_mut()
            .try_for_each(|row| visit(&mut row.stack))?;
        let waits = self.links.iter_mut();
        let wakers = waits.flat_map(|wait| [&mut wait.link.waker, &mut wait.link.holder]);
        wakers
            .flatten()
            .try_for_each(|waker| visit(&mut waker.stack))
    }
}
