//! The outer object of every JSON report, and the keys that the reports share.

use std::io::Write;

use serde::Serialize;

use super::json::write_value;
use super::table::{Columns, Table};
use crate::diagnostics::{Gap, Result, Warning};
use crate::profile::Profile;

/// Writes a JSON report key by key, on one line, so that its tables can be streamed.
///
/// Keys come out in the order of the calls. A report about a profile starts with
/// [`weight_and_unit`](Self::weight_and_unit), and every report ends with its warnings.
#[must_use = "the object is not closed until `finish` is called"]
pub(super) struct JsonEnvelope<'a> {
    out: &'a mut dyn Write,
    /// Whether the object has no key yet.
    is_first: bool,
}

impl<'a> JsonEnvelope<'a> {
    pub fn open(out: &'a mut dyn Write) -> Result<Self> {
        out.write_all(b"{")?;
        Ok(Self {
            out,
            is_first: true,
        })
    }

    /// Goes on with an object whose brace and first keys the caller has written to `out`.
    pub fn resume(out: &'a mut dyn Write) -> Self {
        Self {
            out,
            is_first: false,
        }
    }

    pub fn field(mut self, key: &'static str, value: impl Serialize) -> Result<Self> {
        self.key(key)?;
        write_value(self.out, &value)?;
        Ok(self)
    }

    /// Adds an array with an object for each of `rows`.
    pub fn table<R: Copy>(
        mut self,
        key: &'static str,
        table: &Table<impl Fn(&mut Columns<R>)>,
        rows: impl IntoIterator<Item = R>,
    ) -> Result<Self> {
        self.key(key)?;
        table.write_json(self.out, rows)?;
        Ok(self)
    }

    /// Adds a [`table`](Self::table), or `null` if its rows were not asked for.
    pub fn optional_table<R: Copy>(
        self,
        key: &'static str,
        table: &Table<impl Fn(&mut Columns<R>)>,
        rows: Option<impl IntoIterator<Item = R>>,
    ) -> Result<Self> {
        match rows {
            Some(rows) => self.table(key, table, rows),
            None => self.field(key, ()),
        }
    }

    /// Adds an array of objects that hold tables of their own. `fill` adds the keys of each.
    pub fn sections<T>(
        mut self,
        key: &'static str,
        sections: impl IntoIterator<Item = T>,
        fill: impl Fn(JsonEnvelope<'_>, T) -> Result<JsonEnvelope<'_>>,
    ) -> Result<Self> {
        self.key(key)?;
        self.out.write_all(b"[")?;
        for (index, section) in sections.into_iter().enumerate() {
            if index > 0 {
                self.out.write_all(b",")?;
            }
            let filled = fill(JsonEnvelope::open(self.out)?, section)?;
            filled.out.write_all(b"}")?;
        }
        self.out.write_all(b"]")?;
        Ok(self)
    }

    /// Adds `weight` and `unit`, which say what the report's numbers count.
    pub fn weight_and_unit(self, profile: &Profile) -> Result<Self> {
        self.field("weight", profile.weight().to_string())?
            .field("unit", profile.unit().name())
    }

    /// Adds `not_seen`: those of `warnings` that are about a part of the program that is missing
    /// from the inputs, each with the values that the recorder stored about that gap.
    pub fn gaps(self, warnings: &[Warning]) -> Result<Self> {
        #[derive(Serialize)]
        struct JsonGap<'a> {
            kind: &'static str,
            message: &'a str,
            #[serde(flatten)]
            gap: Option<&'a Gap>,
        }
        let gaps = warnings
            .iter()
            .filter(|warning| warning.scope().is_some())
            .map(|warning| JsonGap {
                kind: warning.kind(),
                message: warning.message(),
                gap: warning.gap(),
            });
        self.field("not_seen", gaps.collect::<Vec<_>>())
    }

    /// Ends the report with `warnings`, which are for people, and `warning_kinds`, which has a
    /// stable name for each of them, in the same order, for programs.
    pub fn finish(self, warnings: &[Warning]) -> Result<()> {
        self.field("warnings", warnings)?
            .warning_kinds(warnings)?
            .close()
    }

    /// Like [`finish`](Self::finish), for the one report that has those two keys in reverse order.
    pub fn finish_with_kinds_first(self, warnings: &[Warning]) -> Result<()> {
        self.warning_kinds(warnings)?
            .field("warnings", warnings)?
            .close()
    }

    fn warning_kinds(self, warnings: &[Warning]) -> Result<Self> {
        let kinds: Vec<_> = warnings.iter().map(Warning::kind).collect();
        self.field("warning_kinds", kinds)
    }

    fn key(&mut self, key: &'static str) -> Result<()> {
        let is_first = std::mem::take(&mut self.is_first);
        let comma = if is_first { "" } else { "," };
        Ok(write!(self.out, "{comma}\"{key}\":")?)
    }

    fn close(self) -> Result<()> {
        Ok(self.out.write_all(b"}\n")?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_tables_and_sections_make_one_line_in_order() -> Result<()> {
        let table = Table::new(|columns: &mut Columns<u32>| columns.both("n", |row| row));
        let mut out = Vec::new();
        JsonEnvelope::open(&mut out)?
            .field("z", "a\n")?
            .sections("groups", [0, 2], |group, count| {
                group.field("count", count)?.table("rows", &table, 0..count)
            })?
            .optional_table("absent", &table, None::<[u32; 0]>)?
            .gaps(&[])?
            .finish(&[])?;
        let expected = concat!(
            r#"{"z":"a\n","groups":[{"count":0,"rows":[]},{"count":2,"rows":[{"n":0},{"n":1}]}],"#,
            r#""absent":null,"not_seen":[],"warnings":[],"warning_kinds":[]}"#,
            "\n"
        );
        assert_eq!(String::from_utf8_lossy(&out), expected);
        Ok(())
    }
}
