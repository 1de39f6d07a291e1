//! The planner against a checker that shares no code with it, on random problems and on examples.
//!
//! `PLANNER_SEEDS=0..100000` tries other seeds than the usual ones.

mod build;
mod checker;
mod examples;
mod generate;
mod mutations;
mod optimum;
mod properties;
mod seeds;
