"""`px.Array`: making it, and copying to and from it."""
