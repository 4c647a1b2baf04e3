//! Works out what each symbol is, matching the user's patterns once for each distinct name.

use super::label::name_of;
use super::strip::{self, ALLOCATOR, FOCUSED, HIDDEN, IGNORED, Marks, REQUIRED, ROOT, SUPPRESSED};
use super::{Pattern, Rewrite};
use crate::model::Catalog;
use crate::symbols::{Namer, Symbol};

/// What some rows' stacks are the stacks of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Events or spans. If there is a name, only stacks with a function that contains it count.
    Events(Option<&'static str>),
    Allocations,
    /// Allocations as `trace.py` shows them: stripped through `malloc` and no further.
    AllocatorCalls,
}

/// By symbol, its marks.
pub fn marks(catalog: &Catalog, namer: &Namer<'_>, rewrite: &Rewrite, purpose: Purpose) -> Vec<Marks> {
    let Namer { strings, symbols, .. } = namer;
    let is_heap = !matches!(purpose, Purpose::Events(_));
    let embedded = catalog.suppressions.iter().map(|template| Pattern::from_suppression(template));
    let suppressions: Vec<_> = rewrite.suppressions.iter().cloned().chain(embedded).filter(|_| is_heap).collect();
    let any = |patterns: &[Pattern], text: &str, mark| Marks::from(patterns.iter().any(|p| p.matches(text))) * mark;
    let root = rewrite.root.as_ref().map(|root| root.0.as_str());
    let is_exact = root.is_some_and(|root| symbols.iter().any(|symbol| name_of(catalog, strings, symbol) == root));
    let by_name = |name: &str| {
        let is_root = root.is_some_and(|root| if is_exact { name == root } else { strip::is_call_of(name, root) });
        let is_required = matches!(purpose, Purpose::Events(Some(part)) if name.contains(part));
        any(&rewrite.hide, name, HIDDEN)
            | any(&rewrite.focus, name, FOCUSED)
            | any(&rewrite.ignore, name, IGNORED)
            | any(&suppressions, name, SUPPRESSED)
            | (Marks::from(is_root) * ROOT)
            | (Marks::from(is_required) * REQUIRED)
            | (Marks::from(is_heap && strip::is_allocator(name)) * ALLOCATOR)
    };
    let by_module =
        catalog.modules.iter().map(|m| strip::module_marks(&m.path) | any(&suppressions, &m.path, SUPPRESSED));
    let by_module: Vec<_> = by_module.collect();
    let mut known = vec![None; strings.len()];
    let mut mark = |symbol: &Symbol| {
        let own = match &strings[symbol.name] {
            "" => strip::UNNAMED | by_name(&name_of(catalog, strings, symbol)),
            name => *known[symbol.name.index()].get_or_insert_with(|| by_name(name)),
        };
        let guest = if catalog.guest.is_some() { strip::guest_marks(strings, symbol) } else { 0 };
        own | guest | by_module[symbol.module.index()] | any(&suppressions, &strings[symbol.file], SUPPRESSED)
    };
    symbols.iter().map(&mut mark).collect()
}
