"""HTCondor's language and tools."""

# An attribute: the UUIDs of the cards that HTCondor is to take out of service.
OFFLINE_GPUS = "NODE_GPU_OFFLINE"
