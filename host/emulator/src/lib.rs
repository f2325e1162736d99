//! Prepares Debian guests and boots them in QEMU.
