//! Frames as one view shows them: which lines of code are the same frame, and which frames are the same row.

use super::format::{FrameFormat, FramePosition, Granularity};
use super::wait_reasons::WaitReason;
use crate::model::{
    Code, FunctionId, FunctionIdentity, FunctionLine, Interner, Location, Map, ModuleId, StrId,
    Strings, SymbolId, base_name, ids,
};

ids! {
    /// A frame of a profile's stacks.
    EntryId,
    /// A function as a view counts it: merged and shortened names make one of several.
    KinId,
}

/// A frame of the program. Whatever the spelling does not keep is empty. The strings are the code's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct CodeFrame {
    pub function: FunctionId,
    /// One of the function's spellings.
    pub name: StrId,
    pub module: ModuleId,
    pub file: StrId,
    pub line: u32,
    pub address: u64,
    pub is_inlined: bool,
    /// In a view by cause, what the time that is charged to it went on.
    pub cause: Option<WaitReason>,
}

/// What an entry that is not code says of the stack that it is in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Marker {
    /// What the frames outside it spent their time on.
    Cause(WaitReason),
    /// The frames inside it woke those outside it.
    Waker,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Entry {
    Code(CodeFrame),
    /// Something that is not code, such as a group, as one of the entries' own texts.
    Text(StrId),
}

/// What tells a function from the others in a view.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FunctionKey {
    /// One of the entries' own texts.
    pub name: StrId,
    /// Without its name. Empty if names are merged, and for what is not code.
    pub identity: FunctionIdentity,
}

/// What follows from an entry. The strings are the entries' own.
#[derive(Debug, Clone, Copy)]
pub struct EntryInfo {
    /// Its name without a place, as filters see it.
    pub bare_name: StrId,
    /// As folded text gives it.
    pub name: StrId,
    /// As a table's `name` gives it.
    pub row_name: StrId,
    pub kin: KinId,
    /// The first entry that is on the same row.
    pub row: EntryId,
    /// The symbol that it was first seen as, if that stands for code without a name.
    pub unnamed: Option<SymbolId>,
    /// For a row: whether its code was only ever seen inlined into another's.
    pub is_always_inlined: bool,
    pub marker: Option<Marker>,
}

#[derive(PartialEq, Eq, Hash, Debug, Clone, Copy)]
struct RowKey {
    /// `None` where a row is a file or a module.
    kin: Option<KinId>,
    text: StrId,
}

#[derive(Debug, Clone)]
pub struct Entries {
    pub spelling: FrameFormat,
    pub texts: Strings,
    entries: Interner<Entry>,
    facts: Vec<EntryInfo>,
    kins: Interner<FunctionKey>,
    rows: Map<RowKey, EntryId>,
    /// By symbol, while the spelling is plain.
    by_symbol: Vec<Option<EntryId>>,
    /// Whether some entry is on another's row.
    pub has_shared_rows: bool,
}

impl Entries {
    /// What stands for a stack that has no frames, and for one whose frames are all hidden.
    pub const UNKNOWN: EntryId = EntryId(0);
    pub const HIDDEN: EntryId = EntryId(1);

    pub fn new(spelling: FrameFormat) -> Self {
        let mut entries = Self::empty(spelling);
        entries.text("[unknown]");
        entries.text("[hidden]");
        entries
    }

    /// Without even the entries that stand for no frames.
    pub fn empty(spelling: FrameFormat) -> Self {
        Self {
            spelling,
            texts: Strings::default(),
            entries: Interner::default(),
            facts: Vec::new(),
            kins: Interner::default(),
            rows: Map::default(),
            by_symbol: Vec::new(),
            has_shared_rows: false,
        }
    }

    pub fn len(&self) -> usize {
        self.facts.len()
    }

    pub fn ids(&self) -> impl Iterator<Item = EntryId> + Clone + use<> {
        (0..self.len() as u32).map(EntryId)
    }

    #[inline]
    pub fn facts(&self, id: EntryId) -> &EntryInfo {
        &self.facts[id.index()]
    }

    /// The first entry that is on the same row.
    #[inline(always)]
    pub fn row_of(&self, id: EntryId) -> EntryId {
        if self.has_shared_rows {
            self.facts(id).row
        } else {
            id
        }
    }

    pub fn kin(&self, id: EntryId) -> FunctionKey {
        self.kins[self.facts(id).kin.index()]
    }

    pub fn kin_count(&self) -> usize {
        self.kins.len()
    }

    /// `None` if it is not code.
    pub fn frame(&self, id: EntryId) -> Option<CodeFrame> {
        match self.entries[id.index()] {
            Entry::Code(frame) => Some(frame),
            Entry::Text(_) => None,
        }
    }

    /// As folded text and listings give it.
    pub fn name(&self, id: EntryId) -> &str {
        &self.texts[self.facts(id).name]
    }

    pub fn row_name(&self, id: EntryId) -> &str {
        &self.texts[self.facts(id).row_name]
    }

    /// An entry that is `text` and nothing else.
    pub fn text(&mut self, text: &str) -> EntryId {
        let name = self.texts.intern(text);
        let id = EntryId(self.entries.intern(Entry::Text(name)));
        if id.index() == self.facts.len() {
            let kin = KinId(self.kins.intern(FunctionKey {
                name,
                identity: FunctionIdentity::default(),
            }));
            let row = self.row(id, kin, name);
            self.facts.push(EntryInfo {
                bare_name: name,
                name,
                row_name: name,
                kin,
                row,
                unnamed: None,
                is_always_inlined: false,
                marker: None,
            });
        }
        id
    }

    pub fn marker(&mut self, text: &str, marker: Marker) -> EntryId {
        let id = self.text(text);
        self.facts[id.index()].marker = Some(marker);
        id
    }

    /// The entry for time that went on `cause` at the frame `blamed`.
    pub fn with_cause(
        &mut self,
        code: &Code,
        blamed: Option<EntryId>,
        cause: WaitReason,
    ) -> EntryId {
        let Some((id, mut frame)) = blamed.and_then(|id| Some((id, self.frame(id)?))) else {
            return self.marker(cause.name(), Marker::Cause(cause));
        };
        // A thread waits at one line, but runs and is preempted all over a function.
        if matches!(cause, WaitReason::Running | WaitReason::Ready) {
            frame.line = 0;
        }
        self.add(
            code,
            CodeFrame {
                cause: Some(cause),
                ..frame
            },
            self.facts(id).unnamed,
        )
    }

    /// What a row of a view by cause stands for.
    pub fn cause(&self, id: EntryId) -> Option<WaitReason> {
        match self.facts(id).marker {
            Some(Marker::Cause(cause)) => Some(cause),
            _ => self.frame(id)?.cause,
        }
    }

    /// The entry for one of the lines at `location`.
    #[inline]
    pub fn of_line(&mut self, code: &Code, location: &Location, line: &FunctionLine) -> EntryId {
        let id = match self.by_symbol.get(line.symbol.index()) {
            Some(&Some(known)) => known,
            _ => self.look_up(code, location, line),
        };
        let row = self.facts[id.index()].row;
        self.facts[row.index()].is_always_inlined &= line.is_inlined;
        id
    }

    fn look_up(&mut self, code: &Code, location: &Location, line: &FunctionLine) -> EntryId {
        let spelling = self.spelling;
        let symbol = code[line.symbol];
        let name = if spelling.no_demangle && !symbol.is_unnamed() {
            symbol.linker_name
        } else {
            symbol.name
        };
        let frame = CodeFrame {
            function: symbol.function,
            name,
            module: if spelling.keeps_module() {
                location.module
            } else {
                ModuleId::default()
            },
            file: if spelling.keeps_file() {
                line.file
            } else {
                StrId::default()
            },
            line: if spelling.keeps_line() {
                line.number
            } else {
                0
            },
            address: if spelling.keeps_address() {
                location.address
            } else {
                0
            },
            is_inlined: spelling.whole && line.is_inlined,
            cause: None,
        };
        let id = self.add(code, frame, symbol.is_unnamed().then_some(line.symbol));
        if spelling.is_plain() {
            self.by_symbol
                .resize(self.by_symbol.len().max(code.symbols.len()), None);
            self.by_symbol[line.symbol.index()] = Some(id);
        }
        id
    }

    /// Takes in an entry of `other`. `translate` gives its frame in terms of `code`.
    pub fn adopt(
        &mut self,
        code: &Code,
        other: &Self,
        id: EntryId,
        translate: impl FnOnce(CodeFrame) -> CodeFrame,
    ) -> EntryId {
        let Some(frame) = other.frame(id) else {
            return self.text(other.name(id));
        };
        let adopted = self.add(code, translate(frame), other.facts(id).unnamed);
        let row = self.facts(adopted).row;
        self.facts[row.index()].is_always_inlined &=
            other.facts(other.facts(id).row).is_always_inlined;
        adopted
    }

    fn add(&mut self, code: &Code, frame: CodeFrame, unnamed: Option<SymbolId>) -> EntryId {
        let id = EntryId(self.entries.intern(Entry::Code(frame)));
        if id.index() < self.facts.len() {
            return id;
        }
        let spelling = self.spelling;
        let identity = code[frame.function];
        let bare_name = self
            .texts
            .intern(&spelling.shortened(&code.strings[frame.name]));
        let mut spelt = |name: StrId| match name == frame.name || spelling.no_demangle {
            true => bare_name,
            false => self.texts.intern(&spelling.shortened(&code.strings[name])),
        };
        let kin_name = spelt(identity.name);
        let bare_row_name = spelt(code.details(frame.function).row_name);
        let identity = if spelling.merge_names {
            FunctionIdentity::default()
        } else {
            identity
        };
        let kin = KinId(self.kins.intern(FunctionKey {
            name: kin_name,
            identity: FunctionIdentity {
                name: StrId::default(),
                ..identity
            },
        }));
        let name = self.placed(code, frame, bare_name);
        let row_name = self.placed(code, frame, bare_row_name);
        let row_text = self.placed(code, frame, kin_name);
        let row = if spelling.whole {
            id
        } else {
            self.row(id, kin, row_text)
        };
        self.facts.push(EntryInfo {
            bare_name,
            name,
            row_name,
            kin,
            row,
            unnamed,
            is_always_inlined: true,
            marker: None,
        });
        id
    }

    /// The text of a frame whose function is called `name`.
    fn placed(&mut self, code: &Code, frame: CodeFrame, name: StrId) -> StrId {
        let module = &code[frame.module];
        let text = match self.spelling.granularity {
            _ if self.spelling.is_plain() => return name,
            Granularity::Module if module.path.is_empty() => "[unknown]".to_owned(),
            Granularity::Module => base_name(module.file_path()).to_owned(),
            Granularity::File if frame.file == StrId::default() => module.placeholder(),
            Granularity::File => code.strings[frame.file].to_owned(),
            _ => self
                .spelling
                .decorate(&self.texts[name], frame.whereabouts(code))
                .into_owned(),
        };
        self.texts.intern(&text)
    }

    fn row(&mut self, id: EntryId, kin: KinId, text: StrId) -> EntryId {
        let row = *self
            .rows
            .entry(RowKey {
                kin: self.spelling.has_functions().then_some(kin),
                text,
            })
            .or_insert(id);
        self.has_shared_rows |= row != id;
        row
    }
}

impl CodeFrame {
    pub fn whereabouts(self, code: &Code) -> FramePosition<'_> {
        FramePosition {
            file: &code.strings[self.file],
            line: self.line,
            address: self.address,
            cause: self.cause,
        }
    }
}
