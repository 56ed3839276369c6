"""What each built-in function and each `px.*` word does. Importing a module registers its rules."""
