"""Python source to IR. Importing this package alone is cheap: a warm start needs little of it."""
