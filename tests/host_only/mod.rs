mod names;
mod real_programs;
mod untraceable;
