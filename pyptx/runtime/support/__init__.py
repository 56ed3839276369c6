"""Small things that every other part of the runtime uses."""
