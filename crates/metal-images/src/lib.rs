//! Builds the boot image and node images.
