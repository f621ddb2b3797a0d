"""AMD cards through sysfs: the compute driver, KFD, lists those that ROCm can use."""

from nodeagent.probes.gpu.cards import AMD, JOIN_GROUPS, PCI, RESET_OR_REPLACE, Card, Numbers
from nodeagent.system.host import Host

NODES = "/sys/class/kfd/kfd/topology/nodes"


def properties(host: Host, path: str) -> dict[str, int]:
    pairs = (line.partition(" ") for line in host.text(f"{path}/properties").splitlines())
    return {key: int(value) for key, _, value in pairs if value.strip().isdecimal()}


def cards(host: Host) -> list[Card]:
    """A partitioned card has a node for each partition, and is one card here."""
    found: dict[str, Card] = {}
    for node in sorted(host.entries(NODES)):
        facts = properties(host, f"{NODES}/{node}")
        if facts.get("simd_count"):  # processors are nodes too
            card = read_card(host, f"{NODES}/{node}", facts)
            found.setdefault(card.address, card)
    return list(found.values())


def read_card(host: Host, node: str, facts: dict[str, int]) -> Card:
    location = facts.get("location_id", 0)
    address = f"{facts.get('domain', 0):04x}:{location >> 8:02x}:{location >> 3 & 31:02x}.0"
    device = f"{PCI}/{address}"
    banks = (properties(host, bank) for bank in host.glob(f"{node}/mem_banks/*"))
    memory = sum(bank.get("size_in_bytes", 0) for bank in banks)

    numbers: Numbers = {"gpu_memory_total_bytes": memory} if memory else {}
    if (used := host.text(f"{device}/mem_info_vram_used")).isdecimal():
        numbers["gpu_memory_used_bytes"] = int(used)
    for sensor in host.glob(f"{device}/hwmon/*/temp[12]_input"):
        if (millidegrees := host.text(sensor)).isdecimal():
            numbers["gpu_temperature_celsius"] = int(millidegrees) / 1000
    uncorrected = 0
    for line in host.text(f"{device}/ras/umc_err_count").splitlines():
        label, _, errors = line.partition(": ")
        if label == "ue" and errors.isdecimal():
            numbers["gpu_ecc_uncorrected_errors_total"] = uncorrected = int(errors)
        elif label == "ce" and errors.isdecimal():
            numbers["gpu_ecc_corrected_errors_total"] = int(errors)

    fault = "it has had uncorrected ECC errors; reset it" if uncorrected else ""
    remedy = RESET_OR_REPLACE
    for file in ("/dev/kfd", f"/dev/dri/renderD{facts.get('drm_render_minor', 128)}"):
        if not host.may_use(file):
            fault = f"the probe user may not open {file}; give it the groups that jobs have"
            remedy = JOIN_GROUPS
    gfx = facts.get("gfx_target_version", 0)
    target = f"gfx{gfx // 10000}{gfx // 100 % 100:x}{gfx % 100:x}" if gfx else None
    model = host.text(f"{device}/product_name") or target
    card = Card(address, AMD, fault, model=model, numbers=numbers, remedy=remedy)
    return card._replace(memory_mb=memory >> 20 or None)
