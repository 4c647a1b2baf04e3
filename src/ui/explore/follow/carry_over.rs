//! Carries the user's place over from one load of a recording to the next.

use super::loader::Update;
use crate::diagnostics::Result;
use crate::profile::{EntryId, Fingerprint};
use crate::reports::annotate::{AnnotationRowKind, SourceOptions};
use crate::ui::explore::position::{Navigation, Pane};
use crate::ui::explore::rows::PaneRow;
use crate::ui::explore::{Explorer, OwnedAnnotator};

/// What a row stands for, in the panes where a [`Navigation`] knows only the cursor's index.
#[derive(PartialEq)]
enum RowIdentity {
    /// A caller or a callee, which is `None` for `[root]` and `[self]`.
    Neighbour {
        function: Option<Fingerprint>,
        is_callee: bool,
    },
    Subject,
    /// A function that a line of source calls. It may be listed under several.
    Call(Option<Fingerprint>),
    /// The line number or address of a row if it has one, and its text.
    Text(String, String),
}

impl Explorer {
    /// Shows `update` in place of the present load. If that fails, nothing has changed.
    pub(super) fn adopt(&mut self, update: Update, sources: &SourceOptions) -> Result<()> {
        let mut evaluator = update.evaluator.attach();
        let data = evaluator.data(&update.selection)?;
        let origins = update.inputs.origins.clone();
        self.annotator = OwnedAnnotator::of(update.recording, update.inputs, sources.clone())?;
        self.invocation.set_files(&origins);
        let cursor = self.position.cursor;
        let mut picked = cursor.and_then(|cursor| self.row_identities().into_iter().nth(cursor));
        let subject = self.position.function;
        self.evaluator = evaluator;
        let old = std::mem::replace(&mut self.data, data);
        let renumber = |row| update.rows.get(&old.fingerprint(row)?).copied();
        for position in self.history.iter_mut().chain([&mut self.position]) {
            position.renumber(renumber);
        }
        let has_subject = matches!(self.position.pane, Pane::Callers | Pane::Source);
        if let Some(gone) = subject.filter(|_| has_subject && self.position.function.is_none()) {
            let label = Some(old.label(gone)).filter(|label| !label.is_empty());
            let label = label.unwrap_or("The function");
            picked = None;
            self.show_message(format!("{label} is no longer in the recording"));
        }
        self.is_stale = true;
        self.refresh();
        if let Some((picked, was_at)) = picked.zip(cursor) {
            let rows = self.row_identities().into_iter().enumerate();
            let equal = rows.filter_map(|(index, row)| (row == picked).then_some(index));
            if let Some(nearest) = equal.min_by_key(|index| index.abs_diff(was_at)) {
                self.position.cursor = Some(nearest);
            }
        }
        Ok(())
    }

    /// The identity of each row of the pane. There are none for a pane that places its cursor by
    /// function or by path.
    fn row_identities(&self) -> Vec<RowIdentity> {
        if matches!(self.position.pane, Pane::Table | Pane::Tree | Pane::Flame) {
            return Vec::new();
        }
        let mut is_callee = false;
        let identity = |item: &PaneRow| match item {
            PaneRow::Function(..) | PaneRow::Node(_) => RowIdentity::Neighbour {
                function: item.function().and_then(|row| self.data.fingerprint(row)),
                is_callee,
            },
            PaneRow::Subject(_) => {
                is_callee = true;
                RowIdentity::Subject
            }
            PaneRow::Cause(cause) => RowIdentity::Text(String::new(), cause.label.clone()),
            PaneRow::Remark(text) => RowIdentity::Text(String::new(), text.clone()),
            PaneRow::Code(listing, index) => match &listing.rows[*index] {
                row if let AnnotationRowKind::Callee(callee) = row.kind => {
                    RowIdentity::Call(self.data.fingerprint(callee))
                }
                row => RowIdentity::Text(row.position.clone(), row.text.clone()),
            },
        };
        self.pane_rows.iter().map(identity).collect()
    }
}

impl Navigation {
    /// Replaces the id of each function with its id in another load. A path ends before a function
    /// that the other load lacks.
    fn renumber(&mut self, renumber: impl Fn(EntryId) -> Option<EntryId>) {
        if let Some(function) = self.function {
            self.function = renumber(function);
            if self.function.is_none() && matches!(self.pane, Pane::Callers | Pane::Source) {
                self.reset_cursor();
            }
        }
        for path in [&mut self.path, &mut self.zoom] {
            *path = path.iter().map_while(|&row| renumber(row)).collect();
        }
    }
}
