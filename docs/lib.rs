//! The manual's pages, so that their examples run as tests.
#![cfg(doctest)]

#[doc = include_str!("../README.md")]
mod readme {}
#[doc = include_str!("algebra.md")]
mod algebra {}
#[doc = include_str!("combinators.md")]
mod combinators {}
#[doc = include_str!("guide.md")]
mod guide {}
#[doc = include_str!("parallel.md")]
mod parallel {}
#[doc = include_str!("serving.md")]
mod serving {}
#[doc = include_str!("training.md")]
mod training {}
