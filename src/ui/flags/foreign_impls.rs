//! Stand-ins for impls that belong beside their types, whose fields are private. They go by the
//! `Debug` text, which is all that can be seen from here.

use std::fmt;

use crate::profile::{Pattern, StackRules, View};

impl PartialEq for View {
    fn eq(&self, other: &Self) -> bool {
        format!("{self:?}") == format!("{other:?}")
    }
}

impl PartialEq for StackRules {
    fn eq(&self, other: &Self) -> bool {
        format!("{self:?}") == format!("{other:?}")
    }
}

/// Writes the text that parses to this pattern.
impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let debug = format!("{self:?}");
        let (kind, rest) = debug.split_once('"').ok_or(fmt::Error)?;
        let (literal, _) = rest.rsplit_once('"').ok_or(fmt::Error)?;
        let text: String =
            serde_json::from_str(&format!("\"{literal}\"")).unwrap_or_else(|_| literal.to_owned());
        let slash = if kind.contains("Regex") { "/" } else { "" };
        write!(f, "{slash}{text}{slash}")
    }
}
