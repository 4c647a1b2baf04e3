//! Notices and errors from the Windows sampler.

use super::{Error, notices};

notices! {
    /// Something that a recording on Windows lacks.
    WindowsNotice {
        Note "rate_limited" FewerRounds { achieved: u32, asked: u32 } => format!(
            "the sampler managed {achieved} rounds a second of the {asked} asked for; each sample \
             is weighed by the time since the last"
        ),
    }
}

/// Why a process cannot be sampled, with what to do about it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unsampleable {
    #[error("it is not running; `tasklist` lists the processes that are")]
    NotRunning,
    #[error("it is the recorder itself")]
    Itself,
    #[error("it is a 32-bit program, whose stacks have no unwinding tables; build it for x64")]
    ThirtyTwoBit,
    #[error("this machine only emulates x86-64, so its threads cannot be unwound")]
    OtherProcessor,
    #[error(
        "it is a protected process, whose memory Windows lets no program read, even as an \
         administrator"
    )]
    Protected,
    #[error(
        "access is denied; if it runs as an administrator or as another user, run trace the same \
         way, and if anti-cheat or security software guards it, use a build without that"
    )]
    Denied,
    #[error("{0}")]
    Other(String),
}

impl Unsampleable {
    /// The error for `subject`, as the user gave it.
    pub fn of(self, subject: &str) -> Error {
        Error::input(format!("cannot record {subject}: {self}"))
    }
}
