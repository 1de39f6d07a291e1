//! One module for each command.

pub mod backup;
pub mod catalog;
pub mod cloud_controller;
pub mod completions;
pub mod console;
pub mod convert;
pub mod create;
pub mod delete;
pub mod describe;
pub mod doctor;
pub mod down;
pub mod fetch;
pub mod image;
pub mod kubeconfig;
pub mod kubectl;
pub mod list;
pub mod metal;
pub mod plan;
pub mod restore;
pub mod run;
pub mod site;
pub mod sleep;
pub mod up;
pub mod upgrade;
pub mod usage;
pub mod workspace;
