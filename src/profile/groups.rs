//! Divides a profile into sections by thread, process, CPU, input file or label.

use super::tables::GroupId;
use super::{
    Orientation, Profile, ProfileGroup, ProfileTables, ProfileThreadId, ThreadInfo, Tree,
    TreeOptions,
};
use crate::analysis::StackRow;
use crate::model::{
    Catalog, Map, NO_CPU, RecorderFamily, SharedTids, StrId, Strings, Thread, ThreadId,
};

/// What divides a profile into sections.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Grouping {
    /// One section for everything.
    #[default]
    None,
    /// Each thread.
    Thread,
    /// The threads that share a name.
    ThreadName,
    /// Each process.
    Process,
    /// Each CPU.
    Cpu,
    /// Each input file.
    File,
    /// Each command line, so that the runs of one program stay apart.
    Command,
}

/// The part of a [`Profile`] that is in one group.
#[derive(Debug, Clone)]
pub struct Section<'p> {
    pub(crate) profile: &'p Profile,
    pub(crate) group: &'p ProfileGroup,
    /// The indexes of its samples in the profile.
    pub(crate) samples: Vec<u32>,
}

impl<'p> Section<'p> {
    /// What the group is called, such as `worker (4711)`. Empty if the view has no grouping.
    pub fn name(&self) -> &'p str {
        &self.group.frame
    }

    /// The sum of its weights.
    pub fn total(&self) -> u64 {
        self.profile.sum(&self.samples).weight
    }

    /// As [`Profile::tree`], for this section.
    pub fn tree(&self, orientation: Orientation) -> Tree<'p> {
        Tree::new(
            self.profile,
            self.samples.clone(),
            &TreeOptions {
                orientation,
                ..TreeOptions::default()
            },
        )
    }
}

/// Makes a group for each of the `values` of the label `key`. The result is indexed like `values`.
pub fn label_groups(tables: &mut ProfileTables, key: &str, values: &Strings) -> Vec<GroupId> {
    let group = |value: u32| {
        let frame = match &values[StrId(value)] {
            "" => format!("[no {key}]"),
            text => format!("{key}={text}"),
        };
        GroupId(tables.groups.intern(ProfileGroup {
            title: frame.clone(),
            frame,
        }))
    };
    (0..values.len() as u32).map(group).collect()
}

/// Finds the thread and the group of each aggregate row of one input, and adds them to the
/// profile's tables when they are first seen.
pub struct Grouper<'a> {
    catalog: &'a Catalog,
    shared_tids: &'a SharedTids,
    grouping: Grouping,
    file_name: &'a str,
    /// The profile's id for each of the input's threads that has been seen.
    threads: Vec<Option<ProfileThreadId>>,
    /// The groups that have been seen, by thread or by CPU. The other half of the key is zero.
    groups: Map<(ThreadId, u32), GroupId>,
    /// The group of every row, where the grouping does not divide an input.
    only_group: Option<GroupId>,
    /// The last name that each thread had, by process id and thread id.
    last_names: Map<(Option<u32>, u64), StrId>,
}

impl<'a> Grouper<'a> {
    pub fn new(
        catalog: &'a Catalog,
        shared_tids: &'a SharedTids,
        grouping: Grouping,
        file_name: &'a str,
    ) -> Self {
        let last_names = catalog
            .threads
            .iter()
            .map(|thread| ((thread.pid, thread.id), thread.name))
            .collect();
        Self {
            catalog,
            shared_tids,
            grouping,
            file_name,
            threads: vec![None; catalog.threads.len()],
            only_group: None,
            groups: Map::default(),
            last_names,
        }
    }

    fn is_osv(&self) -> bool {
        self.catalog.conventions.recorder == RecorderFamily::Osv
    }

    /// The profile's id for the input's thread `id`.
    #[inline]
    pub fn thread(&mut self, tables: &mut ProfileTables, id: ThreadId) -> ProfileThreadId {
        if let Some(known) = self.threads[id.index()] {
            return known;
        }
        let thread = self.catalog[id];
        let name = tables.strings.intern(self.catalog.thread_name(id));
        let is_id_shared = self.shared_tids.key(thread).pid.is_some();
        let info = ThreadInfo {
            id: thread.id,
            pid: thread.pid,
            name,
            process_name: tables.strings.intern(self.process_name(thread)),
            is_address: self.is_osv(),
            is_id_shared,
        };
        *self.threads[id.index()].insert(ProfileThreadId(tables.threads.intern(info)))
    }

    #[inline]
    pub fn group(&mut self, tables: &mut ProfileTables, row: &StackRow) -> GroupId {
        if let Some(only) = self.only_group {
            return only;
        }
        let key = if self.grouping == Grouping::Cpu {
            (ThreadId::default(), row.cpu)
        } else {
            (row.thread, 0)
        };
        if let Some(&group) = self.groups.get(&key) {
            return group;
        }
        let group = GroupId(tables.groups.intern(self.new_group(row)));
        self.groups.insert(key, group);
        self.only_group = matches!(self.grouping, Grouping::None | Grouping::File).then_some(group);
        group
    }

    fn display_name(&self, name: StrId) -> &'a str {
        Some(&self.catalog.strings[name])
            .filter(|name| !name.is_empty() || self.is_osv())
            .unwrap_or("[unknown]")
    }

    /// The last name of the thread with this `id` in the process of `thread`.
    fn last_name(&self, thread: Thread, id: u64) -> &'a str {
        let last = self.last_names.get(&(thread.pid, id));
        self.display_name(last.copied().unwrap_or(thread.name))
    }

    fn process_name(&self, thread: Thread) -> &'a str {
        let Some(pid) = thread.pid else { return "" };
        match self.catalog.process_names.get(&pid) {
            Some(&name) => self.display_name(name),
            None => self.last_name(thread, pid.into()),
        }
    }

    fn new_group(&self, row: &StackRow) -> ProfileGroup {
        let thread = self.catalog[row.thread];
        let is_osv = self.is_osv();
        let process = || {
            thread.pid.map_or("[unknown]".to_owned(), |pid| {
                format!("{} ({pid})", self.process_name(thread))
            })
        };
        let (heading, frame) = match self.grouping {
            Grouping::None => ("", String::new()),
            Grouping::File => ("File ", self.file_name.to_owned()),
            Grouping::ThreadName => ("Thread ", self.display_name(thread.name).to_owned()),
            Grouping::Thread => (
                "Thread ",
                format!(
                    "{} ({})",
                    self.last_name(thread, thread.id),
                    self.shared_tids.key(thread).text(is_osv)
                ),
            ),
            Grouping::Process => ("Process ", process()),
            Grouping::Command => (
                "Command ",
                thread
                    .pid
                    .and_then(|pid| self.catalog.host.command_line(pid))
                    .unwrap_or_else(process),
            ),
            Grouping::Cpu if row.cpu == NO_CPU => ("", "CPU [unknown]".to_owned()),
            Grouping::Cpu if is_osv => ("", format!("CPU {:#04x}", row.cpu)),
            Grouping::Cpu => ("", format!("CPU {}", row.cpu)),
        };
        ProfileGroup {
            title: format!("{heading}{frame}"),
            frame,
        }
    }
}
