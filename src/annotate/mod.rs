//! The source text and the instructions that go beside the weights of lines and addresses.
