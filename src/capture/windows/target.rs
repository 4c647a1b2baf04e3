//! The process that is being recorded: finding or starting it, its children, and its end.

use std::ffi::OsString;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::os::windows::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::ptr::{null, null_mut};
use std::rc::Rc;
use std::time::Duration;

use windows_sys::Win32::Foundation::INVALID_HANDLE_VALUE;
use windows_sys::Win32::System::Diagnostics::ToolHelp::{
    CreateToolhelp32Snapshot, PROCESSENTRY32W, Process32FirstW, Process32NextW, TH32CS_SNAPPROCESS,
};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JobObjectBasicProcessIdList, QueryInformationJobObject,
    TerminateJobObject,
};

use super::process::Process;
use super::thread::Thread;
use crate::model::{Error, Result, Unsampleable};

/// What shells give for a command that Ctrl-C ended.
const INTERRUPTED: u8 = 130;
/// How long a command has to answer the Ctrl-C that it got with us.
const GRACE: Duration = Duration::from_secs(1);

/// What to record.
#[derive(Debug, Clone)]
pub enum Subject {
    /// A program and its arguments. A quiet one has no input, and its output is thrown away.
    Command {
        words: Vec<OsString>,
        is_quiet: bool,
    },
    Process(u32),
    /// The one process that runs the program of this name.
    Program(String),
}

pub struct Target {
    pub process: Rc<Process>,
    child: Option<Child>,
    /// Holds a command and all that it starts.
    job: Option<OwnedHandle>,
}

/// The ids of the other processes whose program is called `name`, with or without `.exe`.
fn running(name: &str) -> Result<Vec<u32>> {
    let wanted = name.to_lowercase();
    // SAFETY: the call takes no pointer, and a valid handle is new and ours to close.
    let snapshot = unsafe {
        match CreateToolhelp32Snapshot(TH32CS_SNAPPROCESS, 0) {
            INVALID_HANDLE_VALUE => return Err(Error::system("list the processes", std::io::Error::last_os_error())),
            handle => OwnedHandle::from_raw_handle(handle),
        }
    };
    let mut entry = PROCESSENTRY32W { dwSize: size_of::<PROCESSENTRY32W>() as u32, ..PROCESSENTRY32W::default() };
    let mut ids = Vec::new();
    // SAFETY: the handle is open, and the entry gives its own size.
    let mut has_entry = unsafe { Process32FirstW(snapshot.as_raw_handle(), &raw mut entry) };
    while has_entry != 0 {
        let units = entry.szExeFile.split(|&unit| unit == 0).next().unwrap_or_default();
        let program = String::from_utf16_lossy(units).to_lowercase();
        let is_wanted = program == wanted || program.strip_suffix(".exe") == Some(&wanted);
        if is_wanted && entry.th32ProcessID != std::process::id() {
            ids.push(entry.th32ProcessID);
        }
        // SAFETY: as above.
        has_entry = unsafe { Process32NextW(snapshot.as_raw_handle(), &raw mut entry) };
    }
    Ok(ids)
}

/// A new job that holds `child`. Without one, its children are not followed.
fn job_with(child: &Child) -> Option<OwnedHandle> {
    // SAFETY: both pointers may be null, a handle that is not null is new and ours to close, and the child's is open.
    unsafe {
        let handle = Some(CreateJobObjectW(null(), null())).filter(|handle| !handle.is_null())?;
        let job = OwnedHandle::from_raw_handle(handle);
        (AssignProcessToJobObject(handle, child.as_raw_handle()) != 0).then_some(job)
    }
}

impl Target {
    /// Starts the command, or takes hold of the process.
    pub fn new(subject: &Subject) -> Result<Self> {
        match subject {
            Subject::Command { words, is_quiet } => Self::start(words, *is_quiet),
            Subject::Process(id) => Self::attach(*id),
            Subject::Program(name) => match running(name)?[..] {
                [id] => Self::attach(id),
                [] => Err(Unsampleable::NotRunning.of(name)),
                ref ids => Err(Unsampleable::Several(ids.to_vec()).of(name)),
            },
        }
    }

    fn attach(id: u32) -> Result<Self> {
        let refuse = |why: Unsampleable| why.of(&format!("process {id}"));
        let process = Process::open(id).map_err(refuse)?;
        match Thread::after(&process, None) {
            _ if process.has_ended() => Err(refuse(Unsampleable::NotRunning)),
            None => Err(refuse(Unsampleable::Denied)),
            Some(_) => Ok(Self { process: Rc::new(process), child: None, job: None }),
        }
    }

    fn start(words: &[OsString], is_quiet: bool) -> Result<Self> {
        let name = words[0].to_string_lossy();
        let mut command = Command::new(&words[0]);
        match &words[1..] {
            // With /s, cmd takes all between the outer quotes as it stands, and would not understand escaped ones.
            [strip, run, line] if words[0] == "cmd" && strip == "/s" && run == "/c" => {
                command.args([strip, run]).raw_arg(format!("\"{}\"", line.display()))
            }
            arguments => command.args(arguments),
        };
        if is_quiet {
            command.stdin(Stdio::null()).stdout(Stdio::null());
        }
        let mut child = command.spawn().map_err(|error| match is_32_bit(&words[0]) {
            true => Unsampleable::ThirtyTwoBit.of(&name),
            false => Error::input(format!("cannot run {name}: {error}; check its path and its permissions")),
        })?;
        let job = job_with(&child);
        match Process::open(child.id()) {
            Ok(process) => Ok(Self { process: Rc::new(process), child: Some(child), job }),
            Err(why) => {
                child.kill().ok();
                Err(why.of(&name))
            }
        }
    }

    /// The ids of a command's processes: its own, and those of whatever it has started.
    pub fn family(&self) -> Vec<u32> {
        #[repr(C)]
        struct List {
            assigned: u32,
            listed: u32,
            ids: [usize; 1024],
        }
        let Some(job) = &self.job else { return Vec::new() };
        let mut list = List { assigned: 0, listed: 0, ids: [0; _] };
        let size = size_of::<List>() as u32;
        // SAFETY: the handle is open, and the list has that size and the layout that this class needs.
        unsafe {
            let into = (&raw mut list).cast();
            QueryInformationJobObject(job.as_raw_handle(), JobObjectBasicProcessIdList, into, size, null_mut());
        }
        list.ids.iter().take(list.listed as usize).map(|&id| id as u32).collect()
    }

    /// Waits for a command that we started, and returns the status to exit with. Any other process is left alone.
    ///
    /// A command that outlives `--duration` is ended, which is no failure of its own. One that outlives Ctrl-C is not.
    pub fn finish(self) -> u8 {
        let Some(mut child) = self.child else { return 0 };
        if crate::signals::is_interrupted() {
            self.process.ends_within(GRACE);
            return INTERRUPTED;
        }
        if !self.process.has_ended() {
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

/// A system that cannot run a 32-bit program at all gives no cause that says so.
fn is_32_bit(program: &OsString) -> bool {
    let bytes = std::fs::read(program).unwrap_or_default();
    object::FileKind::parse(&*bytes) == Ok(object::FileKind::Pe32)
}
