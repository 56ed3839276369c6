"""A WebGPU adapter as a device."""
