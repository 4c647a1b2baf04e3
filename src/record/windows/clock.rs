//! How much CPU time a thread has used.

use std::arch::x86_64::_rdtsc;
use std::time::{Duration, Instant};

use windows_sys::Win32::Foundation::FILETIME;
use windows_sys::Win32::System::Threading::{GetCurrentThread, GetThreadTimes};
use windows_sys::Win32::System::WindowsProgramming::QueryThreadCycleTime;

use super::thread::ThreadHandle;
use crate::model::CpuTime;

/// The means by which threads' CPU time is read.
#[derive(Clone, Copy)]
pub enum CpuClock {
    /// Windows counts the time stamp counter's cycles at each context switch.
    Cycles { nanoseconds_each: f64 },
    /// Wine has only times that move in steps of 10 ms.
    Ticks,
}

impl CpuClock {
    pub fn new() -> Self {
        const CALIBRATION: Duration = Duration::from_millis(5);
        let mut cycles = 0;
        // SAFETY: the current thread's handle is always valid, and the pointer is to one number.
        if unsafe { QueryThreadCycleTime(GetCurrentThread(), &raw mut cycles) } == 0 || cycles == 0
        {
            return Self::Ticks;
        }
        // SAFETY: every x86-64 processor has the instruction, and Windows lets programs use it.
        let counter = || unsafe { _rdtsc() };
        let started = Instant::now();
        let first = counter();
        std::thread::sleep(CALIBRATION);
        let elapsed = started.elapsed();
        Self::Cycles {
            nanoseconds_each: elapsed.as_nanos() as f64 / counter().wrapping_sub(first) as f64,
        }
    }

    /// The nanoseconds of CPU time that `thread` has used since it began.
    pub fn read(self, thread: &ThreadHandle) -> Option<u64> {
        match self {
            Self::Cycles { nanoseconds_each } => {
                let mut cycles = 0;
                // SAFETY: the handle is open, and the pointer is to one number.
                let succeeded = unsafe { QueryThreadCycleTime(thread.raw(), &raw mut cycles) };
                (succeeded != 0).then_some((cycles as f64 * nanoseconds_each) as u64)
            }
            Self::Ticks => Some(cpu_time(thread)?.total()),
        }
    }
}

/// A thread's user and kernel time since it began. They move in steps of about 16 ms.
pub fn cpu_time(thread: &ThreadHandle) -> Option<CpuTime> {
    let mut times = [FILETIME::default(); 4];
    let [created, ended, kernel, user] = &mut times;
    // SAFETY: the handle is open, and each pointer is to one time.
    let succeeded = unsafe { GetThreadTimes(thread.raw(), created, ended, kernel, user) };
    let nanoseconds = |time: &FILETIME| {
        (u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime)) * 100
    };
    (succeeded != 0).then(|| CpuTime {
        user: nanoseconds(user),
        kernel: nanoseconds(kernel),
    })
}
