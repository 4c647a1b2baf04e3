//! The payload of a trace event: its name, its category, and the JSON of its arguments and of those of its end.

use serde_json::Value as Json;

use super::raw::{Event, Raw};
use crate::model::{Decode, FieldValue};

/// Ends each part. UTF-8 never has this byte.
const END: u8 = 0xff;
/// Objects inside arguments are opened up this deep.
const MOST_LEVELS: usize = 4;

/// The parts of an event's payload.
pub fn payload<'a>(event: &Event<'a>) -> [&'a [u8]; 6] {
    let [name, category, args] =
        [event.name, event.cat, event.args].map(|raw| raw.json().as_bytes());
    [name, &[END], category, &[END], args, &[END]]
}

/// The entries of an object, in the order written. Any other value has none.
struct Entries<'a>(Vec<(Raw<'a>, Raw<'a>)>);

impl<'a> serde::de::Visitor<'a> for Entries<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: serde::de::MapAccess<'a>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(key) = map.next_key::<&serde_json::value::RawValue>()? {
            self.0.push((Raw::from(key), map.next_value()?));
        }
        Ok(self)
    }
}

/// Gives `name`, `cat`, and each argument. Those inside an object go by their own keys, as `url` for `data.url`.
#[derive(Debug)]
pub struct Arguments;

fn add_entries<'a>(json: &'a str, level: usize, fields: &mut Vec<(&'a str, FieldValue<'a>)>) {
    let entries = serde::Deserializer::deserialize_map(
        &mut serde_json::Deserializer::from_str(json),
        Entries(Vec::new()),
    );
    for (key, raw) in entries.map(|entries| entries.0).unwrap_or_default() {
        if raw.json().starts_with('{') && level < MOST_LEVELS {
            add_entries(raw.json(), level + 1, fields);
        } else if !raw.json().is_empty() {
            fields.push((key.bare(), value(raw)));
        }
    }
}

fn value(raw: Raw<'_>) -> FieldValue<'_> {
    let json = raw.json();
    if json.starts_with(['"', '[', '{']) {
        return FieldValue::Text(raw.text());
    }
    match serde_json::from_str(json) {
        Ok(Json::Bool(truth)) => FieldValue::Bool(truth),
        _ => json
            .parse()
            .map(FieldValue::Int)
            .or_else(|_| json.parse().map(FieldValue::Float))
            .unwrap_or(FieldValue::Text(json.into())),
    }
}

impl Decode for Arguments {
    fn fields<'a>(&'a self, payload: &'a [u8]) -> Vec<(&'a str, FieldValue<'a>)> {
        let mut parts = payload
            .split(|&byte| byte == END)
            .map(|part| std::str::from_utf8(part).unwrap_or_default());
        let mut fields = Vec::new();
        let [name, category] = [(); 2].map(|()| Raw(parts.next().unwrap_or_default()));
        fields.extend(
            (!name.json().is_empty()).then(|| ("name", FieldValue::Text(name.name_in(category)))),
        );
        fields.extend(
            (!category.json().is_empty()).then(|| ("cat", FieldValue::Text(category.text()))),
        );
        parts.for_each(|json| add_entries(json, 1, &mut fields));
        fields
    }

    fn describe(&self, payload: &[u8]) -> String {
        let fields = self.fields(payload);
        fields
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect::<Vec<_>>()
            .join(" ")
    }
}
