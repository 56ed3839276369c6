"""Words that only NVIDIA GPUs understand."""
