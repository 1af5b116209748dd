mod huge_reports;
mod names;
mod nvidia;
mod patching;
mod real_programs;
mod untraceable;
