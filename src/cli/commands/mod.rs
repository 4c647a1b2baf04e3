//! The subcommands, with their descriptions and examples. Each module in the folders below has a
//! command's flags and the code that runs it.

mod comparing;
mod interactive;
mod osv;
mod record;
mod reports;
mod snapshot;
mod tools;

use comparing::{compare, diff};
use interactive::{explore, report};
use osv::{download, packets, trace_file};
use reports::{annotate, convert, flame, list, memory, overview, prof, summary, top, waits};
use tools::{cache, manual, pack, symbolize};

use super::console::Console;
use crate::diagnostics::Result;
use crate::model::Weight;

// With `defer`, a command's flags are built on demand, after its description. A doc comment on any
// struct of flags would then replace that description, so those structs have plain comments.
#[derive(clap::Subcommand)]
#[command(defer = true)]
#[allow(clippy::large_enum_variant, reason = "there is one value in a process")]
pub enum Command {
    /// Show what matters in a recording, on one screen; `trace FILE` does the same
    #[command(
        after_help = "Examples:\n  trace perf.data\n  trace overview --format json heaptrack.zst"
    )]
    Overview(overview::OverviewArgs),
    /// Show the call tree
    #[command(after_help = "Examples:
  trace prof --caller-oriented
  trace prof --since +100ms --period 50ms -g thread
  trace prof --weight wait --min-weight 1% perf.data")]
    Prof(prof::ProfArgs),
    /// Write folded stacks, or draw a flame graph
    #[command(after_help = "Examples:
  trace flame perf.data -o cpu.svg
  trace flame | inferno-flamegraph > cpu.svg
  trace flame --weight leaked heaptrack.zst -o leaks.svg")]
    Flame(flame::FlameArgs),
    /// Show who allocates, leaks and wastes memory
    #[command(after_help = "Examples:
  trace memory --group-by alloc_len
  trace memory --leaks --since +2s --until +3s heaptrack.zst
  trace memory --waste --allocator glibc heaptrack.zst
  trace memory --leaks --fail-above 1MiB heaptrack.zst")]
    Memory(memory::MemoryArgs),
    /// List the hottest functions
    #[command(after_help = "Examples:
  trace top perf.data
  trace top --by line --focus parse perf.data
  trace top --callers memcpy perf.data
  trace top -e game.exe 'tcp://127.0.0.1:4531?frames=300'")]
    Top(top::TopArgs),
    /// Show a function's source lines and instructions with their weights
    #[command(after_help = "Examples:
  trace annotate
  trace annotate parse_record perf.data
  trace annotate --asm parse_record perf.data
  trace annotate --weight leaked load_index heaptrack.zst")]
    Annotate(annotate::AnnotateArgs),
    /// Look around a recording, full screen
    #[command(
        after_help = "Examples:\n  trace explore perf.data\n  trace explore --follow --since -10s perf.data"
    )]
    Explore(explore::ExploreArgs),
    /// List the locks that threads waited for, and who held them
    #[command(after_help = "Examples:
  trace record --off-cpu -- ./my-server
  trace locks
  trace locks --slower-than 10ms --thread worker")]
    Locks(waits::LocksArgs),
    /// Show the chain of work and waiting that set the elapsed time
    #[command(after_help = "Examples:
  trace critical-path
  trace critical-path --thread main --since +2s --until +3s
  trace critical-path --pair app:begin:app:end      # of the slowest such call
  trace flame --critical -o critical.svg")]
    CriticalPath(waits::CriticalPathArgs),
    /// Show the tree of processes in time, and how many ran at once
    #[command(after_help = "Example:\n  trace record --off-cpu -- make -j8\n  trace processes")]
    Processes(waits::ProcessesArgs),
    /// Compare two recordings, or two slices of one
    #[command(after_help = "Examples:
  trace diff before.data after.data
  trace diff --before +1s..+2s --after +5s..+6s perf.data -o diff.svg
  trace diff --fail-above 10% main.data branch.data")]
    Diff(diff::DiffArgs),
    /// Run two commands in turns, and say which is faster and where
    #[command(after_help = "Example:
  trace compare --runs 5 --fail-above 5% './old input' './new input'")]
    Compare(compare::CompareArgs),
    /// Write one HTML page to explore a recording in
    #[command(after_help = "Example:\n  trace report perf.data -o report.html")]
    Report(report::ReportArgs),
    /// Write another tool's format: pprof, speedscope, Perfetto, Graphviz and more
    #[command(after_help = "Examples:
  trace convert perf.data -o cpu.pb.gz
  trace convert --weight off-cpu perf.data -o waits.trace.json
  trace convert -g file host1.data host2.data -o fleet.speedscope.json
  trace convert --append --host web-1 perf.data -o fleet/web-1.parquet")]
    Convert(convert::ConvertArgs),
    /// Sample a command or a running process
    #[command(after_help = "Examples:
  trace record -- ./my-program --its-flag
  trace record --pid 1234 --duration 10s
  trace record -e page-faults,syscalls:sys_enter_write -- ./my-program
  trace record --off-cpu -- ./my-server
  trace record --gdb --locate loc.filename:loc.linnum:loc.charnum -- ./compiler big.src")]
    Record(record::RecordArgs),
    /// Show what holds the heap of a running process, which needs no preparation
    #[command(after_help = "Examples:
  trace snapshot --pid 1234 -o before.data
  trace snapshot --pid my-server -o after.data
  trace diff before.data after.data")]
    Snapshot(snapshot::SnapshotArgs),
    /// Make one archive of a recording and all that is needed to read it elsewhere
    Pack(pack::PackArgs),
    /// List or clear the binaries kept for old recordings
    Cache(cache::CacheArgs),
    /// Check what a recording holds and how far it can be trusted
    #[command(
        after_help = "Examples:\n  trace summary perf.data\n  trace summary --timed tracefile"
    )]
    Summary(summary::SummaryArgs),
    /// Turn addresses into functions, files and lines
    #[command(after_help = "Examples:
  trace symbolize -e ./server 0x1a2b0
  trace symbolize -e game.exe < addresses.txt")]
    Symbolize(symbolize::SymbolizeArgs),
    /// Print a shell's completion script
    #[command(after_help = "Example:
  trace completions bash > ~/.local/share/bash-completion/completions/trace")]
    Completions(manual::CompletionsArgs),
    /// Write the man pages
    #[command(
        after_help = "Examples:\n  trace man | man -l -\n  trace man --dir ~/.local/share/man/man1"
    )]
    Man(manual::ManArgs),
    #[command(flatten)]
    OsvCommand(OsvCommand),
}

// The commands that OSv's `trace.py` has, which the help lists apart.
#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum OsvCommand {
    /// List events
    #[command(after_help = "Examples:
  trace list -t sched_ -b
  trace list --where 'len > 4096' --format json")]
    List(list::ListArgs),
    /// List calls and waits with their durations
    #[command(after_help = "Example:\n  trace list-timed --sort duration --slower-than p99 -b")]
    ListTimed(list::ListTimedArgs),
    /// List how long threads took to run once woken
    #[command(after_help = "Example:\n  trace wakeup-latency --slower-than 1ms")]
    WakeupLatency(list::ListingFlags),
    /// List the length of each CPU's run queue
    #[command(after_help = "Example:\n  trace cpu-load -f csv -c 4")]
    CpuLoad(list::CpuLoadArgs),
    /// `prof --weight wait`: where threads were blocked
    #[command(after_help = "Example:\n  trace prof-wait -r -g thread")]
    ProfWait(prof::ProfArgs),
    /// `prof --weight lock`: where threads waited for a mutex
    #[command(after_help = "Example:\n  trace prof-lock --min-duration 1ms")]
    ProfLock(prof::ProfArgs),
    /// `prof --weight idle`: who waited while a CPU was idle
    #[command(after_help = "Example:\n  trace prof-idle -g cpu")]
    ProfIdle(prof::ProfArgs),
    /// `prof --weight duration`: where timed calls were made
    #[command(after_help = "Example:\n  trace prof-timed -t vfs_open")]
    ProfTimed(prof::ProfArgs),
    /// The same as `flame`
    #[command(after_help = "Example:\n  trace prof-flame -t sched_wait --min-hits 10")]
    ProfFlame(flame::FlameArgs),
    /// Count allocations by allocator, alignment and size
    #[command(after_help = "Example:\n  trace memory-analyzer -g allocator allocated -s unused")]
    MemoryAnalyzer(memory::MemoryAnalyzerArgs),
    /// Write the traced packets as a pcap file
    #[command(after_help = "Example:\n  trace pcap-dump > packets.pcap")]
    PcapDump(packets::PacketArgs),
    /// Show the traced packets through tcpdump
    #[command(after_help = "Example:\n  trace tcpdump --since +1s")]
    Tcpdump(packets::PacketArgs),
    /// Fetch a running guest's trace from its REST API
    #[command(after_help = "Example:\n  trace download -u http://192.168.122.89:8000")]
    Download(download::DownloadArgs),
    /// Copy a running guest's trace out through gdb
    #[command(
        after_help = "Example:\n  trace extract -e build/release/loader.elf -r localhost:1234"
    )]
    Extract(trace_file::ExtractArgs),
    /// Rewrite a dump from the REST API as a version-3 trace
    #[command(after_help = "Example:\n  trace convert-dump -f buffers tracefile")]
    ConvertDump(trace_file::ConvertDumpArgs),
}

impl Command {
    pub fn run(self, console: &mut Console) -> Result<()> {
        match self {
            Self::Overview(args) => args.run(console),
            Self::Prof(args) => args.run(console, None),
            Self::Flame(args) | Self::OsvCommand(OsvCommand::ProfFlame(args)) => args.run(console),
            Self::Memory(args) => args.run(console),
            Self::Top(args) => args.run(console),
            Self::Annotate(args) => args.run(console),
            Self::Explore(args) => args.run(console),
            Self::Locks(args) => args.run(console),
            Self::CriticalPath(args) => args.run(console),
            Self::Processes(args) => args.run(console),
            Self::Pack(args) => args.run(console),
            Self::Cache(args) => args.run(console),
            Self::Diff(args) => args.run(console),
            Self::Compare(args) => args.run(console),
            Self::Report(args) => args.run(console),
            Self::Convert(args) => args.run(console),
            Self::Record(args) => args.run(console),
            Self::Snapshot(args) => args.run(console),
            Self::Summary(args) => args.run(console),
            Self::Symbolize(args) => args.run(console),
            Self::Completions(args) => args.run(console),
            Self::Man(args) => args.run(console),
            Self::OsvCommand(OsvCommand::List(args)) => args.run(console),
            Self::OsvCommand(OsvCommand::ListTimed(args)) => args.run(console),
            Self::OsvCommand(OsvCommand::WakeupLatency(args)) => args.run_wakeups(console),
            Self::OsvCommand(OsvCommand::CpuLoad(args)) => args.run(console),
            Self::OsvCommand(OsvCommand::ProfWait(args)) => args.run(console, Some(Weight::Wait)),
            Self::OsvCommand(OsvCommand::ProfLock(args)) => args.run(console, Some(Weight::Lock)),
            Self::OsvCommand(OsvCommand::ProfIdle(args)) => args.run(console, Some(Weight::Idle)),
            Self::OsvCommand(OsvCommand::ProfTimed(args)) => {
                args.run(console, Some(Weight::Duration))
            }
            Self::OsvCommand(OsvCommand::MemoryAnalyzer(args)) => args.run(console),
            Self::OsvCommand(OsvCommand::PcapDump(args)) => args.dump(console),
            Self::OsvCommand(OsvCommand::Tcpdump(args)) => args.tcpdump(console),
            Self::OsvCommand(OsvCommand::Download(args)) => args.run(console),
            Self::OsvCommand(OsvCommand::Extract(args)) => args.run(console),
            Self::OsvCommand(OsvCommand::ConvertDump(args)) => args.run(console),
        }
    }
}
