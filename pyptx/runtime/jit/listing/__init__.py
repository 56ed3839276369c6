"""Shows what a kernel compiles to, beside its source."""
