//! Finds the memory cgroup of a process, and reads its limits and its count of OOM kills. Every
//! user may read those, in either version of cgroups.

use std::path::{Path, PathBuf};

/// Version 1 shows the lack of a limit as a number near 2^63.
const NO_LIMIT: u64 = 1 << 62;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct MemoryCgroup {
    folder: PathBuf,
    /// Where its hierarchy is mounted. The cgroups above that cannot be seen.
    mount: PathBuf,
    is_v1: bool,
}

/// The number after `key` in a file with a key and a number on each line.
pub fn counter(file: &Path, key: &str) -> Option<u64> {
    let text = super::procfs::read_file(file)?;
    let mut pairs = text.lines().filter_map(|line| line.split_once(' '));
    pairs.find(|(name, _)| *name == key)?.1.parse().ok()
}

/// A count of events in a cgroup of version 2. Before Linux 5.2 there is no `.local` file, and
/// since then the other includes the cgroups below.
fn events(folder: &Path, key: &str) -> Option<u64> {
    let names = ["memory.events.local", "memory.events"];
    names
        .iter()
        .find_map(|name| counter(&folder.join(name), key))
}

fn number(file: &Path) -> Option<u64> {
    std::fs::read_to_string(file).ok()?.trim().parse().ok()
}

/// The lines of our own `mountinfo` that are of cgroups.
pub fn mounts() -> String {
    let all = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
    let all = String::from_utf8_lossy(&all);
    let lines = all.split_inclusive('\n');
    lines.filter(|line| line.contains(" - cgroup")).collect()
}

impl MemoryCgroup {
    /// `mounts` is what [`mounts`] gave.
    pub fn of(pid: u32, mounts: &str) -> Option<Self> {
        let memberships = std::fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
        Self::find(&memberships, mounts)
    }

    fn find(memberships: &str, mounts: &str) -> Option<Self> {
        let has_memory = |list: &str| list.split(',').any(|name| name == "memory");
        let entries = || {
            let lines = memberships.lines();
            lines.filter_map(|line| line.split_once(':')?.1.split_once(':'))
        };
        let of_v1 = entries().find(|(controllers, _)| has_memory(controllers));
        let (_, path) = of_v1.or_else(|| entries().find(|(list, _)| list.is_empty()))?;
        mounts.lines().find_map(|line| {
            let (place, about) = line.split_once(" - ")?;
            let is_wanted = match of_v1 {
                Some(_) => about.starts_with("cgroup ") && has_memory(about.rsplit(' ').next()?),
                None => about.starts_with("cgroup2 "),
            };
            let mut fields = place.split(' ').skip(3);
            let (root, mount) = (fields.next()?, Path::new(fields.next()?));
            // A cgroup outside our own namespace has a path that starts with `/..`.
            let within = Path::new(path).strip_prefix(root).ok()?;
            (is_wanted && !within.starts_with("..")).then(|| Self {
                folder: mount.join(within),
                mount: mount.to_owned(),
                is_v1: of_v1.is_some(),
            })
        })
    }

    /// Its folder, and those of the cgroups above it.
    fn folders(&self) -> impl Iterator<Item = &Path> {
        let all = self.folder.ancestors();
        all.take_while(|folder| folder.starts_with(&self.mount))
    }

    /// How many of its processes the OOM killer has killed. `None` once it has been removed.
    pub fn oom_kills(&self) -> Option<u64> {
        if self.is_v1 {
            return counter(&self.folder.join("memory.oom_control"), "oom_kill");
        }
        // Where the controller is not enabled, the memory is charged to a cgroup further up.
        let mut folders = self.folders().take_while(|folder| folder.exists());
        folders.find_map(|folder| events(folder, "oom_kill"))
    }

    fn limit_of(&self, folder: &Path) -> Option<u64> {
        let name = match self.is_v1 {
            true => "memory.limit_in_bytes",
            false => "memory.max",
        };
        number(&folder.join(name)).filter(|&bytes| bytes < NO_LIMIT)
    }

    /// The lowest limit that applies to it.
    pub fn limit(&self) -> Option<u64> {
        self.folders().filter_map(|one| self.limit_of(one)).min()
    }

    /// The lowest limit that applies to it and has been run into. Without one, it is the whole
    /// machine that has run out of memory, or a cgroup that cannot be seen.
    pub fn reached_limit(&self) -> Option<u64> {
        let is_reached = |folder: &&Path| match self.is_v1 {
            // Some kernels do not count the failures, but all keep the highest usage.
            true => number(&folder.join("memory.max_usage_in_bytes"))
                .zip(self.limit_of(folder))
                .is_some_and(|(most, limit)| most >= limit - limit / 64),
            false => events(folder, "oom") > Some(0),
        };
        let reached = self.folders().filter(is_reached);
        reached.filter_map(|one| self.limit_of(one)).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOUNTS: &str = "\
        30 25 0:26 / /cg/cpu rw - cgroup cgroup rw,cpu\n\
        31 25 0:27 /box /cg/memory rw shared:9 - cgroup cgroup rw,memory\n\
        32 25 0:28 / /cg/unified rw - cgroup2 cgroup2 rw\n";

    #[test]
    fn the_hierarchy_with_the_memory_controller_is_found() {
        let folder = |memberships| MemoryCgroup::find(memberships, MOUNTS).map(|one| one.folder);
        assert_eq!(
            folder("4:memory:/box/a\n0::/b\n"),
            Some("/cg/memory/a".into())
        );
        assert_eq!(
            folder("1:cpu:/a\n0::/b:c\n"),
            Some("/cg/unified/b:c".into())
        );
        assert_eq!(folder("4:memory:/elsewhere\n0::/b\n"), None);
        assert_eq!(folder("0::/../b\n"), None);
    }

    #[test]
    fn version_2_gives_the_limit_that_was_reached_and_the_nearest_count() {
        let mount = tempfile::tempdir().unwrap();
        let cgroup = MemoryCgroup {
            folder: mount.path().join("pod/box/leaf"),
            mount: mount.path().to_owned(),
            is_v1: false,
        };
        std::fs::create_dir_all(&cgroup.folder).unwrap();
        let files = [
            ("memory.max", "max\n"),
            ("pod/memory.max", "3000\n"),
            ("pod/memory.events", "max 9\noom 1\noom_kill 5\n"),
            ("pod/box/memory.max", "2000\n"),
            ("pod/box/memory.events", "max 4\noom 1\noom_kill 3\n"),
            ("pod/box/memory.events.local", "max 4\noom 0\noom_kill 2\n"),
        ];
        for (name, text) in files {
            std::fs::write(mount.path().join(name), text).unwrap();
        }
        assert_eq!(cgroup.oom_kills(), Some(2));
        assert_eq!(
            [cgroup.limit(), cgroup.reached_limit()],
            [Some(2000), Some(3000)]
        );
        std::fs::remove_dir(&cgroup.folder).unwrap();
        assert_eq!(cgroup.oom_kills(), None);
    }
}
