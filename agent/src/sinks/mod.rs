//! The list of sinks. The small agent has only the link.

pub mod flight;
pub mod link;
pub mod store;

use crate::capture::sink::Sink;
use crate::capture::source::Setup;
use crate::extras::wanted::wanted;
use flight::Recorder;
use link::{Link, Outbox};
use store::Store;

pub fn open(setup: &Setup) -> Box<dyn Sink> {
    let link = || -> Box<dyn Sink> { Box::new(Link::new(&setup.plan, Outbox)) };
    if !cfg!(feature = "extras") {
        return link();
    }
    let destination = match store::spool::queue() {
        Some(queue) => Box::new(Store::new(setup, wanted(), queue)),
        None => link(),
    };
    match &wanted().flight {
        Some(flight) => Box::new(Recorder::new(&setup.plan, flight.clone(), destination)),
        None => destination,
    }
}
