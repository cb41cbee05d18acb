//! The sal command.
