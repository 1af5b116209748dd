mod names;
mod patching;
mod real_programs;
mod untraceable;
