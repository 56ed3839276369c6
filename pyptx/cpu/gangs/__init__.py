"""Runs neighbouring threads together, as the lanes of vectors. Such a group is a gang."""
