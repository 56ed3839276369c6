"""What Python's operators, objects, iteration and calls mean. Nothing here reads an AST's body."""
