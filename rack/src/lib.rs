//! Virtual servers with BMCs.
