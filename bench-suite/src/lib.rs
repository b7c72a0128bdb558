#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

pub mod catalogue;
pub mod inputs;
pub mod peers;
pub mod protocol;
pub mod race;
pub mod report;
pub mod results;
pub mod row;
pub mod work;
