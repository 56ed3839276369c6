"""The parts of NVIDIA's OptiX that pyptx calls. The library comes with the driver."""
