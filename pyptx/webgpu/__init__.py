"""IR to WGSL."""
