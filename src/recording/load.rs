//! Reads each input, keeps what is wanted of its events, and symbolizes the stacks that are left.

use rayon::prelude::*;

use super::event_log::EventLog;
use super::merge::{InputMerger, LoadedInput};
use super::{
    FileEvents, Inputs, RecordedInput, Recording, Retain, RetainedData, RetentionMode,
    UnnamedModule,
};
use crate::analysis::EventSource;
use crate::diagnostics::Result;
use crate::input::Origin;
use crate::model::{
    Addressing, Catalog, FrameId, Interner, LocationId, Map, Sites, StackId, Strings,
};
use crate::symbols::{Locator, SymbolOptions, Symbolizer};

/// Up to this many inputs are never pooled, so that each gets its own warnings about its stacks.
const MAX_UNPOOLED_INPUTS: usize = 32;

/// Reads `inputs`, unwinds their stacks and symbolizes their addresses.
///
/// # Errors
///
/// If an input or a binary that was asked for cannot be read at all, or the one view that is to be
/// kept does not fit the input. Damage part of the way through is not an error: see
/// [`Profile::warnings`](crate::Profile::warnings).
pub fn load(inputs: &Inputs, retain: Retain) -> Result<Recording> {
    load_with(inputs, &locator_for(inputs, &retain)?, retain)
}

/// Loads each of `inputs` as a recording of its own, and keeps only what `reduce` makes of it. Each
/// binary is read once for all of them.
pub(crate) fn load_each<T: Send>(
    inputs: &Inputs,
    retain: &Retain,
    reduce: impl Fn(Recording) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let locator = locator_for(inputs, retain)?;
    let load_one = |origin: &Origin| {
        let inputs = Inputs {
            origins: vec![origin.clone()],
            ..inputs.clone()
        };
        reduce(load_with(&inputs, &locator, retain.clone())?)
    };
    // Collecting in two steps makes the error that of the first input that has one, whichever
    // thread fails first.
    inputs
        .origins
        .par_iter()
        .map(load_one)
        .collect::<Vec<_>>()
        .into_iter()
        .collect()
}

fn locator_for(inputs: &Inputs, retain: &Retain) -> Result<Locator> {
    Locator::new(SymbolOptions {
        reads_debug_data: retain.debug_data,
        tells_only_functions: !retain.addresses,
        ..inputs.symbol_options.clone()
    })
}

fn load_with(inputs: &Inputs, locator: &Locator, retain: Retain) -> Result<Recording> {
    match &retain.wanted {
        RetentionMode::Events => {}
        RetentionMode::Result(request) => request.options().filter.slice.check()?,
        RetentionMode::Statistics(request) => request.filter.slice.check()?,
    }
    let load_one = |origin: &Origin| {
        load_input(inputs, origin, locator, &retain).map_err(|error| error.within(&origin.name()))
    };
    let mut merger =
        InputMerger::new(retain.pools_inputs && inputs.origins.len() > MAX_UNPOOLED_INPUTS);
    // A few at a time, so that memory follows what the inputs have in common rather than their
    // number.
    for batch in inputs.origins.chunks(rayon::current_num_threads() * 4) {
        let loaded: Vec<_> = match batch {
            [only] => vec![load_one(only)],
            _ => batch.par_iter().with_max_len(1).map(load_one).collect(),
        };
        for one in loaded {
            merger.add(one?)?;
        }
    }
    Ok(merger.finish(retain, !inputs.symbol_options.no_names))
}

/// Reads and symbolizes one input, into tables of its own.
fn load_input(
    inputs: &Inputs,
    origin: &Origin,
    locator: &Locator,
    retain: &Retain,
) -> Result<LoadedInput> {
    let wanted = &retain.wanted;
    let is_read_twice = match wanted {
        RetentionMode::Events => false,
        RetentionMode::Result(request) => request.needs_preview(),
        RetentionMode::Statistics(request) => request.filter.slice.needs_end(),
    };
    let mut events = FileEvents::open(origin, locator, &inputs.progress, is_read_twice)?;
    let mut retained = match wanted {
        RetentionMode::Events => {
            let mut log = EventLog::new(retain.fields);
            events.read_into(&mut log)?;
            RetainedData::Events(log)
        }
        RetentionMode::Result(request) => RetainedData::Result(Box::new(request.run(&mut events)?)),
        RetentionMode::Statistics(request) => {
            RetainedData::Statistics(Box::new(request.run(&mut events)?))
        }
    };
    let mut warnings = events.unused_binaries();
    let FileEvents {
        format,
        mut catalog,
        ..
    } = events;
    let is_summed = !matches!(retained, RetainedData::Events(_));
    let mut is_used = vec![!is_summed; catalog.stacks.len()];
    if is_summed {
        retained.visit_stacks(|stack| {
            is_used[stack.index()] = true;
            Ok(())
        })?;
        let holders = catalog.holder_stacks();
        holders.for_each(|stack| is_used[stack.index()] = true);
        // Memory peaks during symbolization, so free the allocation sites first. Only events refer
        // to them.
        catalog.sites = Sites::default();
    }
    catalog.sites.seal();
    let mut symbolizer = Symbolizer::new(locator, origin.path());
    symbolize_used_frames(&mut symbolizer, &catalog, &is_used)?;
    let lock_names = catalog
        .locks
        .all
        .iter()
        .map(|lock| symbolizer.variable_name(&catalog, lock.data_address?))
        .collect();
    warnings.extend(symbolizer.notices(&catalog));
    let mut source = RecordedInput {
        name: origin.name(),
        format: format.name,
        catalog,
        warnings,
        unnamed: Vec::new(),
        unnamed_symbols: Map::default(),
        lock_names,
        is_pooled: false,
        retained,
    };
    if !locator.options.no_names {
        note_unnamed(&mut source, &symbolizer);
    }
    let catalog = &mut source.catalog;
    catalog.guest.other_builds = symbolizer.other_builds();
    catalog.frames = Interner::default();
    catalog.frame_strings = Strings::default();
    let stacks = std::mem::take(&mut catalog.stacks).map(|frame| LocationId(frame.0));
    Ok(LoadedInput {
        source,
        code: symbolizer.code,
        stacks,
    })
}

/// Symbolizes the frames of each stack for which `is_used` is true.
fn symbolize_used_frames(
    symbolizer: &mut Symbolizer<'_>,
    catalog: &Catalog,
    is_used: &[bool],
) -> Result<()> {
    let used = (0..)
        .map(StackId)
        .zip(is_used)
        .filter_map(|(stack, &is_used)| is_used.then_some(stack));
    if used.clone().count() * 2 > is_used.len() {
        // Symbolizing a few unused frames is cheaper than walking every stack to find the used
        // ones.
        symbolizer.symbolize(catalog, (0..catalog.frames.len() as u32).map(FrameId))
    } else {
        symbolizer.symbolize(catalog, used.flat_map(|stack| catalog.stacks.frames(stack)))
    }
}

/// Records which modules have code without symbols, and why, while the binaries are still open.
fn note_unnamed(source: &mut RecordedInput, symbolizer: &Symbolizer<'_>) {
    let code = &symbolizer.code;
    let mut by_module = Map::default();
    for location in &code.locations {
        for line in code.lines[location.line_range()]
            .iter()
            .filter(|line| code[line.symbol].is_unnamed())
        {
            let index = *by_module.entry(location.module).or_insert_with(|| {
                let module = &code[location.module];
                let is_anywhere_in_guest =
                    module.addressing == Addressing::Guest && module.path.is_empty();
                let label = if is_anywhere_in_guest {
                    "the guest".into()
                } else {
                    module.placeholder()
                };
                source.unnamed.push(UnnamedModule {
                    label,
                    why: symbolizer.why_unnamed(&source.catalog, location.module),
                });
                source.unnamed.len() - 1
            });
            source.unnamed_symbols.entry(line.symbol).or_insert(index);
        }
    }
}
