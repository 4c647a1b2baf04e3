//! The processes that are being recorded: finding or starting them, and their end.

use std::ffi::OsString;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::os::windows::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::ptr::{null, null_mut};
use std::rc::Rc;
use std::time::Duration;

use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_BREAKAWAY_OK,
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectBasicProcessIdList,
    JobObjectExtendedLimitInformation, QueryInformationJobObject, SetInformationJobObject,
    TerminateJobObject,
};

use super::process::ProcessHandle;
use super::thread::ThreadHandle;
use super::tree;
use crate::diagnostics::{Error, Result, Unsampleable};
use crate::model::RecordedSubject;

/// What shells give for a command that Ctrl-C ended.
const INTERRUPTED: u8 = 130;
/// How long a command has to answer the Ctrl-C that it got with us.
const INTERRUPT_GRACE_PERIOD: Duration = Duration::from_secs(1);

/// What to record.
#[derive(Debug, Clone)]
pub enum TargetSpec {
    /// A program and its arguments. A quiet one has no input, and its output is thrown away.
    Command {
        words: Vec<OsString>,
        is_quiet: bool,
    },
    Processes(Vec<u32>),
}

/// The processes that are being recorded.
pub struct Target {
    /// The command, or the processes that were asked for.
    pub roots: Vec<Rc<ProcessHandle>>,
    /// What the recording says of them.
    pub subject: RecordedSubject,
    child: Option<Child>,
    /// A job object that holds a command and all that it starts.
    job: Option<OwnedHandle>,
}

/// The ids of the processes that run the program called `name`, of which there is at least one.
pub fn processes_named(name: &str) -> Result<Vec<u32>> {
    Some(tree::running(name)?)
        .filter(|ids| !ids.is_empty())
        .ok_or_else(|| Unsampleable::NotRunning.of(name))
}

/// `program` as cmd would find it, which looks in the current folder first. Rust's own search
/// leaves that out.
fn in_current_folder(program: &OsString) -> Option<OsString> {
    let is_bare = Path::new(program).components().count() == 1;
    let path = Path::new(".").join(program);
    let found = [path.with_added_extension("exe"), path]
        .into_iter()
        .find(|path| path.extension().is_some() && path.is_file());
    found
        .filter(|_| is_bare && std::env::var_os("NoDefaultCurrentDirectoryInExePath").is_none())
        .map(Into::into)
}

/// A new job that holds `child`. Without one, its children are found late, and are not ended with
/// it.
fn job_with(child: &Child) -> Option<OwnedHandle> {
    // A launcher that asks for its child to leave the job would otherwise fail to start it.
    let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
    limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_BREAKAWAY_OK;
    // SAFETY: both pointers may be null, a handle that is not null is new and ours to close, the
    // limits have the size that is given, and the child's handle is open.
    unsafe {
        let handle = Some(CreateJobObjectW(null(), null())).filter(|handle| !handle.is_null())?;
        let job = OwnedHandle::from_raw_handle(handle);
        let size = size_of_val(&limits) as u32;
        let is_set = SetInformationJobObject(
            handle,
            JobObjectExtendedLimitInformation,
            (&raw const limits).cast(),
            size,
        ) != 0;
        (is_set && AssignProcessToJobObject(handle, child.as_raw_handle()) != 0).then_some(job)
    }
}

impl Target {
    /// Starts the command, or attaches to the processes.
    pub fn new(spec: &TargetSpec) -> Result<Self> {
        match spec {
            TargetSpec::Command { words, is_quiet } => Self::start(words, *is_quiet),
            TargetSpec::Processes(ids) => Ok(Self {
                roots: ids
                    .iter()
                    .map(|&id| Self::attach(id))
                    .collect::<Result<_>>()?,
                subject: RecordedSubject {
                    pids: ids.clone(),
                    stops_threads: true,
                    ..RecordedSubject::default()
                },
                child: None,
                job: None,
            }),
        }
    }

    fn attach(id: u32) -> Result<Rc<ProcessHandle>> {
        let refuse = |why: Unsampleable| why.of(&format!("process {id}"));
        let process = ProcessHandle::open(id).map_err(refuse)?;
        // If not even its first thread can be opened, access is denied.
        match ThreadHandle::after(&process, None) {
            _ if process.has_ended() => Err(refuse(Unsampleable::NotRunning)),
            None => Err(refuse(Unsampleable::Denied)),
            Some(_) => Ok(Rc::new(process)),
        }
    }

    fn start(words: &[OsString], is_quiet: bool) -> Result<Self> {
        let name = words[0].to_string_lossy();
        let mut command = Command::new(in_current_folder(&words[0]).as_ref().unwrap_or(&words[0]));
        match &words[1..] {
            // With /s, cmd takes all between the outer quotes as it stands, and would not
            // understand escaped ones.
            [strip, run, line] if words[0] == "cmd" && strip == "/s" && run == "/c" => command
                .args([strip, run])
                .raw_arg(format!("\"{}\"", line.display())),
            arguments => command.args(arguments),
        };
        if is_quiet {
            command.stdin(Stdio::null()).stdout(Stdio::null());
        }
        let mut child = command
            .spawn()
            .map_err(|error| match is_32_bit(&words[0]) {
                true => Unsampleable::ThirtyTwoBit.of(&name),
                false => Error::input(format!("cannot run {name}"))
                    .caused_by(error)
                    .with_hint("check its path and its permissions"),
            })?;
        let job = job_with(&child);
        match ProcessHandle::open(child.id()) {
            Ok(process) => Ok(Self {
                roots: vec![Rc::new(process)],
                subject: RecordedSubject {
                    command: words
                        .iter()
                        .map(|word| word.display().to_string())
                        .collect(),
                    stops_threads: true,
                    ..RecordedSubject::default()
                },
                child: Some(child),
                job,
            }),
            Err(why) => {
                child.kill().ok();
                Err(why.of(&name))
            }
        }
    }

    pub fn have_roots_ended(&self) -> bool {
        self.roots.iter().all(|root| root.has_ended())
    }

    /// The ids of the processes in a command's job: its own, and those of whatever it has started.
    pub fn in_job(&self) -> Vec<u32> {
        #[repr(C)]
        struct JobProcessIdList {
            assigned: u32,
            listed: u32,
            ids: [usize; 1024],
        }
        let Some(job) = &self.job else {
            return Vec::new();
        };
        let mut list = JobProcessIdList {
            assigned: 0,
            listed: 0,
            ids: [0; _],
        };
        let size = size_of::<JobProcessIdList>() as u32;
        // SAFETY: the handle is open, and the list has that size and the layout that this class
        // needs.
        unsafe {
            let into = (&raw mut list).cast();
            QueryInformationJobObject(
                job.as_raw_handle(),
                JobObjectBasicProcessIdList,
                into,
                size,
                null_mut(),
            );
        }
        list.ids
            .iter()
            .take(list.listed as usize)
            .map(|&id| id as u32)
            .collect()
    }

    /// Waits for a command that we started, and returns the status to exit with. Any other process
    /// is left alone.
    ///
    /// A command that still runs after `--duration` is killed, and the status is 0. After Ctrl-C it
    /// gets a moment to exit and is then left running, and the status is that of an interrupt.
    pub fn finish(self) -> u8 {
        let Some((mut child, command)) = self.child.zip(self.roots.first()) else {
            return 0;
        };
        if crate::platform::signals::is_interrupted() {
            command.ends_within(INTERRUPT_GRACE_PERIOD);
            return INTERRUPTED;
        }
        if !command.has_ended() {
            if let Some(job) = &self.job {
                // SAFETY: the handle is open.
                unsafe { TerminateJobObject(job.as_raw_handle(), 1) };
            }
            child.kill().ok();
            child.wait().ok();
            return 0;
        }
        let code = child.wait().ok().and_then(|status| status.code());
        // A crash's code does not fit, and its low byte could be 0.
        code.and_then(|code| code.try_into().ok()).unwrap_or(1)
    }
}

/// Whether `program` is a 32-bit executable. Windows' error for one that it cannot run does not
/// say so.
fn is_32_bit(program: &OsString) -> bool {
    let bytes = std::fs::read(program).unwrap_or_default();
    object::FileKind::parse(&*bytes) == Ok(object::FileKind::Pe32)
}
