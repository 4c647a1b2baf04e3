//! `trace explore`, through a pseudo-terminal.
