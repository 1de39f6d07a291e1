//! Provider metal.
