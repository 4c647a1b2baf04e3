//! Notices from commands about the reports that they write.

use std::path::PathBuf;

use super::notices;

notices! {
    /// A choice that a command made, or something that its report leaves out.
    ReportNotice {
        Note "empty" Empty { reason: String } => reason,
        Note "not_written" NotWritten { path: PathBuf } =>
            format!("{} was not written", path.display()),
        Note "written" WrotePage { path: PathBuf } =>
            format!("wrote {}; open it in a browser", path.display()),
        // This is a note and not an error, because the report is still right, and scripts that pass
        // such a flag must keep working.
        Note "idle_flag" IdleFlag { flag: &'static str, reason: &'static str } =>
            format!("{flag} changes nothing here: {reason}"),
        Note "all_pruned" TreePruned { hits: u64 } =>
            format!("nothing reaches --min-hits and --min-weight; there are {hits} hits in all"),
        Note "all_pruned" StacksPruned => "no single stack reaches --min-hits and --min-weight",
        Note "pruned" SmallNodesPruned =>
            "nodes under 0.1% of the weight are left out of the tree; --min-weight 0 shows them",
        Note "no_such_function" NoSuchFunction { name: String } => format!(
            "no function is called '{name}'; give its whole name, as `trace top --focus '{name}'` \
             shows it"
        ),
        Note "unmatched_filter" UnmatchedFilter {
            flag: &'static str, noun: &'static str, value: String
        } => format!("{flag} '{value}' matches no {noun} in this report"),
        Note "no_such_pair" NoDeclaredCalls =>
            "no entry and exit pairs were found for --pair; it takes two events by the names that \
             `trace list` shows",
        Note "no_system_library" NoSystemLibrary => "no sample is in a system library",
        Note "no_places" NoPlaces { what: &'static str } =>
            format!("the input names no {what} for these frames; try --by function"),
        Note "mean_sizes" MeanSizes =>
            "a heap snapshot has no sizes of single blocks, so each stack's mean block size is \
             used instead",
        Note "sizes_asked_for" GroupedBySizesAskedFor =>
            "the input has only the sizes asked for, so alloc_len shows those; --allocator \
             estimates the usable sizes",
        Note "other_unit" SamplesCompared { before: String, after: String } =>
            format!("one side counts {before} and the other {after}, so samples are compared"),
        Note "scaled_weights" WeightsMultiplied { factor: u64 } =>
            format!("this format has only whole weights, so each is multiplied by {factor}"),
        Note "nothing_new" NothingNew { path: PathBuf } =>
            format!("there is nothing new to add to {}", path.display()),
        Note "held_back" HeldBack { input: String, seconds: u64 } => format!(
            "{input} is still being written, so its last {seconds} s are left for the next run"
        ),
        Warning "stacks_unmatched" StacksUnmatched { input: String, event: String } => format!(
            "{input}: some of the {event} events that were exported before are no longer in the \
             folder, or now have other stacks; the total of the new rows is exact, but their \
             stacks are an estimate"
        ),
        Warning "exported_too_much" ExportedTooMuch { input: String, event: String } => format!(
            "{input}: earlier runs exported more of {event} than the recording now has for that \
             time, as when a wait turns out to have lost its end"
        ),
        Note "no_times" LaidEndToEnd =>
            "these weights have no times, so their stacks are laid end to end",
    }
}
