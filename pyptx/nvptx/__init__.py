"""The NVIDIA back end: IR to PTX, through LLVM."""
