//! The constant pools of a chunk, which hold the threads, stacks, methods and strings that events
//! refer to by key. Each constant is decoded once, when it is first needed.

use std::rc::Rc;

use super::cursor::{JfrCursor, JfrString, MAX_STRING_BYTES};
use super::first_samples::PreexistingThread;
use super::hidden_classes::stable_class_name;
use super::schema::{JfrClass, JfrEncoding, JfrSchema, JfrValue};
use crate::diagnostics::Result;
use crate::input::shared::expansion::JoinedNames;
use crate::model::{
    Addressing, Catalog, Frame, FrameId, Map, Module, NamedFrame, StackId, Thread, ThreadId, limits,
};

/// How many references are followed to find a name. A name may be a constant whose name is another,
/// and a damaged file could make that a cycle.
const MAX_INDIRECTIONS: usize = 4;
/// Virtual threads have no id from the system, so their id is this plus their Java id, which is
/// above any that the system gives out.
const FIRST_VIRTUAL_THREAD: u64 = 1 << 32;

/// The class of a constant, and its key.
type ConstantRef = (u64, u64);

/// A constant with its fields decoded, in the order in which its class declares them.
struct PoolObject<'a> {
    class: &'a JfrClass,
    values: Vec<JfrValue<'a>>,
}

impl<'a> PoolObject<'a> {
    fn get(&self, name: &str) -> Option<JfrValue<'a>> {
        self.class
            .position(name)
            .map(|position| self.values[position])
    }
}

/// A decoded stack trace.
#[derive(Clone, Copy, Default)]
pub struct JfrStack {
    pub id: StackId,
    /// Whether the recorder stopped walking the stack at its limit on depth.
    pub is_truncated: bool,
}

/// Finds and decodes the constants of one chunk.
pub struct ConstantPools<'a> {
    schema: &'a JfrSchema,
    string_class: Option<u64>,
    thread_class: Option<u64>,
    /// The keys in the chunk's first pool of threads.
    first_threads: Vec<u64>,
    /// Where the bytes of each constant start.
    offsets: Map<ConstantRef, JfrCursor<'a>>,
    /// This and the next three maps cache what has been decoded.
    texts: Map<ConstantRef, Rc<str>>,
    threads: Map<u64, ThreadId>,
    methods: Map<u64, NamedFrame>,
    stacks: Map<u64, JfrStack>,
    /// Counts the bytes of the names built for this chunk and those before it. Once they pass the
    /// limit, no more stacks are decoded.
    pub joined: &'a mut JoinedNames,
}

impl<'a> ConstantPools<'a> {
    pub fn new(schema: &'a JfrSchema, joined: &'a mut JoinedNames) -> Self {
        Self {
            schema,
            string_class: schema
                .classes
                .keys()
                .copied()
                .find(|&id| schema.layout(id) == Some(JfrEncoding::Text)),
            thread_class: schema
                .classes
                .iter()
                .find(|(_, class)| &*class.name == "java.lang.Thread")
                .map(|(&id, _)| id),
            first_threads: Vec::new(),
            offsets: Map::default(),
            texts: Map::default(),
            threads: Map::default(),
            methods: Map::default(),
            stacks: Map::default(),
            joined,
        }
    }

    /// Notes where each constant of a checkpoint event is. Returns `None` if the event is
    /// malformed.
    pub fn add_checkpoint(&mut self, mut cursor: JfrCursor<'a>) -> Option<()> {
        // Skip the checkpoint's time, its duration, the distance to the previous one, and its
        // flags.
        (0..3).try_for_each(|_| cursor.varint().map(drop))?;
        cursor.byte()?;
        for _ in 0..cursor.count()? {
            let class = cursor.varint()?;
            let has_first_threads =
                Some(class) == self.thread_class && self.first_threads.is_empty();
            for _ in 0..cursor.count()? {
                let key = cursor.varint()?;
                self.offsets.insert((class, key), cursor);
                self.first_threads.extend(has_first_threads.then_some(key));
                self.schema
                    .read(self.schema.layout(class)?, &mut cursor, 0)?;
            }
        }
        Some(())
    }

    /// Decodes the constant that `value` refers to. Returns `None` if it is not a key, or the
    /// constant is missing or malformed.
    fn object(&self, value: JfrValue<'a>) -> Option<PoolObject<'a>> {
        let JfrValue::Key { class: id, key } = value else {
            return None;
        };
        let class = self.schema.classes.get(&id)?;
        let mut values = Vec::new();
        self.schema
            .read_fields(class, &mut { *self.offsets.get(&(id, key))? }, &mut values)?;
        Some(PoolObject { class, values })
    }

    /// The text of a string, or the name of a constant such as a class or a thread. Empty if it has
    /// none.
    pub fn text(&mut self, value: Option<JfrValue<'a>>) -> Rc<str> {
        value
            .and_then(|value| self.text_at(value, 0))
            .unwrap_or_default()
    }

    /// The text of `value`, which was reached by following `level` references.
    fn text_at(&mut self, value: JfrValue<'a>, level: usize) -> Option<Rc<str>> {
        match value {
            _ if level > MAX_INDIRECTIONS => None,
            JfrValue::Text(mut cursor) => match cursor.text()? {
                JfrString::Inline(text) => {
                    Some(text[..text.floor_char_boundary(MAX_STRING_BYTES)].into())
                }
                JfrString::Pooled(key) => self.text_at(
                    JfrValue::Key {
                        class: self.string_class?,
                        key,
                    },
                    level + 1,
                ),
            },
            JfrValue::Key { class, key } if let Some(known) = self.texts.get(&(class, key)) => {
                Some(known.clone())
            }
            JfrValue::Key { class, key } => {
                let name = self.name_of(class, key, level).unwrap_or_default();
                self.texts.insert((class, key), name.clone());
                Some(name)
            }
            _ => None,
        }
    }

    /// The name of a constant: the first that is not empty among its name fields and its first
    /// field.
    fn name_of(&mut self, class: u64, key: u64, level: usize) -> Option<Rc<str>> {
        if Some(class) == self.string_class {
            return self.text_at(JfrValue::Text(*self.offsets.get(&(class, key))?), level + 1);
        }
        let object = self.object(JfrValue::Key { class, key })?;
        let named = ["javaName", "osName", "name"]
            .into_iter()
            .filter_map(|name| object.get(name));
        let mut texts = named
            .chain(object.values.first().copied())
            .filter_map(|name| self.text_at(name, level + 1));
        let name = texts.find(|name| !name.is_empty())?;
        // A class is named as in bytecode, with slashes that become dots. A library that stands in
        // for a class has a path, which must keep its slashes.
        if &*object.class.name != "java.lang.Class" || is_library(&name) {
            return Some(name);
        }
        self.joined.length += name.len() as u64;
        Some(stable_class_name(&name).replace('/', ".").into())
    }

    /// The threads that were running when the chunk began. The JDK lists them together as it opens
    /// a chunk, and each later thread in a checkpoint of its own. Unlike `jdk.ThreadStart` events,
    /// these lists cannot be turned off.
    pub fn preexisting_threads(&mut self) -> Vec<PreexistingThread> {
        let Some(class) = self.thread_class else {
            return Vec::new();
        };
        let keys = self.first_threads.clone();
        let describe = |key| {
            let group = self
                .object(JfrValue::Key { class, key })
                .and_then(|thread| thread.get("group"));
            PreexistingThread {
                key,
                is_carrier: &*self.text(group) == "CarrierThreads",
            }
        };
        keys.into_iter().map(describe).collect()
    }

    /// The thread that `value` refers to.
    pub fn thread(&mut self, catalog: &mut Catalog, value: JfrValue<'a>) -> ThreadId {
        let JfrValue::Key { key, .. } = value else {
            return ThreadId::default();
        };
        if let Some(&known) = self.threads.get(&key) {
            return known;
        }
        let object = self.object(value);
        let number = |name| {
            object
                .as_ref()?
                .get(name)?
                .as_unsigned()
                .filter(|&id| id > 0)
        };
        let id = number("osThreadId")
            .or_else(|| Some(FIRST_VIRTUAL_THREAD + number("javaThreadId")?))
            .unwrap_or(key);
        let name = catalog.strings.intern(&self.text(Some(value)));
        *self.threads.entry(key).or_insert(catalog.thread(Thread {
            id,
            pid: None,
            name,
        }))
    }

    /// The stack trace that `value` refers to. It is empty if the constant is missing or malformed.
    pub fn stack(&mut self, catalog: &mut Catalog, value: JfrValue<'a>) -> Result<JfrStack> {
        let JfrValue::Key { key, .. } = value else {
            return Ok(JfrStack::default());
        };
        if let Some(&known) = self.stacks.get(&key) {
            return Ok(known);
        }
        let object = self.object(value);
        let frames = object
            .as_ref()
            .and_then(|object| self.frames(catalog, object))
            .unwrap_or_default();
        let is_truncated = matches!(
            object.and_then(|object| object.get("truncated")),
            Some(JfrValue::Boolean(true))
        );
        Ok(*self.stacks.entry(key).or_insert(JfrStack {
            id: catalog.stack(&frames)?,
            is_truncated,
        }))
    }

    /// The frames of a stack trace, innermost first.
    fn frames(&mut self, catalog: &mut Catalog, stack: &PoolObject<'a>) -> Option<Vec<FrameId>> {
        let position = stack.class.position("frames")?;
        let JfrValue::Compound(mut cursor) = stack.values[position] else {
            return None;
        };
        let JfrEncoding::Inline(class) = stack.class.fields[position].layout else {
            return None;
        };
        let class = self.schema.classes.get(&class)?;
        let [method, line, tier] =
            ["method", "lineNumber", "type"].map(|name| class.position(name));
        let mut values = Vec::new();
        let mut frames = Vec::new();
        for _ in 0..cursor.count()?.min(limits::MAX_STACK_DEPTH + 1) {
            if self.joined.are_too_long() {
                return None;
            }
            self.schema.read_fields(class, &mut cursor, &mut values)?;
            let frame = NamedFrame {
                line: line
                    .and_then(|line| values[line].as_unsigned())
                    .unwrap_or(0) as u32,
                inlined: &*self.text(tier.map(|tier| values[tier])) == "Inlined",
                ..self.method(catalog, values[method?])
            };
            frames.push(catalog.frame(Frame::Named(frame)));
        }
        Some(frames)
    }

    /// The frame of the method that `value` refers to, without a line number.
    fn method(&mut self, catalog: &mut Catalog, value: JfrValue<'a>) -> NamedFrame {
        let JfrValue::Key { key, .. } = value else {
            return NamedFrame::default();
        };
        if let Some(&known) = self.methods.get(&key) {
            return known;
        }
        let object = self.object(value);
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

/// Whether a thread from [`ConstantPools::thread`] is one of Java's virtual threads.
pub fn is_virtual(thread: &Thread) -> bool {
    thread.id >= FIRST_VIRTUAL_THREAD
}

/// Whether a class name is really a library's. async-profiler gives a native function's library as
/// its class.
fn is_library(name: &str) -> bool {
    [".so", ".dylib", ".dll"]
        .iter()
        .any(|ending| name.ends_with(ending))
        || name.contains(".so.")
        || name.starts_with('/')
}
