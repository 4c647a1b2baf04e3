//! The weights on the stacks of one input, in the form that every analysis gives them.

use super::StackRow;
use super::waits::wait_counter::{AttributedWait, WaitKey};
use crate::diagnostics::{Result, Warning};
use crate::model::{StackId, Strings, Unit, Weight};

/// Stacks with weights. The stacks are the recorded ones, and have not been symbolized yet.
#[derive(Debug, Clone)]
pub struct WeightedRows {
    pub rows: Vec<StackRow>,
    /// The locks and wakers of waits, if the view asked for them. Entry `i` belongs to row `i`. Any
    /// rows after the last entry are of threads that were running.
    pub waits: Vec<AttributedWait>,
    /// In a view that is grouped by a label, the values that [`StackRow::label`] refers to.
    pub labels: Option<Strings>,
    pub weight: Weight,
    pub unit: Unit,
    /// Whether the weights are estimates from samples, and so vary by chance.
    pub sampled: bool,
    /// If set, a stack counts only if it has a function whose name contains this text. That can be
    /// checked only after symbolization.
    pub required_function: Option<&'static str>,
    pub warnings: Vec<Warning>,
}

impl WeightedRows {
    pub fn empty(weight: Weight, unit: Unit) -> Self {
        Self {
            rows: Vec::new(),
            waits: Vec::new(),
            labels: None,
            weight,
            unit,
            sampled: false,
            required_function: None,
            warnings: Vec::new(),
        }
    }

    /// What the time of the row with this index was spent on, and who ended it if it was a wait.
    pub fn wait_key(&self, row: usize) -> WaitKey {
        self.waits.get(row).map(|wait| wait.key).unwrap_or_default()
    }

    /// Calls `visit` with the stack of each row, and with those of the wakers of its waits.
    pub fn visit_stacks(
        &mut self,
        mut visit: impl FnMut(&mut StackId) -> Result<()>,
    ) -> Result<()> {
        self.rows
            .iter_mut()
            .try_for_each(|row| visit(&mut row.stack))?;
        let waits = self.waits.iter_mut();
        let wakers = waits.flat_map(|wait| [&mut wait.key.waker, &mut wait.key.holder]);
        wakers
            .flatten()
            .try_for_each(|waker| visit(&mut waker.stack))
    }
}
