//! The payload of a trace event: the JSON of its name, its category and its arguments, followed for
//! a paired span by the arguments of its end. It is only parsed if a report asks for fields.

use serde_json::Value as Json;

use super::raw_event::{ChromeEvent, RawJson};
use crate::model::{Decode, FieldValue};

/// Ends each part of a payload. UTF-8 never has this byte.
const SEPARATOR: u8 = 0xff;
/// Objects inside arguments are flattened into fields down to this depth.
const MAX_NESTING: usize = 4;

/// The pieces of an event's payload, to be concatenated.
pub fn payload<'a>(event: &ChromeEvent<'a>) -> [&'a [u8]; 6] {
    let [name, category, args] =
        [event.name, event.cat, event.args].map(|raw| raw.json().as_bytes());
    [
        name,
        &[SEPARATOR],
        category,
        &[SEPARATOR],
        args,
        &[SEPARATOR],
    ]
}

/// The entries of an object, in the order written. Any other value has none.
struct ObjectEntries<'a>(Vec<(RawJson<'a>, RawJson<'a>)>);

impl<'a> serde::de::Visitor<'a> for ObjectEntries<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: serde::de::MapAccess<'a>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(key) = map.next_key::<&serde_json::value::RawValue>()? {
            self.0.push((RawJson::from(key), map.next_value()?));
        }
        Ok(self)
    }
}

/// Decodes a payload into the fields `name` and `cat`, and one for each argument. An argument
/// inside an object goes by its own key, such as `url` for `data.url`.
#[derive(Debug)]
pub struct ArgumentsDecoder;

/// Appends the entries of the object `json` to `fields`, flattening the objects inside it.
fn add_entries<'a>(json: &'a str, level: usize, fields: &mut Vec<(&'a str, FieldValue<'a>)>) {
    let entries = serde::Deserializer::deserialize_map(
        &mut serde_json::Deserializer::from_str(json),
        ObjectEntries(Vec::new()),
    );
    for (key, raw) in entries.map(|entries| entries.0).unwrap_or_default() {
        if raw.json().starts_with('{') && level < MAX_NESTING {
            add_entries(raw.json(), level + 1, fields);
        } else if !raw.json().is_empty() {
            fields.push((key.unquoted(), value(raw)));
        }
    }
}

fn value(raw: RawJson<'_>) -> FieldValue<'_> {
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

impl Decode for ArgumentsDecoder {
    fn fields<'a>(&'a self, payload: &'a [u8]) -> Vec<(&'a str, FieldValue<'a>)> {
        let mut parts = payload
            .split(|&byte| byte == SEPARATOR)
            .map(|part| std::str::from_utf8(part).unwrap_or_default());
        let mut fields = Vec::new();
        let [name, category] = [(); 2].map(|()| RawJson(parts.next().unwrap_or_default()));
        fields.extend(
            (!name.json().is_empty())
                .then(|| ("name", FieldValue::Text(name.event_name(category)))),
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
