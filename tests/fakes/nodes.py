"""The files of made-up nodes. In a tree, a value that starts with "-> " is a link."""

import shutil
import subprocess
from pathlib import Path

V1 = "lm cmov cx8 fpu fxsr mmx sse sse2"
V2 = f"{V1} cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3"
V3 = f"{V2} avx avx2 bmi1 bmi2 f16c fma abm movbe xsave"
V4 = f"{V3} avx512f avx512bw avx512cd avx512dq avx512vl"


def lay_out(root, tree):
    for name, content in tree.items():
        path = Path(root, name.lstrip("/"))
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("/"):
            path.mkdir(exist_ok=True)
        elif content.startswith("-> "):
            path.symlink_to(content[3:])
        else:
            path.write_bytes(content.encode())
            path.chmod(0o755 if content.startswith("#!") else 0o644)
    return root


def cpus(*flag_sets, arch="x86_64"):
    blocks = (
        f"processor\t: {at}\nmodel name\t: Test CPU\nflags\t\t: {flags}\nvmx flags\t: ept\n\n"
        for at, flags in enumerate(flag_sets)
    )
    return {"proc/cpuinfo": "".join(blocks), "proc/sys/kernel/arch": arch}


def process(pid, name, uid=0, parent=1, memlock=65536, nested=False):
    return {
        f"proc/{pid}/comm": f"{name}\n",
        f"proc/{pid}/status": f"Name:\t{name}\nState:\tS (sleeping)\nPPid:\t{parent}\n"
        f"Uid:\t{uid}\t99\t99\t99\nNSpid:\t{pid}{' 1' if nested else ''}\n",
        f"proc/{pid}/limits": "Max stack size            8388608    unlimited  bytes\n"
        f"Max locked memory         {memlock}    unlimited  bytes\n",
    }


def pci(bus, vendor="0x10de", kind="0x030200", driver="nvidia", device="0x20b0"):
    path = f"sys/bus/pci/devices/0000:{bus:02x}:00.0"
    tree = {f"{path}/vendor": vendor, f"{path}/class": kind, f"{path}/device": device}
    return {**tree, f"{path}/driver": f"-> ../../drivers/{driver}"} if driver else tree


def nvidia_cards(count=2):
    return {name: text for card in range(count) for name, text in pci(0x40 + card).items()}


def amd_card(bus, node):
    path = f"sys/class/kfd/kfd/topology/nodes/{node}"
    return {
        **pci(bus, "0x1002", "0x120000", "amdgpu"),
        f"{path}/properties": f"simd_count 416\ngfx_target_version 90010\nlocation_id {bus << 8}\n",
        f"{path}/mem_banks/0/properties": f"heap_type 1\nsize_in_bytes {64 << 30}\n",
    }


def rdma_port(device="mlx5_0", state="4: ACTIVE", layer="InfiniBand", rate="100 Gb/sec (4X EDR)"):
    path = f"sys/class/infiniband/{device}/ports/1"
    return {f"{path}/state": state, f"{path}/link_layer": layer, f"{path}/rate": rate}


def build_nvml(folder):
    source = Path(__file__).with_name("nvml.c")
    library = Path(folder, "libnvidia-ml.so.1")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    shutil.copy(library, library.with_name("libcuda.so.1"))
    return library
