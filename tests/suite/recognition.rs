//! Telling formats apart.
