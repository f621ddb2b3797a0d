"""HTCondor's language and tools."""
