"""Numbers that remember how they were computed, so that host code can be replayed."""
