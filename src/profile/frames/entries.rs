//! The table of a view's entries. It decides which frames are the same entry, and which entries are
//! on the same row. [`crate::profile`] explains both terms with an example.

use super::format::{FrameFormat, FramePosition, Granularity, HolderRole};
use super::wait_reasons::WaitReason;
use crate::model::{
    Code, FunctionId, FunctionIdentity, FunctionLine, Interner, Location, Map, ModuleId, StrId,
    Strings, SymbolId, base_name, ids,
};

ids! {
    /// A frame of a profile's stacks, as an index into [`EntryTable`]. A row is known by the id of
    /// its first entry.
    EntryId,
    /// A function as a view counts it. Merging or shortening names can give several of the
    /// recording's functions the same [`FunctionKey`].
    FunctionKeyId,
}

/// A frame of the program. Any field that the view's [`FrameFormat`] does not keep is zero or
/// empty, so frames that differ only there are equal. The string ids refer to [`Code::strings`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct CodeFrame {
    pub function: FunctionId,
    /// The name of the frame's symbol. One function may have several symbols.
    pub name: StrId,
    pub module: ModuleId,
    pub file: StrId,
    pub line: u32,
    pub address: u64,
    pub is_inlined: bool,
    /// In a view by cause, the reason for the time that is charged to this frame.
    pub wait_reason: Option<WaitReason>,
    /// In a chain of holders, what the frame stands for. It then keeps its file and line in any
    /// format, unless it is a stack.
    pub holds: Option<HolderRole>,
}

/// The meaning of a text entry that is inserted into the stack of a wait.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WaitMarker {
    /// Says why the frames outside it, which are the waiter's, were waiting.
    WaitReason(WaitReason),
    /// Separates the waker's frames, which are inside it, from the waiter's.
    Waker,
}

/// What an entry is. Equal values get the same [`EntryId`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum FrameEntry {
    Code(CodeFrame),
    /// A frame that is not code, such as `[unknown]` or a group's name. The id refers to
    /// [`EntryTable::texts`].
    Text(StrId),
}

/// What tells a function from the others in a view.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FunctionKey {
    /// The function's name as the view writes it, in [`EntryTable::texts`].
    pub name: StrId,
    /// The rest of its identity, with the name left empty. All of it is empty if the view merges
    /// functions by name, and for an entry that is not code.
    pub identity: FunctionIdentity,
}

/// What is worked out once for each entry. The string ids refer to [`EntryTable::texts`].
#[derive(Debug, Clone, Copy)]
pub struct EntryInfo {
    /// The symbol's name without a source position, which is what filters match.
    pub bare_name: StrId,
    /// The symbol's name with any position that the view shows, as folded stacks give it.
    pub name: StrId,
    /// The text of the `name` column in tables.
    pub row_name: StrId,
    /// The function that it belongs to.
    pub function_key: FunctionKeyId,
    /// The first entry that is on the same row.
    pub row: EntryId,
    /// If its code has no symbol, the placeholder symbol with which it was first seen.
    pub unnamed: Option<SymbolId>,
    /// Whether the row's code was only ever seen inlined. It is kept up to date only in the first
    /// entry of a row.
    pub is_always_inlined: bool,
    pub marker: Option<WaitMarker>,
}

/// Entries with equal keys are on the same row.
#[derive(PartialEq, Eq, Hash, Debug, Clone, Copy)]
struct RowKey {
    /// The function, or `None` where a row is a file or a module.
    key: Option<FunctionKeyId>,
    /// The row's text, with any position that the view shows.
    text: StrId,
}

/// All the entries of a view, each stored once, with their names and rows.
#[derive(Debug, Clone)]
pub struct EntryTable {
    pub format: FrameFormat,
    /// The names of entries, as the view writes them.
    pub texts: Strings,
    entries: Interner<FrameEntry>,
    /// What is known of each entry, indexed by [`EntryId`].
    infos: Vec<EntryInfo>,
    function_keys: Interner<FunctionKey>,
    /// The first entry of each row.
    row_entries: Map<RowKey, EntryId>,
    /// A cache of each symbol's entry. It is filled only if the format keeps nothing but names,
    /// since otherwise a symbol has many entries.
    by_symbol: Vec<Option<EntryId>>,
    /// Whether any row has more than one entry. If none has, mapping entries to rows is skipped.
    pub has_shared_rows: bool,
}

impl EntryTable {
    /// The only frame of a stack that was recorded without frames.
    pub const UNKNOWN: EntryId = EntryId(0);
    /// The only frame of a stack whose frames were all hidden by filters.
    pub const HIDDEN: EntryId = EntryId(1);

    pub fn new(format: FrameFormat) -> Self {
        let mut entries = Self::empty(format);
        entries.text("[unknown]");
        entries.text("[hidden]");
        entries
    }

    /// A table that lacks even [`UNKNOWN`](Self::UNKNOWN) and [`HIDDEN`](Self::HIDDEN).
    pub fn empty(format: FrameFormat) -> Self {
        Self {
            format,
            texts: Strings::default(),
            entries: Interner::default(),
            infos: Vec::new(),
            function_keys: Interner::default(),
            row_entries: Map::default(),
            by_symbol: Vec::new(),
            has_shared_rows: false,
        }
    }

    pub fn len(&self) -> usize {
        self.infos.len()
    }

    pub fn ids(&self) -> impl Iterator<Item = EntryId> + Clone + use<> {
        (0..self.len() as u32).map(EntryId)
    }

    #[inline]
    pub fn info(&self, id: EntryId) -> &EntryInfo {
        &self.infos[id.index()]
    }

    /// The first entry that is on the same row.
    #[inline(always)]
    pub fn row_of(&self, id: EntryId) -> EntryId {
        if self.has_shared_rows {
            self.info(id).row
        } else {
            id
        }
    }

    /// The function that an entry belongs to.
    pub fn function_key(&self, id: EntryId) -> FunctionKey {
        self.function_keys[self.info(id).function_key.index()]
    }

    pub fn function_key_count(&self) -> usize {
        self.function_keys.len()
    }

    /// The code that an entry stands for, or `None` if it is only text.
    pub fn frame(&self, id: EntryId) -> Option<CodeFrame> {
        match self.entries[id.index()] {
            FrameEntry::Code(frame) => Some(frame),
            FrameEntry::Text(_) => None,
        }
    }

    /// An entry's name, as folded stacks and listings give it.
    pub fn name(&self, id: EntryId) -> &str {
        &self.texts[self.info(id).name]
    }

    /// An entry's name, as the `name` column of a table gives it.
    pub fn row_name(&self, id: EntryId) -> &str {
        &self.texts[self.info(id).row_name]
    }

    /// Finds or adds the entry that is `text` and not code.
    pub fn text(&mut self, text: &str) -> EntryId {
        let name = self.texts.intern(text);
        let id = EntryId(self.entries.intern(FrameEntry::Text(name)));
        if id.index() == self.infos.len() {
            let key = FunctionKeyId(self.function_keys.intern(FunctionKey {
                name,
                identity: FunctionIdentity::default(),
            }));
            let row = self.row(id, key, name);
            self.infos.push(EntryInfo {
                bare_name: name,
                name,
                row_name: name,
                function_key: key,
                row,
                unnamed: None,
                is_always_inlined: false,
                marker: None,
            });
        }
        id
    }

    /// Finds or adds the entry that is `text`, and gives it the meaning `marker`.
    pub fn marker(&mut self, text: &str, marker: WaitMarker) -> EntryId {
        let id = self.text(text);
        self.infos[id.index()].marker = Some(marker);
        id
    }

    /// The entry for time that was spent at the frame `blamed` for the reason `cause`. If there is
    /// no code to blame, it is a marker that names only the reason.
    pub fn with_wait_reason(
        &mut self,
        code: &Code,
        blamed: Option<EntryId>,
        cause: WaitReason,
    ) -> EntryId {
        let Some((id, mut frame)) = blamed.and_then(|id| Some((id, self.frame(id)?))) else {
            return self.marker(cause.name(), WaitMarker::WaitReason(cause));
        };
        // A thread waits at one line, but runs and is preempted all over a function.
        if matches!(cause, WaitReason::Running | WaitReason::Ready) {
            frame.line = 0;
        }
        self.add(
            code,
            CodeFrame {
                wait_reason: Some(cause),
                ..frame
            },
            self.info(id).unnamed,
        )
    }

    /// The wait reason of an entry, if it is a marker or a frame of a view by cause.
    pub fn wait_reason(&self, id: EntryId) -> Option<WaitReason> {
        match self.info(id).marker {
            Some(WaitMarker::WaitReason(cause)) => Some(cause),
            _ => self.frame(id)?.wait_reason,
        }
    }

    /// Finds or adds the entry for one of the lines at `location`.
    #[inline]
    pub fn entry_for_line(
        &mut self,
        code: &Code,
        location: &Location,
        line: &FunctionLine,
    ) -> EntryId {
        let id = match self.by_symbol.get(line.symbol.index()) {
            Some(&Some(known)) => known,
            _ => self.intern_line(code, location, line),
        };
        let row = self.infos[id.index()].row;
        self.infos[row.index()].is_always_inlined &= line.is_inlined;
        id
    }

    /// Finds or adds the entry for one of the lines at `location`, as a link of a chain of holders.
    pub fn holder(
        &mut self,
        code: &Code,
        location: &Location,
        line: &FunctionLine,
        role: HolderRole,
    ) -> EntryId {
        let mut frame = self.frame_for_line(code, location, line);
        frame.holds = Some(role);
        if role != HolderRole::Stack && self.format.has_functions() {
            (frame.file, frame.line) = (line.file, line.number);
        }
        let id = self.add(
            code,
            frame,
            code[line.symbol].is_unnamed().then_some(line.symbol),
        );
        let row = self.infos[id.index()].row;
        self.infos[row.index()].is_always_inlined &= line.is_inlined;
        id
    }

    fn intern_line(&mut self, code: &Code, location: &Location, line: &FunctionLine) -> EntryId {
        let frame = self.frame_for_line(code, location, line);
        let id = self.add(
            code,
            frame,
            code[line.symbol].is_unnamed().then_some(line.symbol),
        );
        if self.format.is_name_only() {
            self.by_symbol
                .resize(self.by_symbol.len().max(code.symbols.len()), None);
            self.by_symbol[line.symbol.index()] = Some(id);
        }
        id
    }

    /// Reduces a line to what the format keeps.
    fn frame_for_line(&self, code: &Code, location: &Location, line: &FunctionLine) -> CodeFrame {
        let format = self.format;
        let symbol = code[line.symbol];
        let name = if format.no_demangle && !symbol.is_unnamed() {
            symbol.linker_name
        } else {
            symbol.name
        };
        CodeFrame {
            function: symbol.function,
            name,
            module: if format.keeps_module() {
                location.module
            } else {
                ModuleId::default()
            },
            file: if format.keeps_file() {
                line.file
            } else {
                StrId::default()
            },
            line: if format.keeps_line() { line.number } else { 0 },
            address: if format.keeps_address() {
                location.address
            } else {
                0
            },
            is_inlined: format.keeps_everything && line.is_inlined,
            wait_reason: None,
            holds: None,
        }
    }

    /// Copies the entry `id` of `other` into this table. `translate` rewrites the ids in its frame
    /// so that they refer to `code`.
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
        let adopted = self.add(code, translate(frame), other.info(id).unnamed);
        let row = self.info(adopted).row;
        self.infos[row.index()].is_always_inlined &=
            other.info(other.info(id).row).is_always_inlined;
        adopted
    }

    /// Finds the entry for `frame`, or adds it and works out its names and its row.
    fn add(&mut self, code: &Code, frame: CodeFrame, unnamed: Option<SymbolId>) -> EntryId {
        let id = EntryId(self.entries.intern(FrameEntry::Code(frame)));
        if id.index() < self.infos.len() {
            return id;
        }
        let format = self.format;
        let identity = code[frame.function];
        let bare_name = self
            .texts
            .intern(&format.shortened(&code.strings[frame.name]));
        let mut format_name = |name: StrId| match name == frame.name || format.no_demangle {
            true => bare_name,
            false => self.texts.intern(&format.shortened(&code.strings[name])),
        };
        let key_name = format_name(identity.name);
        let bare_row_name = format_name(code.details(frame.function).row_name);
        let identity = if format.merge_names {
            FunctionIdentity::default()
        } else {
            identity
        };
        let key = FunctionKeyId(self.function_keys.intern(FunctionKey {
            name: key_name,
            identity: FunctionIdentity {
                name: StrId::default(),
                ..identity
            },
        }));
        let name = self.text_with_position(code, frame, bare_name);
        let row_name = self.text_with_position(code, frame, bare_row_name);
        let row_text = self.text_with_position(code, frame, key_name);
        let row = if format.keeps_everything {
            id
        } else {
            self.row(id, key, row_text)
        };
        self.infos.push(EntryInfo {
            bare_name,
            name,
            row_name,
            function_key: key,
            row,
            unnamed,
            is_always_inlined: true,
            marker: None,
        });
        id
    }

    /// The text of a frame whose function is called `name`: that name with any position that the
    /// view shows, or else the frame's file or module if the view goes by those.
    fn text_with_position(&mut self, code: &Code, frame: CodeFrame, name: StrId) -> StrId {
        let module = &code[frame.module];
        let text = match self.format.granularity {
            _ if self.format.is_name_only() && frame.holds.is_none() => return name,
            Granularity::Module if module.path.is_empty() => "[unknown]".to_owned(),
            Granularity::Module => base_name(module.file_path()).to_owned(),
            Granularity::File if frame.file == StrId::default() => module.placeholder(),
            Granularity::File => code.strings[frame.file].to_owned(),
            _ => self
                .format
                .with_position(&self.texts[name], frame.position(code))
                .into_owned(),
        };
        self.texts.intern(&text)
    }

    /// Finds the row with this function and text. If there is none yet, `id` starts it.
    fn row(&mut self, id: EntryId, key: FunctionKeyId, text: StrId) -> EntryId {
        let row = *self
            .row_entries
            .entry(RowKey {
                key: self.format.has_functions().then_some(key),
                text,
            })
            .or_insert(id);
        self.has_shared_rows |= row != id;
        row
    }
}

impl CodeFrame {
    /// Its line if that is a part of its name in every format, as it is for most holders.
    pub fn holder_line(self) -> Option<u32> {
        self.holds
            .filter(|&role| role != HolderRole::Stack)
            .and(Some(self.line))
    }

    pub fn position(self, code: &Code) -> FramePosition<'_> {
        FramePosition {
            file: &code.strings[self.file],
            line: self.line,
            address: self.address,
            wait_reason: self.wait_reason,
            holds: self.holds,
        }
    }
}
