"""The event loop, and the child processes that do all work that can block."""
