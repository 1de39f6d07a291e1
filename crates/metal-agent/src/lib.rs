//! What runs on a server while it is inspected, installed or wiped.
