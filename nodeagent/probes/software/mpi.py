"""Whether an MPI job would work here, which takes the findings of three probes."""

from nodeagent.model import Attribute, Derived, Values


def has_rdma(advert: Values) -> bool:
    return bool(advert.get("HAS_INFINIBAND") or advert.get("HAS_ROCE"))


def is_ready(advert: Values) -> tuple[bool, str]:
    if advert["HAS_MPIRUN"] is not True:
        return False, "HAS_MPIRUN is false"
    if has_rdma(advert) and not advert.get("HAS_UNLIMITED_MEMLOCK"):
        why = "RDMA needs LimitMEMLOCK=infinity for the batch daemon; see `nodeagent doctor`"
        return False, why
    return True, "there is an mpirun, and memlock is no obstacle"


MPI_READY = Derived(
    Attribute(
        "MPI_READY", "boolean", "There is an mpirun and, where there is RDMA, unlimited memlock."
    ),
    ("HAS_MPIRUN", "HAS_INFINIBAND", "HAS_ROCE", "HAS_UNLIMITED_MEMLOCK"),
    is_ready,
)
