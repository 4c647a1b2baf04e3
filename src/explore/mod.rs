//! The terminal explorer: a view, keys that change it, and widgets.
