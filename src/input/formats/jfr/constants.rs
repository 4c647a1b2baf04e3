//! The constants of a chunk, which events refer to by key: threads, stacks, methods and names. Each is decoded once,
//! when it is first needed.

use std::rc::Rc;

use super::cursor::{Cursor, LONGEST_TEXT, Text};
use super::first_samples::OldThread;
use super::hidden_classes::stable_class_name;
use super::schema::{Class, Datum, Layout, Schema};
use crate::diagnostics::Result;
use crate::input::shared::expansion::JoinedNames;
use crate::model::{
    Addressing, Catalog, Frame, FrameId, Map, Module, NamedFrame, StackId, Thread, ThreadId, limits,
};

/// A name may be a constant whose name is another, but not endlessly.
const MOST_INDIRECTIONS: usize = 4;
/// Virtual threads have no id from the system, so they get their Java ids above any that it gives out.
const FIRST_VIRTUAL_THREAD: u64 = 1 << 32;

/// The class of a constant, and its key.
type Reference = (u64, u64);

/// A constant's fields.
struct Object<'a> {
    class: &'a Class,
    values: Vec<Datum<'a>>,
}

impl<'a> Object<'a> {
    fn get(&self, name: &str) -> Option<Datum<'a>> {
        self.class
            .position(name)
            .map(|position| self.values[position])
    }
}

#[derive(Clone, Copy, Default)]
pub struct Stack {
    pub id: StackId,
    /// The recorder stopped walking it at its limit.
    pub is_cut: bool,
}

pub struct Constants<'a> {
    schema: &'a Schema,
    string_class: Option<u64>,
    thread_class: Option<u64>,
    /// The keys in the chunk's first pool of threads.
    first_threads: Vec<u64>,
    places: Map<Reference, Cursor<'a>>,
    texts: Map<Reference, Rc<str>>,
    threads: Map<u64, ThreadId>,
    methods: Map<u64, NamedFrame>,
    stacks: Map<u64, Stack>,
    /// Of this chunk and those before it. Once they are too long, no more stacks are decoded.
    pub joined: &'a mut JoinedNames,
}

impl<'a> Constants<'a> {
    pub fn new(schema: &'a Schema, joined: &'a mut JoinedNames) -> Self {
        Self {
            schema,
            string_class: schema
                .classes
                .keys()
                .copied()
                .find(|&id| schema.layout(id) == Some(Layout::Text)),
            thread_class: schema
                .classes
                .iter()
                .find(|(_, class)| &*class.name == "java.lang.Thread")
                .map(|(&id, _)| id),
            first_threads: Vec::new(),
            places: Map::default(),
            texts: Map::default(),
            threads: Map::default(),
            methods: Map::default(),
            stacks: Map::default(),
            joined,
        }
    }

    /// Notes where each constant of a checkpoint is.
    pub fn add_checkpoint(&mut self, mut cursor: Cursor<'a>) -> Option<()> {
        // Its time, its duration, the distance to the one before, and its flags.
        (0..3).try_for_each(|_| cursor.number().map(drop))?;
        cursor.byte()?;
        for _ in 0..cursor.count()? {
            let class = cursor.number()?;
            let has_first_threads =
                Some(class) == self.thread_class && self.first_threads.is_empty();
            for _ in 0..cursor.count()? {
                let key = cursor.number()?;
                self.places.insert((class, key), cursor);
                self.first_threads.extend(has_first_threads.then_some(key));
                self.schema
                    .read(self.schema.layout(class)?, &mut cursor, 0)?;
            }
        }
        Some(())
    }

    fn object(&self, datum: Datum<'a>) -> Option<Object<'a>> {
        let Datum::Key { class: id, key } = datum else {
            return None;
        };
        let class = self.schema.classes.get(&id)?;
        let mut values = Vec::new();
        self.schema
            .read_fields(class, &mut { *self.places.get(&(id, key))? }, &mut values)?;
        Some(Object { class, values })
    }

    /// A string, or the name of a constant. Empty if it has none.
    pub fn text(&mut self, datum: Option<Datum<'a>>) -> Rc<str> {
        datum
            .and_then(|datum| self.text_at(datum, 0))
            .unwrap_or_default()
    }

    fn text_at(&mut self, datum: Datum<'a>, level: usize) -> Option<Rc<str>> {
        match datum {
            _ if level > MOST_INDIRECTIONS => None,
            Datum::Text(mut cursor) => match cursor.text()? {
                Text::Own(text) => Some(text[..text.floor_char_boundary(LONGEST_TEXT)].into()),
                Text::Pooled(key) => self.text_at(
                    Datum::Key {
                        class: self.string_class?,
                        key,
                    },
                    level + 1,
                ),
            },
            Datum::Key { class, key } if let Some(known) = self.texts.get(&(class, key)) => {
                Some(known.clone())
            }
            Datum::Key { class, key } => {
                let name = self.name_of(class, key, level).unwrap_or_default();
                self.texts.insert((class, key), name.clone());
                Some(name)
            }
            _ => None,
        }
    }

    fn name_of(&mut self, class: u64, key: u64, level: usize) -> Option<Rc<str>> {
        if Some(class) == self.string_class {
            return self.text_at(Datum::Text(*self.places.get(&(class, key))?), level + 1);
        }
        let object = self.object(Datum::Key { class, key })?;
        let named = ["javaName", "osName", "name"]
            .into_iter()
            .filter_map(|name| object.get(name));
        let mut texts = named
            .chain(object.values.first().copied())
            .filter_map(|name| self.text_at(name, level + 1));
        let name = texts.find(|name| !name.is_empty())?;
        // A class has its name as in bytecode, and a library in its place has a path.
        if &*object.class.name != "java.lang.Class" || is_library(&name) {
            return Some(name);
        }
        self.joined.length += name.len() as u64;
        Some(stable_class_name(&name).replace('/', ".").into())
    }

    /// The threads that were running when the chunk began. The JDK lists them together as it opens a chunk, and each
    /// later thread in a checkpoint of its own. Unlike `jdk.ThreadStart` events, these lists cannot be turned off.
    pub fn old_threads(&mut self) -> Vec<OldThread> {
        let Some(class) = self.thread_class else {
            return Vec::new();
        };
        let keys = self.first_threads.clone();
        let describe = |key| {
            let group = self
                .object(Datum::Key { class, key })
                .and_then(|thread| thread.get("group"));
            OldThread {
                key,
                is_carrier: &*self.text(group) == "CarrierThreads",
            }
        };
        keys.into_iter().map(describe).collect()
    }

    pub fn thread(&mut self, catalog: &mut Catalog, datum: Datum<'a>) -> ThreadId {
        let Datum::Key { key, .. } = datum else {
            return ThreadId::default();
        };
        if let Some(&known) = self.threads.get(&key) {
            return known;
        }
        let object = self.object(datum);
        let number = |name| object.as_ref()?.get(name)?.amount().filter(|&id| id > 0);
        let id = number("osThreadId")
            .or_else(|| Some(FIRST_VIRTUAL_THREAD + number("javaThreadId")?))
            .unwrap_or(key);
        let name = catalog.strings.intern(&self.text(Some(datum)));
        *self.threads.entry(key).or_insert(catalog.thread(Thread {
            id,
            pid: None,
            name,
        }))
    }

    pub fn stack(&mut self, catalog: &mut Catalog, datum: Datum<'a>) -> Result<Stack> {
        let Datum::Key { key, .. } = datum else {
            return Ok(Stack::default());
        };
        if let Some(&known) = self.stacks.get(&key) {
            return Ok(known);
        }
        let object = self.object(datum);
        let frames = object
            .as_ref()
            .and_then(|object| self.frames(catalog, object))
            .unwrap_or_default();
        let is_cut = matches!(
            object.and_then(|object| object.get("truncated")),
            Some(Datum::Boolean(true))
        );
        Ok(*self.stacks.entry(key).or_insert(Stack {
            id: catalog.stack(&frames)?,
            is_cut,
        }))
    }

    /// Innermost first.
    fn frames(&mut self, catalog: &mut Catalog, stack: &Object<'a>) -> Option<Vec<FrameId>> {
        let position = stack.class.position("frames")?;
        let Datum::Compound(mut cursor) = stack.values[position] else {
            return None;
        };
        let Layout::Inline(class) = stack.class.fields[position].layout else {
            return None;
        };
        let class = self.schema.classes.get(&class)?;
        let [method, line, tier] =
            ["method", "lineNumber", "type"].map(|name| class.position(name));
        let mut values = Vec::new();
        let mut frames = Vec::new();
        for _ in 0..cursor.count()?.min(limits::STACK_DEPTH + 1) {
            if self.joined.are_too_long() {
                return None;
            }
            self.schema.read_fields(class, &mut cursor, &mut values)?;
            let frame = NamedFrame {
                line: line.and_then(|line| values[line].amount()).unwrap_or(0) as u32,
                inlined: &*self.text(tier.map(|tier| values[tier])) == "Inlined",
                ..self.method(catalog, values[method?])
            };
            frames.push(catalog.frame(Frame::Named(frame)));
        }
        Some(frames)
    }

    fn method(&mut self, catalog: &mut Catalog, datum: Datum<'a>) -> NamedFrame {
        let Datum::Key { key, .. } = datum else {
            return NamedFrame::default();
        };
        if let Some(&known) = self.methods.get(&key) {
            return known;
        }
        let object = self.object(datum);
        let [class, name] = ["type", "name"]
            .map(|field| self.text(object.as_ref().and_then(|object| object.get(field))));
        self.joined.length += (class.len() + name.len()) as u64;
        let mut frame = NamedFrame::default();
        if class.is_empty() || is_library(&class) {
            frame.name = catalog.frame_strings.intern(&name);
            frame.module = catalog.module(Module::new(&*class, Addressing::Opaque));
        } else {
            frame.name = catalog.frame_strings.intern(&format!("{class}.{name}"));
            // The file is not recorded. Java's rule names it after the outermost class.
            let outermost = class.split('$').next().unwrap_or_default();
            frame.file = catalog
                .frame_strings
                .intern(&format!("{}.java", outermost.replace('.', "/")));
        }
        *self.methods.entry(key).or_insert(frame)
    }
}

pub fn is_virtual(thread: &Thread) -> bool {
    thread.id >= FIRST_VIRTUAL_THREAD
}

/// async-profiler gives a native function's library as its class.
fn is_library(name: &str) -> bool {
    [".so", ".dylib", ".dll"]
        .iter()
        .any(|ending| name.ends_with(ending))
        || name.contains(".so.")
        || name.starts_with('/')
}
