//! The interpreter, through its public interface.

mod hostile;
mod recorded;
mod sessions;
