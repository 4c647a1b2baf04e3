//! What people read: a function's name as a programmer would write it, with the least that tells it from the others.

use std::borrow::Cow;

use super::entries::{Entries, EntryId, KinId};
use crate::model::{Code, FunctionIdentity, Map, StrId, base_name};

/// How much of a declaration's place is shown.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    #[default]
    None,
    Line,
    Column,
    Path,
}

/// What is added to a name.
#[derive(Clone, Copy, Default)]
struct Qualifiers {
    scope: bool,
    home: bool,
    place: Place,
    start: bool,
}

/// Each is taken only if it tells some namesakes apart.
const STEPS: [fn(Qualifiers) -> Qualifiers; 6] = [
    |so_far| Qualifiers {
        scope: true,
        ..so_far
    },
    |so_far| Qualifiers {
        home: true,
        ..so_far
    },
    |so_far| Qualifiers {
        place: Place::Line,
        ..so_far
    },
    |so_far| Qualifiers {
        place: Place::Column,
        ..so_far
    },
    |so_far| Qualifiers {
        place: Place::Path,
        ..so_far
    },
    |so_far| Qualifiers {
        start: true,
        ..so_far
    },
];

/// A function that is to get a label.
pub struct LabelledFunction<'a> {
    code: &'a Code,
    base: Cow<'a, str>,
    identity: FunctionIdentity,
}

impl<'a> LabelledFunction<'a> {
    pub fn of(code: &'a Code, entries: &'a Entries, id: EntryId) -> Self {
        let kin = entries.kin(id);
        let name = &entries.texts[kin.name];
        let aliases = entries
            .frame(id)
            .map_or(&[][..], |frame| &code.details(frame.function).aliases);
        let mut identity = kin.identity;
        let base = match (
            entries.facts(id).unnamed.and(name.strip_suffix(']')),
            identity.start,
        ) {
            (Some(open), Some(start)) => {
                identity.start = None;
                format!("{open}+{start:#x}]").into()
            }
            _ if entries.spelling.no_demangle => name.into(),
            _ => plainest(name, aliases.iter().map(|&alias| &code.strings[alias])).into(),
        };
        Self {
            code,
            base,
            identity,
        }
    }

    fn label(&self, qualifiers: Qualifiers) -> Cow<'_, str> {
        let FunctionIdentity {
            scope,
            home,
            declared,
            start,
            ..
        } = self.identity;
        let text = |id: StrId| &self.code.strings[id];
        let mut name = Cow::Borrowed(&*self.base);
        if qualifiers.scope && !text(scope).is_empty() {
            name = format!("{}::{name}", text(scope)).into();
        }
        let mut parts = Vec::new();
        if qualifiers.home && !text(home).is_empty() {
            // The kernel and the vdso have brackets of their own.
            parts.push(text(home).trim_matches(['[', ']']).to_owned());
        }
        if qualifiers.place > Place::None && !text(declared.file).is_empty() {
            let file = if qualifiers.place == Place::Path {
                text(declared.file)
            } else {
                base_name(text(declared.file))
            };
            let numbers = [
                declared.line,
                if qualifiers.place >= Place::Column {
                    declared.column
                } else {
                    0
                },
            ];
            let numbers = numbers
                .into_iter()
                .filter(|&number| number > 0)
                .map(|number| format!(":{number}"));
            parts.push(format!("{file}{}", numbers.collect::<String>()));
        }
        parts.extend(
            start
                .filter(|_| qualifiers.start)
                .map(|start| format!("{start:#x}")),
        );
        if parts.is_empty() {
            name
        } else {
            format!("{name} [{}]", parts.join(" ")).into()
        }
    }

    /// The labels that it may get in some report: all of them, or only those that have nothing in brackets.
    pub fn possible_labels(&self, with_brackets: bool) -> impl Iterator<Item = Cow<'_, str>> {
        let steps = &STEPS[..if with_brackets { STEPS.len() } else { 1 }];
        (0..1u32 << steps.len()).map(move |taken| {
            let taken = steps
                .iter()
                .enumerate()
                .filter(|(index, _)| taken >> index & 1 == 1);
            self.label(taken.fold(Qualifiers::default(), |so_far, (_, step)| step(so_far)))
        })
    }
}

/// `malloc` rather than `__GI___libc_malloc`, and `free` rather than `cfree`. Functions that a linker folded into one
/// share an address too, so another name is only taken if it is plainly a form of the same.
fn plainest<'a>(name: &'a str, aliases: impl Iterator<Item = &'a str>) -> &'a str {
    let clutter = |name: &str| name.len() - name.trim_start_matches('_').len();
    let is_plainer = |alias: &&str| clutter(alias) < clutter(name) || name.contains(alias);
    let unversioned = aliases.map(|alias| alias.split('@').next().unwrap_or(alias));
    let candidates = unversioned
        .filter(|alias| !alias.is_empty() && !name.ends_with("@plt"))
        .filter(is_plainer);
    candidates
        .min_by_key(|alias| (clutter(alias), alias.len()))
        .unwrap_or(name)
}

/// By entry, the label of each that `is_shown`. The rest are empty.
pub fn labels(code: &Code, entries: &Entries, is_shown: &[bool]) -> Vec<Box<str>> {
    let shown = || entries.ids().filter(|id| is_shown[id.index()]);
    let mut subjects: Map<KinId, (LabelledFunction<'_>, Qualifiers)> = Map::default();
    for id in shown().filter(|_| entries.spelling.has_functions()) {
        subjects.entry(entries.facts(id).kin).or_insert_with(|| {
            (
                LabelledFunction::of(code, entries, id),
                Qualifiers::default(),
            )
        });
    }
    let mut by_name: Map<&str, Vec<KinId>> = Map::default();
    for (&kin, (subject, _)) in &subjects {
        by_name.entry(&subject.base).or_default().push(kin);
    }
    let mut clashes: Vec<_> = by_name
        .into_values()
        .filter(|namesakes| namesakes.len() > 1)
        .collect();
    for step in STEPS {
        clashes = clashes
            .into_iter()
            .flat_map(|namesakes| split(namesakes, step, &mut subjects))
            .collect();
    }
    let mut labels = vec![Box::default(); entries.len()];
    for id in shown() {
        labels[id.index()] = match (entries.frame(id), subjects.get(&entries.facts(id).kin)) {
            (Some(frame), Some((subject, qualifiers))) => entries
                .spelling
                .decorate(&subject.label(*qualifiers), frame.whereabouts(code))
                .into(),
            _ => entries.row_name(id).into(),
        };
    }
    labels
}

/// Takes `step` for all of `namesakes` if it tells any apart, and returns those that still look alike.
fn split(
    namesakes: Vec<KinId>,
    step: fn(Qualifiers) -> Qualifiers,
    subjects: &mut Map<KinId, (LabelledFunction<'_>, Qualifiers)>,
) -> Vec<Vec<KinId>> {
    let mut by_label: Map<String, Vec<KinId>> = Map::default();
    for &kin in &namesakes {
        let (subject, qualifiers) = &subjects[&kin];
        by_label
            .entry(subject.label(step(*qualifiers)).into_owned())
            .or_default()
            .push(kin);
    }
    if by_label.len() > 1 {
        for kin in namesakes {
            subjects
                .entry(kin)
                .and_modify(|(_, qualifiers)| *qualifiers = step(*qualifiers));
        }
    }
    by_label
        .into_values()
        .filter(|alike| alike.len() > 1)
        .collect()
}
