"""A module for each command: `main` returns its exit code, and `add_options` names its options."""
