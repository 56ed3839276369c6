"""The `pyptx` command."""
