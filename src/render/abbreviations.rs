//! Labels cut to a width. Long C++ and Rust names differ deep inside, so a plain cut would make
//! many look the same.

use std::collections::BTreeMap;

use crate::model::{Map, Set};
use crate::profile::EntryId;
use crate::render::text::escape_controls;
use crate::symbols::shorten;

/// Functions whose short forms are the same keep their whole labels, if none is longer than this.
const MAX_OVERLOAD_WIDTH: usize = 60;
/// The most columns of the words that tell a label from those like it, where all are shortened.
const MAX_MARK_WIDTH: usize = 40;

/// The short forms of those labels that need one.
pub struct Abbreviations(Map<EntryId, String>);

/// A label that does not fit, with its form without template arguments and parameters.
struct LongLabel<'a> {
    function: EntryId,
    label: &'a str,
    short: String,
}

impl Abbreviations {
    /// Shortens only the labels that are longer than `width`.
    #[cfg_attr(
        not(feature = "explore"),
        allow(dead_code, reason = "only the explorer calls this")
    )]
    pub fn new<'a>(labels: impl Iterator<Item = (EntryId, &'a str)>, width: usize) -> Self {
        let mut taken = Set::default();
        let mut alike: Map<String, Vec<LongLabel<'a>>> = Map::default();
        for (function, label) in labels {
            let shown = escape_controls(label);
            if shown.chars().count() <= width {
                taken.insert(shown.into_owned());
            } else {
                let short = shorten(&shown);
                alike
                    .entry(elided(&short, width))
                    .or_default()
                    .push(LongLabel {
                        function,
                        label,
                        short,
                    });
            }
        }
        let mut groups: Vec<_> = alike.into_iter().collect();
        groups.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let mut abbreviations = Map::default();
        for (text, group) in groups {
            let shared = shared_words(&group);
            for long in &group {
                let mut text = match group.len() == 1 && !taken.contains(&text) {
                    true => text.clone(),
                    false => marked(&long.short, &own_words(long.label, &shared), width),
                };
                if taken.contains(&text) {
                    text = marked(&text, &format!("#{}", long.function.0), width);
                }
                taken.insert(text.clone());
                abbreviations.insert(long.function, text);
            }
        }
        Self(abbreviations)
    }

    /// Shortens every label, even one that fits in `width`, unless it would then look like another.
    pub fn of_all<'a>(labels: impl IntoIterator<Item = (EntryId, &'a str)>, width: usize) -> Self {
        let mut alike: BTreeMap<String, Vec<LongLabel<'a>>> = BTreeMap::new();
        for (function, label) in labels {
            let short = short_label(&escape_controls(label));
            let group = alike.entry(elided(&short, width)).or_default();
            group.push(LongLabel {
                function,
                label,
                short,
            });
        }
        let mut taken = Set::default();
        let mut abbreviations = Map::default();
        for (text, group) in alike {
            let shared = shared_words(&group);
            let is_brief = |long: &LongLabel<'_>| long.label.len() <= MAX_OVERLOAD_WIDTH;
            let are_brief = group.iter().all(is_brief);
            for long in &group {
                let mut text = match group.len() {
                    1 => text.clone(),
                    _ if are_brief => escape_controls(long.label).into_owned(),
                    _ => {
                        let mark = elided(&own_words(long.label, &shared), MAX_MARK_WIDTH);
                        marked(&long.short, &mark, width)
                    }
                };
                if taken.contains(&text) {
                    text = marked(&text, &format!("#{}", long.function.0), width);
                }
                taken.insert(text.clone());
                abbreviations.insert(long.function, text);
            }
        }
        Self(abbreviations)
    }

    /// The abbreviation of a label, or the label itself if it fits. Either is safe to print.
    pub fn get(&self, function: EntryId, label: &str) -> String {
        self.0
            .get(&function)
            .cloned()
            .unwrap_or_else(|| escape_controls(label).into_owned())
    }
}

/// `label` without its template arguments and parameters, if it is a signature. In other names,
/// such as Python's `run (app.py:12)` or a span's `GET /user (cached)`, brackets hold what matters.
pub fn short_label(label: &str) -> String {
    // A role such as `[stack]` comes before the name of a holder.
    let name = match label.strip_prefix('[') {
        Some(rest) => rest.split_once("] ").map_or("", |(_, name)| name),
        None => label,
    };
    let Some(bracket) = name.find(['<', '(']) else {
        return label.to_owned();
    };
    let head = &name[..bracket];
    let is_attached = !head.is_empty() && !head.ends_with(' ');
    let is_scoped = name.contains("::");
    let may_have_return_type = is_scoped || name[bracket..].starts_with('<') || head.contains('.');
    let is_signature = match is_attached {
        true => may_have_return_type || !head.contains(' '),
        false => is_scoped && (head.is_empty() || name[bracket..].starts_with("(anonymous ")),
    };
    match is_signature {
        true => format!("{}{}", &label[..label.len() - name.len()], shorten(name)),
        false => label.to_owned(),
    }
}

fn words(label: &str) -> impl Iterator<Item = &str> {
    label
        .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
        .filter(|word| !word.is_empty())
}

/// The words that all the labels of a group have. A group of one has none.
fn shared_words<'a>(group: &[LongLabel<'a>]) -> Set<&'a str> {
    let sets = group
        .iter()
        .filter(|_| group.len() > 1)
        .map(|long| words(long.label).collect::<Set<_>>());
    sets.reduce(|shared, own| &shared & &own)
        .unwrap_or_default()
}

/// The words of `label` that tell it from those like it.
fn own_words(label: &str, shared: &Set<&str>) -> String {
    let mut seen = Set::default();
    words(label)
        .filter(|word| !shared.contains(word) && seen.insert(*word))
        .collect::<Vec<_>>()
        .join(" ")
}

/// `text` followed by `‹mark›`, both cut so that together they fit in `width`.
fn marked(text: &str, mark: &str, width: usize) -> String {
    if mark.is_empty() {
        return elided(text, width);
    }
    let room = width
        .saturating_sub(text.chars().count())
        .max(width / 2)
        .saturating_sub(3);
    let mark = format!(" ‹{}›", elided(mark, room));
    elided(text, width.saturating_sub(mark.chars().count())) + &mark
}

/// `text` without its middle, if it is longer than `width`. More of the end is kept, since the end
/// of a name says more than its start.
pub fn elided(text: &str, width: usize) -> String {
    let length = text.chars().count();
    if length <= width {
        return text.to_owned();
    }
    let kept = width.saturating_sub(1);
    let head = kept / 3;
    text.chars()
        .take(head)
        .chain(['…'])
        .chain(text.chars().skip(length - (kept - head)))
        .take(width)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_signatures_lose_their_brackets() {
        for (label, short) in [
            ("void sort<int*>(int*, int*) [a.cc:3]", "sort [a.cc:3]"),
            ("[stack] hold(int) from a.cc:9", "[stack] hold from a.cc:9"),
            ("<Vec<T> as core::ops::Drop>::drop", "Vec::drop"),
            (
                "int (anonymous namespace)::f<1>(int)",
                "(anonymous namespace)::f",
            ),
            ("void java.util.Map.clear()", "java.util.Map.clear"),
        ] {
            assert_eq!(short_label(label), short);
        }
        for label in [
            "run (app.py:12)",
            "<module> (a.py)",
            "[woken by w(1)]",
            "GET /a(b)",
        ] {
            assert_eq!(short_label(label), label);
        }
    }

    #[test]
    fn labels_that_differ_deep_inside_stay_apart() {
        let label = |key: &str, value: &str| {
            format!(
                "std::__detail::_Map_base<std::allocator<{key}>, std::pair<{value}, long>, \
                 true>::operator[](int)"
            )
        };
        let labels = [
            label("Apple", "Pear"),
            label("Apple", "Plum"),
            label("Fig", "Pear"),
            label("Pear", "Fig"),
        ];
        for width in [20, 40, 60] {
            let all = || (0..).map(EntryId).zip(labels.iter().map(String::as_str));
            let abbreviations = Abbreviations::new(all(), width);
            let shown: Set<_> = all()
                .map(|(function, label)| abbreviations.get(function, label))
                .collect();
            assert_eq!(shown.len(), labels.len(), "{shown:?}");
            assert!(
                shown.iter().all(|text| text.chars().count() <= width),
                "{shown:?}"
            );
            let marked = "std::__detail::_Map_base::operator[] ‹Apple Plum›";
            assert!(width < 60 || shown.contains(marked), "{shown:?}");
        }
    }
}
