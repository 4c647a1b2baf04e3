//! One archive of a recording and all that is needed to read it elsewhere.
