mod names;
mod nvidia;
mod patching;
mod read_limit;
mod real_programs;
mod untraceable;
