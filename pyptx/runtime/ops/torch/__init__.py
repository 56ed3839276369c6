"""Ops inside PyTorch. Nothing here is imported before an op meets a tensor."""
