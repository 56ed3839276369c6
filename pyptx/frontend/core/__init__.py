"""The compiler's state, and the values, control flow and type rules that all else is built on."""
