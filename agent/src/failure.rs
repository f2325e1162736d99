//! The agent's one error type. The host puts it into words.

use nix::errno::Errno;
use stackwire_protocol::message::{Failure, Step};

pub struct Error(pub Failure);

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn is(&self, errno: Errno) -> bool {
        self.0.errno == errno as i32
    }

    pub fn during(self, step: Step) -> Self {
        Self(Failure { step, ..self.0 })
    }
}

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        Self(Failure { errno: errno as i32, text: crate::sys::describe(errno), step: Step::Other })
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        error.raw_os_error().map_or(Errno::EINVAL, Errno::from_raw).into()
    }
}

/// A panic ends the agent, so no lock is ever poisoned.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
