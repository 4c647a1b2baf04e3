//! Source lines and instructions with their weights.
