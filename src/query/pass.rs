//! One reading of one input, from opening it to the warnings that hold for any report on it.

use rayon::prelude::*;

use super::Query;
use crate::analysis::{Analysis, Selected, Selection};
use crate::input::{Input, Origin};
use crate::model::{Catalog, Event, Needs, Result, TimeRange, Warning, seconds};
use crate::symbols::{Library, NameOptions, Namer, Unwinder};

/// An input that is ready to be read, as often as was asked for.
pub struct Pass<'q> {
    query: &'q Query,
    library: &'q Library,
    origin: Origin,
    pub name: String,
    /// The time of the last event, and the part of the slice that the input covers, once they are known.
    last: u64,
    pub extent: Option<TimeRange>,
}

/// An analysis that only lets the selection see the events' times.
struct Skim;

impl Analysis for Skim {
    fn needs(&self) -> Needs {
        Needs { stacks: false, heap: false }
    }

    fn event(&mut self, _: &Catalog, _: &mut Selection<'_>, _: &Event<'_>) -> Result<()> {
        Ok(())
    }
}

impl Query {
    /// Checks what can be checked without reading a recording, and opens the binaries that the user named.
    pub(super) fn library(&self) -> Result<Library> {
        self.filter.slice.check()?;
        Library::new(NameOptions { lines: self.names.lines || self.rewrite.labels.needs_lines(), ..self.names.clone() })
    }

    /// Runs `work` on the inputs, a few at a time, and hands the results to `take` in order.
    pub(super) fn each_input<T: Send>(
        &self,
        work: impl Fn(&Origin) -> Result<T> + Sync,
        mut take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        if let [only] = &self.origins[..] {
            return take(work(only)?);
        }
        for batch in self.origins.chunks(rayon::current_num_threads() * 4) {
            let results: Vec<_> = batch.par_iter().with_max_len(1).map(&work).collect();
            results.into_iter().try_for_each(|result| take(result?))?;
        }
        Ok(())
    }
}

impl<'q> Pass<'q> {
    /// With `rereadable`, a pipe is first copied to a temporary file.
    pub fn new(query: &'q Query, library: &'q Library, origin: &Origin, rereadable: bool) -> Result<Self> {
        let needs_end = query.filter.slice.needs_end();
        let name = origin.name();
        let origin = if rereadable || needs_end { origin.rereadable()? } else { origin.clone() };
        let mut pass = Self { query, library, origin, name, last: 0, extent: None };
        if needs_end {
            pass.find_extent()?;
        }
        Ok(pass)
    }

    pub fn find_extent(&mut self) -> Result<TimeRange> {
        if let Some(extent) = self.extent {
            return Ok(extent);
        }
        let (_, mut selection) = self.read(self.open()?, &mut Skim)?;
        selection.range = self.query.filter.slice.resolve(selection.first.unwrap_or(0), selection.last);
        self.last = selection.last;
        Ok(*self.extent.insert(selection.extent()))
    }

    pub fn open(&self) -> Result<Input<'_>> {
        Input::open(&self.origin, &self.query.progress)
    }

    pub fn read(&self, input: Input<'_>, analysis: &mut impl Analysis) -> Result<(Catalog, Selection<'q>)> {
        let mut selection = Selection::new(&self.query.filter, self.last);
        let unwinder = Unwinder::new(self.library, self.origin.path());
        let catalog = input.read(&unwinder, &mut Selected(&mut selection, analysis))?;
        Ok((catalog, selection))
    }

    pub fn namer(&self) -> Namer<'_> {
        Namer::new(self.library, self.origin.path())
    }

    /// The reader's warnings, those that follow from the slice, and `more`, all under the input's name.
    pub fn warnings(&self, catalog: &Catalog, selection: &Selection<'_>, more: Vec<Warning>) -> Vec<Warning> {
        let mut warnings = catalog.warnings.clone();
        if let Some(complete) = catalog.complete_from.filter(|&complete| selection.range.start < complete) {
            warnings.push(Warning::new(format!(
                "a CPU's ring buffer looks full, so it wrapped and lost its oldest events; --since {} keeps to \
                 the time that every CPU covers",
                seconds(complete)
            )));
        }
        let unused = self.library.unused(&catalog.modules).into_iter().filter(|_| catalog.guest.is_none());
        warnings.extend(unused.map(|path| {
            Warning::note(format!("{} is not used: no module to be named has its build id or its name", path.display()))
        }));
        for warning in more {
            if !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
        warnings.into_iter().map(|warning| warning.within(&self.name)).collect()
    }
}
