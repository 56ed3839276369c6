"""The launch path in machine code, which is itself written in pyptx."""
