//! The types that a chunk declares, by which all its events and constants are laid out.

use std::rc::Rc;

use super::cursor::{Cursor, LONGEST_TEXT, Text};
use crate::model::Map;

/// Neither declarations nor values nest more deeply.
const MOST_LEVELS: usize = 8;
const MOST_FIELDS: usize = 256;

/// How a value is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Boolean,
    Byte,
    Int,
    Long,
    Float,
    Double,
    Text,
    /// The key of a constant of this class.
    Key(u64),
    /// The fields of this class.
    Inline(u64),
}

pub struct Field {
    /// Shared, since any number of fields may have one long name.
    pub name: Rc<str>,
    pub layout: Layout,
    pub is_array: bool,
}

pub struct Class {
    pub name: Rc<str>,
    pub fields: Vec<Field>,
}

impl Class {
    /// Where a field is among its values.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| &*field.name == name)
    }
}

/// A field's value, which is decoded no further than it must be to find the next.
#[derive(Clone, Copy)]
pub enum Datum<'a> {
    Boolean(bool),
    Int(i64),
    Float(f64),
    Key {
        class: u64,
        key: u64,
    },
    Text(Cursor<'a>),
    /// An array or an inline object.
    Compound(Cursor<'a>),
}

impl Datum<'_> {
    /// A number that is not negative.
    pub fn amount(self) -> Option<u64> {
        if let Self::Int(number) = self {
            number.try_into().ok()
        } else {
            None
        }
    }
}

/// An element of the declarations, which are a tree like XML.
struct Element {
    name: usize,
    /// Indexes of strings.
    attributes: Vec<[usize; 2]>,
    children: Vec<Element>,
}

impl Element {
    fn parse(cursor: &mut Cursor<'_>, level: usize) -> Option<Self> {
        let name = cursor.number().filter(|_| level < MOST_LEVELS)? as usize;
        let attributes = (0..cursor.count()?)
            .map(|_| Some([cursor.number()? as usize, cursor.number()? as usize]));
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
            .filter(|value| value.len() <= LONGEST_TEXT)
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

pub struct Schema {
    /// By id.
    pub classes: Map<u64, Class>,
    /// By id, how each class is written where it is not by key.
    layouts: Map<u64, Layout>,
}

impl Schema {
    /// From the contents of a metadata event.
    pub fn parse(mut cursor: Cursor<'_>) -> Option<Self> {
        // Its time, duration and id.
        (0..3).try_for_each(|_| cursor.number().map(drop))?;
        let own = |text| {
            if let Text::Own(text) = text {
                Some(Rc::from(text))
            } else {
                None
            }
        };
        let strings: &[Rc<str>] = &(0..cursor.count()?)
            .map(|_| own(cursor.text()?))
            .collect::<Option<Vec<_>>>()?;
        let root = Element::parse(&mut cursor, 0)?;
        let declared = root
            .children(strings, "metadata")
            .flat_map(|metadata| metadata.children(strings, "class"));
        let id_in = |element: &Element, name| element.attribute(strings, name)?.parse::<u64>().ok();
        let mut layouts = Map::default();
        for class in declared.clone() {
            let id = id_in(class, "id")?;
            layouts.insert(
                id,
                primitive(class.attribute(strings, "name")?).unwrap_or(Layout::Inline(id)),
            );
        }
        let field = |field: &Element| {
            let class = id_in(field, "class")?;
            let has = |name, wanted: &str| {
                field
                    .attribute(strings, name)
                    .is_some_and(|value| &**value == wanted)
            };
            Some(Field {
                name: field.attribute(strings, "name")?.clone(),
                layout: if has("constantPool", "true") {
                    Layout::Key(class)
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
                .filter(|_| fields.len() <= MOST_FIELDS)?
                .clone();
            classes.insert(id_in(class, "id")?, Class { name, fields });
        }
        Some(Self { classes, layouts })
    }

    pub fn layout(&self, class: u64) -> Option<Layout> {
        self.layouts.get(&class).copied()
    }

    /// Fills `values` with one for each field of `class`.
    #[inline]
    pub fn read_fields<'a>(
        &self,
        class: &Class,
        cursor: &mut Cursor<'a>,
        values: &mut Vec<Datum<'a>>,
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
        field: &Field,
        cursor: &mut Cursor<'a>,
        level: usize,
    ) -> Option<Datum<'a>> {
        if !field.is_array {
            return self.read(field.layout, cursor, level);
        }
        let start = *cursor;
        (0..cursor.count()?).try_for_each(|_| self.read(field.layout, cursor, level).map(drop))?;
        Some(Datum::Compound(start))
    }

    pub fn read<'a>(
        &self,
        layout: Layout,
        cursor: &mut Cursor<'a>,
        level: usize,
    ) -> Option<Datum<'a>> {
        let start = *cursor;
        Some(match layout {
            Layout::Boolean => Datum::Boolean(cursor.byte()? != 0),
            Layout::Byte => Datum::Int((cursor.byte()? as i8).into()),
            Layout::Int => Datum::Int((cursor.number()? as i32).into()),
            Layout::Long => Datum::Int(cursor.number()? as i64),
            Layout::Float => {
                Datum::Float(f32::from_be_bytes(cursor.bytes(4)?.try_into().ok()?).into())
            }
            Layout::Double => Datum::Float(f64::from_be_bytes(cursor.bytes(8)?.try_into().ok()?)),
            Layout::Text => cursor.skip_text().map(|()| Datum::Text(start))?,
            Layout::Key(class) => Datum::Key {
                class,
                key: cursor.number()?,
            },
            Layout::Inline(class) => {
                // Every value takes some bytes, so the work is bounded by those.
                let class = self
                    .classes
                    .get(&class)
                    .filter(|class| level < MOST_LEVELS && !class.fields.is_empty())?;
                class
                    .fields
                    .iter()
                    .try_for_each(|field| self.read_field(field, cursor, level + 1).map(drop))?;
                Datum::Compound(start)
            }
        })
    }
}

fn primitive(name: &str) -> Option<Layout> {
    Some(match name {
        "boolean" => Layout::Boolean,
        "byte" => Layout::Byte,
        "char" | "short" | "int" => Layout::Int,
        "long" => Layout::Long,
        "float" => Layout::Float,
        "double" => Layout::Double,
        "java.lang.String" => Layout::Text,
        _ => return None,
    })
}
