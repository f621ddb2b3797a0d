"""Whether an MPI job would work here, which takes the findings of three probes."""

from nodeagent.model import Attribute, Derived, Values


def has_rdma(advert: Values) -> bool:
    """Whether there is a device, working or not. MPI libraries lock memory for any."""
    return "HAS_RDMA" in advert


def is_ready(advert: Values) -> tuple[bool, str]:
    if advert["HAS_MPIRUN"] is not True:
        return False, "HAS_MPIRUN is false"
    if advert.get("HAS_RDMA") is False:
        return False, "there is an RDMA device, and no port is active"
    if has_rdma(advert) and not advert.get("HAS_UNLIMITED_MEMLOCK"):
        why = "RDMA needs LimitMEMLOCK=infinity for the batch daemon; see `nodeagent doctor`"
        return False, why
    return True, "there is an mpirun, and memlock is no obstacle"


MPI_READY = Derived(
    Attribute(
        "MPI_READY",
        "boolean",
        "There is an mpirun and, with an RDMA device, an active port and unlimited memlock.",
    ),
    ("HAS_MPIRUN", "HAS_RDMA", "HAS_UNLIMITED_MEMLOCK"),
    is_ready,
)
