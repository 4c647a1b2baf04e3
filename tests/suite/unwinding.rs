//! Unwinding copies of the stack.
