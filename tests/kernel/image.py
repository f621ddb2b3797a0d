"""A disk and a kernel for qemu, made from the pool's Debian 13 image and cached beside it."""

import shutil
import subprocess
from pathlib import Path

from tests.pool import image as pool_image
from tests.support import tool

SUITE = "trixie"
PACKAGES = (
    "linux-image-amd64 udev kmod iproute2 e2fsprogs autofs fuse3 nfs-kernel-server"
    " rdma-core ibverbs-utils ibverbs-providers"
)
SETUP = """
mount -t proc proc /proc
apt-get update -q
apt-get install -qy --no-install-recommends initramfs-tools zstd
echo MODULES=list > /etc/initramfs-tools/conf.d/few
printf '%s\\n' virtio_pci virtio_blk virtio_console ext4 >> /etc/initramfs-tools/modules
apt-get install -qy --no-install-recommends "$@"
apt-get clean
# A test starts what it needs. Under emulation each of these would slow every boot.
systemctl disable condor autofs nfs-server nfs-client.target nfs-blkmap rpcbind rpcbind.socket
rm /etc/systemd/system/timers.target.wants/*
ln -s ../commands.service /etc/systemd/system/multi-user.target.wants
"""
FILES = {
    "etc/resolv.conf": "",
    "etc/fstab": "/dev/vda / ext4 defaults 0 0\n",
    # Less for the startd to try out as it starts, and fewer idle cycles.
    "etc/condor/config.d/20-emulated.conf": (
        "ENABLE_URL_TRANSFERS = False\nSTARTD_DETECT_GPUS =\nJAVA =\nSINGULARITY =\n"
        "USE_SHARED_PORT = False\nNEGOTIATOR_INTERVAL = 5\n"
    ),
    "root/guest.py": Path(__file__).with_name("guest.py").read_text(),
    "etc/systemd/system/commands.service": (
        "[Unit]\nStartLimitIntervalSec=0\n"
        "[Service]\nExecStart=python3 /root/guest.py\nRestart=always\nTasksMax=infinity\n"
    ),
}


def image():
    """A folder with `disk`, `vmlinuz` and `initrd.img`."""
    base = pool_image.image(SUITE)
    recipe = (base.name, PACKAGES, SETUP, FILES)
    return pool_image.cached("kernel", recipe, lambda folder: build(base, folder))


def build(base, folder):
    folder.mkdir()
    root = folder / "root"
    subprocess.run(["cp", "-a", "--reflink=auto", base, root], check=True)
    shutil.copy("/etc/resolv.conf", root / "etc")
    pool_image.set_up(root, SETUP, PACKAGES, FILES)
    for name in ("vmlinuz", "initrd.img"):
        shutil.copy(root / name, folder)
    subprocess.run([tool("mkfs.ext4"), "-q", "-d", root, folder / "disk", "3G"], check=True)
    shutil.rmtree(root)


if __name__ == "__main__":
    print(image())
