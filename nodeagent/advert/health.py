"""Attributes that follow from the others, as those are advertised."""

from nodeagent.model import Attribute, Config, Value, Values
from nodeagent.text import printable, shorten, show

MPI_READY = Attribute(
    "MPI_READY", "boolean", "There is an mpirun and, where there is RDMA, unlimited memlock."
)
HEALTHY = Attribute("NODE_IS_HEALTHY", "boolean", "All that `[health] require` lists is true.")
STATUS = Attribute("NODE_STATUS", "string", '"OK", or which requirement is not met and why.')
ATTRIBUTES = (MPI_READY, HEALTHY, STATUS)


def mpi_ready(advert: Values) -> tuple[bool, str]:
    if advert["HAS_MPIRUN"] is not True:
        return False, "HAS_MPIRUN is false"
    has_rdma = advert.get("HAS_INFINIBAND") or advert.get("HAS_ROCE")
    if has_rdma and not advert.get("HAS_UNLIMITED_MEMLOCK"):
        return (
            False,
            "RDMA needs LimitMEMLOCK=infinity for the batch daemon; see `nodeagent doctor`",
        )
    return True, "there is an mpirun, and memlock is no obstacle"


def unmet(required: list[str], advert: Values, reasons: dict[str, str]) -> list[str]:
    spelling = {name.lower(): name for name in (*reasons, *advert)}
    names = (spelling.get(name.lower(), name) for name in required)
    return [
        f"{name} is {show(advert.get(name))}" + (f" ({reasons[name]})" if name in reasons else "")
        for name in names
        if not advert.get(name)
    ]


def add(config: Config, advert: Values, reasons: dict[str, str]) -> None:
    """Fill in the derived attributes, but for one that an override has set."""

    def offer(attribute: Attribute, value: Value, reason: str) -> None:
        if attribute.name not in reasons:
            advert[attribute.name], reasons[attribute.name] = value, reason

    if "HAS_MPIRUN" in advert:
        offer(MPI_READY, *mpi_ready(advert))
    if config["health"]["require"] is not None:
        faults = "; ".join(unmet(config["health"]["require"], advert, reasons))
        offer(HEALTHY, not faults, faults or "all that [health] requires is true")
        status = "OK" if advert.get(HEALTHY.name) else reasons[HEALTHY.name]
        offer(STATUS, shorten(printable(status), 500).rstrip("\\"), "follows NODE_IS_HEALTHY")
