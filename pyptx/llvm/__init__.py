"""IR to LLVM IR: the part that the NVPTX and CPU targets share."""
