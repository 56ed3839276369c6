"""Rules for raygen functions, and for the programs that their rays run."""
