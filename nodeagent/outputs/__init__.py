"""Where the advert goes. Each publication runs in a child."""

from typing import Any, NamedTuple

CONFIRMED, WAITING, FAILED, UNUSED = "confirmed", "waiting", "failed", "unused"


class Receipt(NamedTuple):
    status: str  # waiting: its daemon is stopped, which is normal; unused: there is none to tell
    detail: str
    again: float = 60  # seconds until the next look, if the advert stays the same
    updates: int = 0  # reconfigs and the like that this publication caused
    watch: int = 0  # a process whose exit outdates this receipt
    memo: Any = None

    def summary(self, updates: int) -> dict[str, Any]:
        """What the state keeps of it, with the updates since the boot."""
        return {"status": self.status, "detail": self.detail, "updates": updates}
