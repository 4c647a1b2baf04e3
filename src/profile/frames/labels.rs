//! Makes the labels that people read: a function's name as a programmer would write it, with the
//! least that tells it from other functions of that name.
//!
//! For example, two static functions called `init` in one binary become `init [net.c:10]` and `init
//! [disk.c:42]`. If only one of them is in the report, it is plain `init`.

use std::borrow::Cow;

use super::entries::{EntryId, EntryTable, FunctionKeyId};
use crate::model::{Code, FunctionIdentity, Map, StrId, base_name};

/// How much of the position of a function's declaration is shown. Each includes those before it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum DeclarationDetail {
    #[default]
    None,
    Line,
    Column,
    Path,
}

/// What is added to a name to tell it from its namesakes.
#[derive(Clone, Copy, Default)]
struct Qualifiers {
    /// Whether to add the enclosing namespaces and classes.
    scope: bool,
    /// Whether to add the module's name.
    module_name: bool,
    declaration: DeclarationDetail,
    /// Whether to add the function's first address.
    start: bool,
}

/// The ways to qualify a name, in the order in which they are tried. Each is taken only if it tells
/// some namesakes apart.
const QUALIFIER_STEPS: [fn(Qualifiers) -> Qualifiers; 6] = [
    |so_far| Qualifiers {
        scope: true,
        ..so_far
    },
    |so_far| Qualifiers {
        module_name: true,
        ..so_far
    },
    |so_far| Qualifiers {
        declaration: DeclarationDetail::Line,
        ..so_far
    },
    |so_far| Qualifiers {
        declaration: DeclarationDetail::Column,
        ..so_far
    },
    |so_far| Qualifiers {
        declaration: DeclarationDetail::Path,
        ..so_far
    },
    |so_far| Qualifiers {
        start: true,
        ..so_far
    },
];

/// A function, with all that its label may be made of.
pub struct LabelledFunction<'a> {
    code: &'a Code,
    /// Its name without qualifiers.
    base: Cow<'a, str>,
    identity: FunctionIdentity,
}

impl<'a> LabelledFunction<'a> {
    pub fn of(code: &'a Code, entries: &'a EntryTable, id: EntryId) -> Self {
        let key = entries.function_key(id);
        let name = &entries.texts[key.name];
        let aliases = entries
            .frame(id)
            .map_or(&[][..], |frame| &code.details(frame.function).aliases);
        let mut identity = key.identity;
        let base = match (
            entries.info(id).unnamed.and(name.strip_suffix(']')),
            identity.start,
        ) {
            (Some(open), Some(start)) => {
                identity.start = None;
                format!("{open}+{start:#x}]").into()
            }
            _ if entries.format.no_demangle => name.into(),
            _ => plainest_alias(name, aliases.iter().map(|&alias| &code.strings[alias])).into(),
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
            module_name,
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
        if qualifiers.module_name && !text(module_name).is_empty() {
            // The kernel and the vdso have brackets of their own.
            parts.push(text(module_name).trim_matches(['[', ']']).to_owned());
        }
        if qualifiers.declaration > DeclarationDetail::None && !text(declared.file).is_empty() {
            let file = if qualifiers.declaration == DeclarationDetail::Path {
                text(declared.file)
            } else {
                base_name(text(declared.file))
            };
            let numbers = [
                declared.line,
                if qualifiers.declaration >= DeclarationDetail::Column {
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

    /// The labels that it may get in some report: all of them, or only those that have nothing in
    /// brackets.
    pub fn possible_labels(&self, with_brackets: bool) -> impl Iterator<Item = Cow<'_, str>> {
        let steps = &QUALIFIER_STEPS[..if with_brackets {
            QUALIFIER_STEPS.len()
        } else {
            1
        }];
        (0..1u32 << steps.len()).map(move |taken| {
            let taken = steps
                .iter()
                .enumerate()
                .filter(|(index, _)| taken >> index & 1 == 1);
            self.label(taken.fold(Qualifiers::default(), |so_far, (_, step)| step(so_far)))
        })
    }
}

/// Picks `malloc` rather than `__GI___libc_malloc`, and `free` rather than `cfree`. Unrelated
/// functions that a linker folded into one are aliases too, so an alias is taken only if it has
/// fewer leading underscores or is a part of the name.
fn plainest_alias<'a>(name: &'a str, aliases: impl Iterator<Item = &'a str>) -> &'a str {
    let leading_underscores = |name: &str| name.len() - name.trim_start_matches('_').len();
    let is_plainer = |alias: &&str| {
        leading_underscores(alias) < leading_underscores(name) || name.contains(alias)
    };
    let unversioned = aliases.map(|alias| alias.split('@').next().unwrap_or(alias));
    let candidates = unversioned
        .filter(|alias| !alias.is_empty() && !name.ends_with("@plt"))
        .filter(is_plainer);
    candidates
        .min_by_key(|alias| (leading_underscores(alias), alias.len()))
        .unwrap_or(name)
}

/// The label of each entry, indexed like `is_shown`. Entries that are not shown get an empty label,
/// and cause no other to be qualified.
pub fn labels(code: &Code, entries: &EntryTable, is_shown: &[bool]) -> Vec<Box<str>> {
    let shown = || entries.ids().filter(|id| is_shown[id.index()]);
    let mut functions: Map<FunctionKeyId, (LabelledFunction<'_>, Qualifiers)> = Map::default();
    for id in shown().filter(|_| entries.format.has_functions()) {
        functions
            .entry(entries.info(id).function_key)
            .or_insert_with(|| {
                (
                    LabelledFunction::of(code, entries, id),
                    Qualifiers::default(),
                )
            });
    }
    let mut by_name: Map<&str, Vec<FunctionKeyId>> = Map::default();
    for (&key, (function, _)) in &functions {
        by_name.entry(&function.base).or_default().push(key);
    }
    let mut clashes: Vec<_> = by_name
        .into_values()
        .filter(|namesakes| namesakes.len() > 1)
        .collect();
    for step in QUALIFIER_STEPS {
        clashes = clashes
            .into_iter()
            .flat_map(|namesakes| split_namesakes(namesakes, step, &mut functions))
            .collect();
    }
    let mut labels = vec![Box::default(); entries.len()];
    for id in shown() {
        labels[id.index()] = match (
            entries.frame(id),
            functions.get(&entries.info(id).function_key),
        ) {
            (Some(frame), Some((function, qualifiers))) => entries
                .format
                .with_position(&function.label(*qualifiers), frame.position(code))
                .into(),
            _ => entries.row_name(id).into(),
        };
    }
    labels
}

/// Applies `step` to all of `namesakes` if it tells any of them apart. Returns the sets that still
/// share a label.
fn split_namesakes(
    namesakes: Vec<FunctionKeyId>,
    step: fn(Qualifiers) -> Qualifiers,
    functions: &mut Map<FunctionKeyId, (LabelledFunction<'_>, Qualifiers)>,
) -> Vec<Vec<FunctionKeyId>> {
    let mut by_label: Map<String, Vec<FunctionKeyId>> = Map::default();
    for &key in &namesakes {
        let (function, qualifiers) = &functions[&key];
        by_label
            .entry(function.label(step(*qualifiers)).into_owned())
            .or_default()
            .push(key);
    }
    if by_label.len() > 1 {
        for key in namesakes {
            functions
                .entry(key)
                .and_modify(|(_, qualifiers)| *qualifiers = step(*qualifiers));
        }
    }
    by_label
        .into_values()
        .filter(|alike| alike.len() > 1)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Declaration, FunctionDetails, FunctionLine, Location, Symbol};

    /// The labels of functions that are each given as a name, a module, a file and a line.
    fn labels_of(functions: &[(&str, &str, &str, u32)]) -> Vec<String> {
        let mut code = Code::default();
        let mut entries = EntryTable::new(Default::default());
        let mut ids = Vec::new();
        for &(name, module, file, line) in functions {
            let [name, module, file] = [name, module, file].map(|text| code.strings.intern(text));
            let identity = FunctionIdentity {
                name,
                module_name: module,
                declared: Declaration {
                    file,
                    line,
                    column: 0,
                },
                ..FunctionIdentity::default()
            };
            let function = code.function(identity, |_| FunctionDetails::default());
            code.modules.intern(Default::default());
            let symbol = code.symbol(Symbol {
                function,
                linker_name: name,
                name,
            });
            let line = FunctionLine {
                symbol,
                ..FunctionLine::default()
            };
            ids.push(entries.entry_for_line(&code, &Location::default(), &line));
        }
        let labels = labels(&code, &entries, &vec![true; entries.len()]);
        ids.iter()
            .map(|id| labels[id.index()].to_string())
            .collect()
    }

    #[test]
    fn only_namesakes_are_qualified_and_only_by_what_differs() {
        let labels = labels_of(&[
            ("f", "app", "src/a.c", 1),
            ("f", "app", "src/b.c", 2),
            ("g", "app", "src/a.c", 9),
        ]);
        assert_eq!(labels, ["f [a.c:1]", "f [b.c:2]", "g"]);
        let labels = labels_of(&[("f", "app", "a.c", 1), ("f", "libx.so", "b.c", 2)]);
        assert_eq!(labels, ["f [app]", "f [libx.so]"]);
    }

    #[test]
    fn a_whole_path_is_shown_where_file_names_are_equal() {
        let labels = labels_of(&[("f", "app", "x/a.c", 1), ("f", "app", "y/a.c", 1)]);
        assert_eq!(labels, ["f [x/a.c:1]", "f [y/a.c:1]"]);
    }

    #[test]
    fn an_alias_is_taken_only_if_it_is_plainer() {
        let plainest = |name, alias| plainest_alias(name, [alias].into_iter());
        assert_eq!(
            plainest("__GI___libc_malloc", "malloc@@GLIBC_2.2.5"),
            "malloc"
        );
        assert_eq!(plainest("cfree", "free"), "free");
        assert_eq!(plainest("get_width", "len"), "get_width");
        assert_eq!(plainest("free@plt", "free"), "free@plt");
    }
}
