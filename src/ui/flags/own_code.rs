//! The flag of the commands that start from the user's own code.

use crate::profile::View;
use crate::reports::own_code;

// The flag that turns that default off.
#[derive(clap::Args)]
pub struct OwnCodeFlags {
    /// Show the functions of libraries too [default: if your own code is on most stacks, libraries
    /// are charged to the line that calls them]
    #[arg(long, conflicts_with = "mine")]
    all_code: bool,
}

impl OwnCodeFlags {
    /// The view of the user's own code to try first, unless the flags say which code to show.
    pub fn default_view(&self, view: &View) -> Option<View> {
        own_code::default_view(view).filter(|_| !self.all_code)
    }
}
