"""The long-running agent: one thread, which touches nothing that can block."""
