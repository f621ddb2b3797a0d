"""What the drivers say of the cards, as the node's attributes."""

from typing import Optional, TypedDict

from nodeagent.htcondor import OFFLINE_GPUS
from nodeagent.model import FAILED, OK, Found, Reading
from nodeagent.probes.gpu import (
    CAPABILITY,
    CUDA,
    DRIVER,
    HAS_CUDA,
    HAS_ROCM,
    HEALTHY,
    MEMORY,
    METRICS,
    MODEL,
    USABLE,
    Settings,
    amd,
    ecc,
    has_nvidia,
    is_wanted,
    nvidia,
)
from nodeagent.probes.gpu.cards import AMD, NVIDIA, Card, Slot, with_silent_cards
from nodeagent.system.host import Host


class KnownCards(TypedDict):
    """What the drivers have said before. A card that is lost no longer tells its UUID."""

    ids: dict[str, list[str]]  # by PCI address
    offline: list[str]
    ecc: dict[str, ecc.Record]


def read(host: Host, settings: Settings, slots: list[Slot], last: Optional[KnownCards]) -> Reading:
    # A stored state may have an earlier release's memo, with fewer keys.
    memo = KnownCards(ids={}, offline=[], ecc={})
    memo.update(last or memo)
    nvml = nvidia.NO_ANSWER.copy()
    if has_nvidia(host, slots):
        nvml.update(host.ask("nvml", nvidia.ask_driver, anywhere=True) or {})
    answered = [*(Card(**card) for card in nvml["cards"]), *amd.cards(host)]
    failure = Card("", NVIDIA, nvml["fault"], remedy=nvml["remedy"])
    cards = with_silent_cards(answered, slots, memo["ids"], failure)
    cards = [card for card in cards if is_wanted(settings, card.address)]
    cards, records = ecc.with_past_errors(host, cards, memo["ecc"])
    usable = [card for card in cards if not (card.fault or card.idle)]
    faults = [f"GPU {card.address}: {card.fault}" for card in cards if card.fault]
    if len(usable) < settings["expect"]:
        faults.append(f"{len(usable)} usable, {settings['expect']} expected")

    ids = {card.address: card.ids or memo["ids"].get(card.address, []) for card in cards}
    failed = [uuid for card in cards if card.fault for uuid in ids[card.address]]
    offline = sorted(failed) if settings["offline_failed"] else []
    has_cuda = any(card.vendor == NVIDIA for card in usable)
    amd_driver = host.text("/sys/module/amdgpu/version") if usable else ""
    values: Found = {
        USABLE: len(usable),
        HAS_CUDA: has_cuda,
        HAS_ROCM: any(card.vendor == AMD for card in usable),
    }
    details: Found = {
        HEALTHY: not faults if cards or faults else None,
        MODEL: ", ".join(sorted({c.model for c in usable if c.model})) or None,
        CAPABILITY: min((c.capability for c in usable if c.capability), default=None),
        MEMORY: min((c.memory_mb for c in usable if c.memory_mb), default=None),
        DRIVER: nvml["driver"] or amd_driver or None,
        CUDA: nvml["cuda"] if has_cuda else None,
        OFFLINE_GPUS: offline or None,
    }
    values.update((name, value) for name, value in details.items() if value is not None)
    samples = [
        METRICS[metric].sample(number, card.address)
        for card in cards
        for metric, number in {"gpu_usable": float(card in usable), **card.numbers}.items()
        if isinstance(number, (int, float))
    ]
    notes = faults + [f"GPU {card.address}: {card.idle}" for card in cards if card.idle]
    reason = "; ".join(notes[:4]) or f"{len(usable)} of {len(cards)} cards are usable"
    vendors = ((HAS_CUDA, NVIDIA, "NVIDIA"), (HAS_ROCM, AMD, "AMD"))
    present = {card.vendor for card in cards}
    why = {
        flag: f"there is no {maker} card" for flag, code, maker in vendors if code not in present
    }
    known = {address: uuids for address, uuids in ids.items() if not address.startswith("#")}
    memo = {"ids": known, "offline": offline, "ecc": records}
    remedy = next((card.remedy for card in cards if card.fault), "")
    return Reading(FAILED if faults else OK, reason, values, why, samples, memo, remedy=remedy)
