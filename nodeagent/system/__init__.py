"""Access to the node: its files, mounts, processes and programs."""
