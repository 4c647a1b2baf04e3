mod analysis;
mod input;
mod model;
mod symbols;
