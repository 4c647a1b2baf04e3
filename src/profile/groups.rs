//! The thread and the group that each row of one input belongs to.

use super::{Group, Tables, ThreadInfo};
use crate::analysis::Row;
use crate::model::{Catalog, Map, NO_CPU, StrId, ThreadId};

/// What divides a report into sections.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Grouping {
    #[default]
    None,
    Thread,
    ThreadName,
    Process,
    Cpu,
    File,
}

const UNSET: u32 = u32::MAX;

pub struct Grouper<'a> {
    catalog: &'a Catalog,
    grouping: Grouping,
    file_name: &'a str,
    threads: Vec<u32>,
    groups: Map<(ThreadId, u32), u32>,
    /// By thread id, the last name seen.
    last_names: Map<u64, StrId>,
}

impl<'a> Grouper<'a> {
    pub fn new(catalog: &'a Catalog, grouping: Grouping, file_name: &'a str) -> Self {
        let last_names = catalog.threads.iter().map(|thread| (thread.id, thread.name)).collect();
        Self {
            catalog,
            grouping,
            file_name,
            threads: vec![UNSET; catalog.threads.len()],
            groups: Map::default(),
            last_names,
        }
    }

    #[inline]
    pub fn thread(&mut self, tables: &mut Tables, id: ThreadId) -> u32 {
        if self.threads[id.index()] == UNSET {
            let thread = self.catalog[id];
            let is_address = self.catalog.guest.is_some();
            let name = tables.strings.intern(self.catalog.thread_name(id));
            self.threads[id.index()] =
                tables.threads.intern(ThreadInfo { id: thread.id, pid: thread.pid, name, is_address });
        }
        self.threads[id.index()]
    }

    #[inline]
    pub fn group(&mut self, tables: &mut Tables, row: &Row) -> u32 {
        let key = match self.grouping {
            Grouping::None | Grouping::File if !self.groups.is_empty() => return 0,
            Grouping::Cpu => (ThreadId::default(), row.cpu),
            _ => (row.thread, 0),
        };
        if let Some(&group) = self.groups.get(&key) {
            return group;
        }
        let group = self.new_group(row);
        let group = tables.groups.intern(group);
        self.groups.insert(key, group);
        group
    }

    fn new_group(&self, row: &Row) -> Group {
        let thread = self.catalog[row.thread];
        let is_guest = self.catalog.guest.is_some();
        let shown = |name: StrId| {
            Some(&self.catalog.strings[name]).filter(|name| !name.is_empty() || is_guest).unwrap_or("[unknown]")
        };
        let named = |id: u64| shown(self.last_names.get(&id).copied().unwrap_or(thread.name));
        let (heading, frame) = match self.grouping {
            Grouping::None => ("", String::new()),
            Grouping::File => ("File ", self.file_name.to_owned()),
            Grouping::ThreadName => ("Thread ", shown(thread.name).to_owned()),
            Grouping::Thread if is_guest => ("Thread ", format!("{} ({:#x})", named(thread.id), thread.id)),
            Grouping::Thread => ("Thread ", format!("{} ({})", named(thread.id), thread.id)),
            Grouping::Process => {
                ("Process ", thread.pid.map_or("[unknown]".to_owned(), |pid| format!("{} ({pid})", named(pid.into()))))
            }
            Grouping::Cpu if row.cpu == NO_CPU => ("", "CPU [unknown]".to_owned()),
            Grouping::Cpu if is_guest => ("", format!("CPU {:#04x}", row.cpu)),
            Grouping::Cpu => ("", format!("CPU {}", row.cpu)),
        };
        Group { title: format!("{heading}{frame}"), frame }
    }
}
