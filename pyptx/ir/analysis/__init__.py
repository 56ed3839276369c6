"""What can be found out about IR without changing it."""
