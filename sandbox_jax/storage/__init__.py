"""Every file format, its version and its migrations."""
