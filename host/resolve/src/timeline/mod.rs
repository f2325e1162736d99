//! From chunks to records in time order, and what each process had mapped at each moment.

mod order;
mod tasks;
mod threads;

pub use order::{Item, Order, OwnedSample};
pub use tasks::{Map, Maps, Tasks};
pub use threads::Threads;
