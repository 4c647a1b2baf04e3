//! Parses a chunk's metadata event, which declares the classes of all its events and constants, and
//! decodes values by those declarations.

use std::rc::Rc;

use super::cursor::{JfrCursor, JfrString, MAX_STRING_BYTES};
use crate::model::Map;

/// How deeply the metadata's elements, and inline values, may nest. It bounds the recursion.
const MAX_NESTING: usize = 8;
/// The most fields that a class may have.
const MAX_FIELDS: usize = 256;

/// How a value is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JfrEncoding {
    Boolean,
    Byte,
    Int,
    Long,
    Float,
    Double,
    Text,
    /// The key of a constant of this class.
    Key(u64),
    /// The fields of this class, written in place.
    Inline(u64),
}

/// One field of a class.
pub struct JfrField {
    /// Shared, since any number of fields may have one long name.
    pub name: Rc<str>,
    pub layout: JfrEncoding,
    pub is_array: bool,
}

/// A type of event or constant. Its values are written field by field, in this order.
pub struct JfrClass {
    pub name: Rc<str>,
    pub fields: Vec<JfrField>,
}

impl JfrClass {
    /// The index of the field with this name, which is also the index of its value.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| &*field.name == name)
    }
}

/// A field's value, which is decoded no further than it must be to find the next.
#[derive(Clone, Copy)]
pub enum JfrValue<'a> {
    Boolean(bool),
    Int(i64),
    Float(f64),
    Key {
        class: u64,
        key: u64,
    },
    /// A string, which the cursor is at.
    Text(JfrCursor<'a>),
    /// An array or an inline object.
    Compound(JfrCursor<'a>),
}

impl JfrValue<'_> {
    /// The value, if it is an integer that is not negative.
    pub fn as_unsigned(self) -> Option<u64> {
        if let Self::Int(number) = self {
            number.try_into().ok()
        } else {
            None
        }
    }
}

/// An element of the metadata, which is a tree like XML. Its texts are indexes into the metadata's
/// table of strings.
struct MetadataElement {
    name: usize,
    /// The key and the value of each attribute.
    attributes: Vec<[usize; 2]>,
    children: Vec<MetadataElement>,
}

impl MetadataElement {
    fn parse(cursor: &mut JfrCursor<'_>, level: usize) -> Option<Self> {
        let name = cursor.varint().filter(|_| level < MAX_NESTING)? as usize;
        let attributes = (0..cursor.count()?)
            .map(|_| Some([cursor.varint()? as usize, cursor.varint()? as usize]));
        let attributes = attributes.collect::<Option<_>>()?;
        let children = (0..cursor.count()?)
            .map(|_| Self::parse(cursor, level + 1))
            .collect::<Option<_>>()?;
        Some(Self {
            name,
            attributes,
            children,
        })
    }

    fn attribute<'s>(&self, strings: &'s [Rc<str>], name: &str) -> Option<&'s Rc<str>> {
        let [_, value] = self
            .attributes
            .iter()
            .find(|&&[key, _]| strings.get(key).is_some_and(|key| &**key == name))?;
        strings
            .get(*value)
            .filter(|value| value.len() <= MAX_STRING_BYTES)
    }

    fn children<'e>(
        &'e self,
        strings: &'e [Rc<str>],
        name: &'e str,
    ) -> impl Iterator<Item = &'e Self> + Clone {
        self.children
            .iter()
            .filter(move |child| strings.get(child.name).is_some_and(|own| &**own == name))
    }
}

/// The classes that one chunk declares.
pub struct JfrSchema {
    /// The classes, by their ids.
    pub classes: Map<u64, JfrClass>,
    /// How a value of each class is written when it is not a key into a pool, by class id.
    layouts: Map<u64, JfrEncoding>,
}

impl JfrSchema {
    /// Parses the contents of a metadata event. Returns `None` if it is malformed.
    pub fn parse(mut cursor: JfrCursor<'_>) -> Option<Self> {
        // Skip the event's time, duration and id.
        (0..3).try_for_each(|_| cursor.varint().map(drop))?;
        let own = |text| {
            if let JfrString::Inline(text) = text {
                Some(Rc::from(text))
            } else {
                None
            }
        };
        let strings: &[Rc<str>] = &(0..cursor.count()?)
            .map(|_| own(cursor.text()?))
            .collect::<Option<Vec<_>>>()?;
        let root = MetadataElement::parse(&mut cursor, 0)?;
        let declared = root
            .children(strings, "metadata")
            .flat_map(|metadata| metadata.children(strings, "class"));
        let id_in =
            |element: &MetadataElement, name| element.attribute(strings, name)?.parse::<u64>().ok();
        let mut layouts = Map::default();
        for class in declared.clone() {
            let id = id_in(class, "id")?;
            layouts.insert(
                id,
                primitive(class.attribute(strings, "name")?).unwrap_or(JfrEncoding::Inline(id)),
            );
        }
        let field = |field: &MetadataElement| {
            let class = id_in(field, "class")?;
            let has = |name, wanted: &str| {
                field
                    .attribute(strings, name)
                    .is_some_and(|value| &**value == wanted)
            };
            Some(JfrField {
                name: field.attribute(strings, "name")?.clone(),
                layout: if has("constantPool", "true") {
                    JfrEncoding::Key(class)
                } else {
                    *layouts.get(&class)?
                },
                is_array: has("dimension", "1"),
            })
        };
        let mut classes = Map::default();
        for class in declared {
            let fields: Vec<_> = class
                .children(strings, "field")
                .map(field)
                .collect::<Option<_>>()?;
            let name = class
                .attribute(strings, "name")
                .filter(|_| fields.len() <= MAX_FIELDS)?
                .clone();
            classes.insert(id_in(class, "id")?, JfrClass { name, fields });
        }
        Some(Self { classes, layouts })
    }

    pub fn layout(&self, class: u64) -> Option<JfrEncoding> {
        self.layouts.get(&class).copied()
    }

    /// Reads one value for each field of `class`, replacing the contents of `values`.
    #[inline]
    pub fn read_fields<'a>(
        &self,
        class: &JfrClass,
        cursor: &mut JfrCursor<'a>,
        values: &mut Vec<JfrValue<'a>>,
    ) -> Option<()> {
        values.clear();
        for field in &class.fields {
            values.push(self.read_field(field, cursor, 0)?);
        }
        Some(())
    }

    #[inline]
    fn read_field<'a>(
        &self,
        field: &JfrField,
        cursor: &mut JfrCursor<'a>,
        level: usize,
    ) -> Option<JfrValue<'a>> {
        if !field.is_array {
            return self.read(field.layout, cursor, level);
        }
        let start = *cursor;
        (0..cursor.count()?).try_for_each(|_| self.read(field.layout, cursor, level).map(drop))?;
        Some(JfrValue::Compound(start))
    }

    /// Reads one value, which is nested inside `level` others.
    pub fn read<'a>(
        &self,
        layout: JfrEncoding,
        cursor: &mut JfrCursor<'a>,
        level: usize,
    ) -> Option<JfrValue<'a>> {
        let start = *cursor;
        Some(match layout {
            JfrEncoding::Boolean => JfrValue::Boolean(cursor.byte()? != 0),
            JfrEncoding::Byte => JfrValue::Int((cursor.byte()? as i8).into()),
            JfrEncoding::Int => JfrValue::Int((cursor.varint()? as i32).into()),
            JfrEncoding::Long => JfrValue::Int(cursor.varint()? as i64),
            JfrEncoding::Float => {
                JfrValue::Float(f32::from_be_bytes(cursor.bytes(4)?.try_into().ok()?).into())
            }
            JfrEncoding::Double => {
                JfrValue::Float(f64::from_be_bytes(cursor.bytes(8)?.try_into().ok()?))
            }
            JfrEncoding::Text => cursor.skip_text().map(|()| JfrValue::Text(start))?,
            JfrEncoding::Key(class) => JfrValue::Key {
                class,
                key: cursor.varint()?,
            },
            JfrEncoding::Inline(class) => {
                // A class without fields is refused, so that every value takes some bytes, and the
                // size of the input bounds the work.
                let class = self
                    .classes
                    .get(&class)
                    .filter(|class| level < MAX_NESTING && !class.fields.is_empty())?;
                class
                    .fields
                    .iter()
                    .try_for_each(|field| self.read_field(field, cursor, level + 1).map(drop))?;
                JfrValue::Compound(start)
            }
        })
    }
}

fn primitive(name: &str) -> Option<JfrEncoding> {
    Some(match name {
        "boolean" => JfrEncoding::Boolean,
        "byte" => JfrEncoding::Byte,
        "char" | "short" | "int" => JfrEncoding::Int,
        "long" => JfrEncoding::Long,
        "float" => JfrEncoding::Float,
        "double" => JfrEncoding::Double,
        "java.lang.String" => JfrEncoding::Text,
        _ => return None,
    })
}
