//! Sums weights that may have fractions, by stack.
//!
//! An event's weight is an integer, so a unit has a number of decimals. Weights are summed in
//! billionths, and then sent with the fewest decimals that keep them all exact: 0.25 and 1.5 become
//! 25 and 150, with two decimals.

use crate::diagnostics::{Error, Result};
use crate::model::{Catalog, Event, EventKind, Sink, StackId, Unit, UnitKind, parse_decimal};

const MAX_DECIMALS: u32 = 9;

/// Parses a weight such as `12`, `0.25` or `1e-3`, in billionths.
pub fn billionths(text: &[u8]) -> Option<u128> {
    parse_decimal(std::str::from_utf8(text).ok()?, 10u64.pow(MAX_DECIMALS))
}

/// How many billionths the last digit is worth, in a number with so many decimals.
fn step(decimals: u32) -> u128 {
    10u128.pow(MAX_DECIMALS - decimals)
}

/// The fewest decimals with which all of these weights can be written exactly.
pub fn decimals(billionths: impl Iterator<Item = u128> + Clone) -> u32 {
    let is_exact = |&decimals: &u32| {
        billionths
            .clone()
            .all(|weight| weight % step(decimals) == 0)
    };
    (0..MAX_DECIMALS).find(is_exact).unwrap_or(MAX_DECIMALS)
}

/// A weight as a whole number of steps of the last decimal of `unit`.
pub fn whole(billionths: u128, unit: &Unit) -> Result<u64> {
    u64::try_from(billionths / step(unit.decimals))
        .map_err(|_| Error::input("a stack's weight is more than 64 bits can hold"))
}

/// The total of one stack.
#[derive(Clone, Copy, Default)]
struct StackSum {
    /// How many lines or events were added.
    lines: u64,
    billionths: u128,
}

/// The total weight of each stack, indexed by [`StackId`].
#[derive(Default)]
pub struct StackSums(Vec<StackSum>);

impl StackSums {
    pub fn add(&mut self, stack: StackId, billionths: u128) {
        self.0
            .resize(self.0.len().max(stack.index() + 1), StackSum::default());
        let sum = &mut self.0[stack.index()];
        sum.lines += 1;
        sum.billionths = sum.billionths.saturating_add(billionths);
    }

    /// Declares `kind`, and sends one event of it for each stack. If the unit is samples and no
    /// weight has a fraction, a weight also counts as that many samples.
    pub fn send(self, catalog: &mut Catalog, sink: &mut dyn Sink, kind: EventKind) -> Result<()> {
        let decimals = decimals(self.0.iter().map(|sum| sum.billionths));
        let is_count = decimals == 0 && kind.unit.measure == UnitKind::Samples;
        let kind = catalog.declare_kind(EventKind {
            unit: Unit {
                decimals,
                ..kind.unit
            },
            ..kind
        });
        for (stack, StackSum { lines, billionths }) in (0..)
            .map(StackId)
            .zip(self.0)
            .filter(|(_, sum)| sum.lines > 0)
        {
            let period = whole(billionths, &catalog[kind].unit)?;
            sink.event(
                catalog,
                &Event {
                    count: if is_count { period } else { lines },
                    period,
                    ..Event::new(kind, stack)
                },
            )?;
        }
        Ok(())
    }
}
