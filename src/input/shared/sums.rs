//! Weights that may have fractions, summed by stack and then given as whole numbers of the largest unit that is exact.

use crate::diagnostics::{Error, Result};
use crate::model::{Catalog, Event, EventKind, Measure, Sink, StackId, Unit, parse_decimal};

const MOST_DECIMALS: u32 = 9;

/// A weight such as `12`, `0.25` or `1e-3`, in billionths.
pub fn billionths(text: &[u8]) -> Option<u128> {
    parse_decimal(std::str::from_utf8(text).ok()?, 10u64.pow(MOST_DECIMALS))
}

/// What a weight with so many decimals counts in billionths.
fn step(decimals: u32) -> u128 {
    10u128.pow(MOST_DECIMALS - decimals)
}

/// The fewest decimals that give all of some weights exactly.
pub fn decimals(billionths: impl Iterator<Item = u128> + Clone) -> u32 {
    let is_exact = |&decimals: &u32| {
        billionths
            .clone()
            .all(|weight| weight % step(decimals) == 0)
    };
    (0..MOST_DECIMALS).find(is_exact).unwrap_or(MOST_DECIMALS)
}

/// A weight as a whole number of the last decimal of `unit`.
pub fn whole(billionths: u128, unit: &Unit) -> Result<u64> {
    u64::try_from(billionths / step(unit.decimals))
        .map_err(|_| Error::input("a stack's weight is more than 64 bits can hold"))
}

#[derive(Clone, Copy, Default)]
struct Sum {
    /// Or events.
    lines: u64,
    billionths: u128,
}

/// By stack.
#[derive(Default)]
pub struct Sums(Vec<Sum>);

impl Sums {
    pub fn add(&mut self, stack: StackId, billionths: u128) {
        self.0
            .resize(self.0.len().max(stack.index() + 1), Sum::default());
        let sum = &mut self.0[stack.index()];
        sum.lines += 1;
        sum.billionths = sum.billionths.saturating_add(billionths);
    }

    /// Declares `kind`, and sends an event of it for each stack. A whole weight in samples is that many samples.
    pub fn send(self, catalog: &mut Catalog, sink: &mut dyn Sink, kind: EventKind) -> Result<()> {
        let decimals = decimals(self.0.iter().map(|sum| sum.billionths));
        let is_count = decimals == 0 && kind.unit.measure == Measure::Samples;
        let kind = catalog.declare(EventKind {
            unit: Unit {
                decimals,
                ..kind.unit
            },
            ..kind
        });
        for (stack, Sum { lines, billionths }) in (0..)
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
