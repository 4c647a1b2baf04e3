//! Decides whether a report starts from the user's own code, with the weight of libraries charged
//! to the lines that call them. The overview, `annotate`, the explorer and `compare` all ask here,
//! so that they lead to the same line.

use crate::profile::{Granularity, Profile, View};

/// `view` with only the user's own code, unless it already says which frames to show.
pub(crate) fn default_view(view: &View) -> Option<View> {
    let rules = &view.rules;
    let chooses_frames =
        rules.hides_frames() || rules.collapse_modules || rules.root.is_some() || rules.no_strip;
    let has_functions = view.frame_format.granularity == Granularity::Function;
    (has_functions && !chooses_frames).then(|| view.clone().mine(true))
}

/// Whether the user's own code is the place to start: its named functions must have over half of
/// the weight. If it has no symbols, or is on few stacks, the libraries are more informative.
///
/// `profiles` are of a view with [`View::mine`]. Several runs are judged together.
pub(crate) fn explains_most<'p>(profiles: impl IntoIterator<Item = &'p Profile>) -> bool {
    let (mut named, mut total) = (0u128, 0u128);
    for profile in profiles {
        for (index, sample) in (0..).zip(&profile.series.samples) {
            // Code without a symbol, and a stack with none of the user's, have names in brackets.
            let innermost = profile.rows_of(index).next();
            if innermost.is_some_and(|row| !profile.name(row).starts_with('[')) {
                named += u128::from(sample.weight);
            }
            total += u128::from(sample.weight);
        }
    }
    named > total / 2
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Inputs, Query};

    fn own_profile(own: u32, other: u32) -> Profile {
        let folded = format!("work;std::sort {own}\nstd::thread::run {other}\n");
        let inputs = Inputs::bytes("folded", folded.into_bytes());
        Query::new(inputs, View::new().mine(true)).run().unwrap()
    }

    #[test]
    fn own_code_needs_over_half_of_all_the_runs_together() {
        assert!(explains_most([&own_profile(51, 49)]));
        assert!(!explains_most([&own_profile(50, 50)]));
        assert!(explains_most([&own_profile(1, 9), &own_profile(90, 10)]));
        assert!(!explains_most([&own_profile(9, 1), &own_profile(10, 90)]));
    }

    #[test]
    fn a_choice_of_frames_is_left_alone_and_a_choice_of_stacks_is_not() {
        let pattern = || "x".parse().unwrap();
        assert!(default_view(&View::new().focus(pattern())).is_some());
        assert!(default_view(&View::new().hide(pattern())).is_none());
        assert!(default_view(&View::new().only_in(pattern())).is_none());
        assert!(default_view(&View::new().by(Granularity::Module)).is_none());
    }
}
