"""Where an array's elements are, whoever owns them."""
