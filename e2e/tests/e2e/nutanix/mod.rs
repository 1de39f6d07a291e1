//! Provider `nutanix`, on a fake Prism Central.

mod fake;
