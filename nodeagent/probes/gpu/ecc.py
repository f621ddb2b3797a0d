"""Remembers a card's uncorrected ECC errors until it is reset.

Without persistence mode the driver forgets them as soon as the job that they killed has exited.
"""

from typing import Optional, TypedDict

from nodeagent.probes.gpu.cards import ECC_FAULT, Card
from nodeagent.system.host import Host

MAKE_RESET_SEEN = "nvidia-smi --gpu-reset, then --persistence-mode=1; or reload the driver"


class Record(TypedDict):
    """What was last known of one card."""

    lifetime_errors: Optional[int]
    has_fault: bool
    driver: int  # tells one load of the kernel module from the next


def with_past_errors(
    host: Host, cards: list[Card], past: dict[str, Record]
) -> tuple[list[Card], dict[str, Record]]:
    """The cards with the faults that the driver has forgotten, and the records to keep."""
    module = host.stat("/sys/module/nvidia")
    driver = module.st_ino if module else 0
    records = {address: each for address, each in past.items() if each["driver"] == driver}
    judged = []
    for card in cards:
        if card.ids:  # else it has not answered, and its record stands
            has_fault = card.fault == ECC_FAULT or is_forgotten(card, records.get(card.address))
            records[card.address] = Record(
                lifetime_errors=card.lifetime_errors, has_fault=has_fault, driver=driver
            )
            if has_fault and not card.is_persistent:
                card = card._replace(fault=card.fault or ECC_FAULT, remedy=MAKE_RESET_SEEN)
        judged.append(card)
    return judged, records


def is_forgotten(card: Card, record: Optional[Record]) -> bool:
    if card.is_persistent or not record:
        return False
    before, now = record["lifetime_errors"], card.lifetime_errors
    return record["has_fault"] or (before is not None and now is not None and now > before)
