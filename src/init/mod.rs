//! `egret init --for`: adds an agent for a known program to a policy.
//!
//! A [`Recipe`] is data. [`setup`] fills it in from the user's environment and [`repository`], and
//! [`policy_text`] adds the result to the policy without disturbing what is there.

mod env_files;
mod git_index;
mod host_tools;
mod policy_text;
mod recipes;
mod remote;
mod repository;
mod setup;
mod template;

pub(crate) use recipes::{RECIPES, Recipe};
pub(crate) use setup::Setup;
