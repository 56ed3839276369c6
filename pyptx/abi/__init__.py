"""What the compiler and the runtime must agree on: types, signatures, parameters and targets."""
