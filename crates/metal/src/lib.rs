//! The bare-metal controllers, and the server that machines boot from.
