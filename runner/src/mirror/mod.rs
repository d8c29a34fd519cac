//! What is made from a repository's git objects. All of it can be made again.

pub mod checkout;
