"""The translation of each kind of AST node. Importing a module registers its nodes."""
