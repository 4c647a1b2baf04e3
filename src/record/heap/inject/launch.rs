//! Holds a command at its first instruction.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;

use crate::record::linux::target::StartGate;
use crate::record::ptrace::tracer::Tracer;

/// Our side of a [`StartGate`].
pub struct Gatekeeper {
    arrivals: PipeReader,
    release: PipeWriter,
}

impl Gatekeeper {
    pub fn new() -> io::Result<(Self, StartGate)> {
        let (arrivals, announce) = io::pipe()?;
        let (released, release) = io::pipe()?;
        let gate = StartGate {
            announce,
            released,
            release: release.as_raw_fd(),
        };
        Ok((Self { arrivals, release }, gate))
    }

    /// The pid of the command once it waits at the gate, or `None` if it could not be started.
    pub fn arrival(&mut self) -> Option<u32> {
        let mut pid = [0; 4];
        self.arrivals.read_exact(&mut pid).ok()?;
        Some(u32::from_ne_bytes(pid))
    }

    /// Lets the command call `exec`. Returns whether `tracer` then holds it.
    pub fn let_through(&mut self, tracer: &mut Tracer<'_>, pid: u32) -> bool {
        tracer.hold_after_exec(pid, || _ = self.release.write_all(&[1]))
    }
}
