"""One adapter for each back end, behind the interface in `base`."""
