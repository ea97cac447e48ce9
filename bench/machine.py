"""Describes what a run was made on."""

import os
import platform
import re
from pathlib import Path

from commands import CommandFailed, output_of
from race import Setup


def hardware() -> dict[str, str]:
    cpu = dict(re.findall(r"^(model name|flags)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    flags = cpu.get("flags", "").split()
    caches = []
    for cache in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")):
        if cache.with_name("type").read_text().strip() != "Instruction":
            caches.append(f"L{cache.with_name('level').read_text().strip()} {cache.read_text().strip()}")
    return {
        "processor": cpu.get("model name", platform.machine()),
        "cpus": str(len(os.sched_getaffinity(0))),
        "features": " ".join(
            flag for flag in ("avx2", "f16c", "avx512f", "avx512_bf16", "hypervisor") if flag in flags
        ),
        "caches": ", ".join(caches),
        "memory": f"{os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE') / (1 << 30):.0f} GiB",
    }


def versions(setup: Setup) -> dict[str, str]:
    """The peers' versions are in the names of their series."""
    compilers = re.findall(r"\]\s+(.+)", output_of(["readelf", "--string-dump=.comment", setup.tutti]))
    found = {
        "tutti": output_of([setup.tutti, "--version"]).split()[-1],
        "compiler": "; ".join(compilers),
        "system": f"{platform.freedesktop_os_release()['PRETTY_NAME']}, Linux {platform.release().split('-')[0]}",
    }
    try:
        found["commit"] = output_of(["git", "-C", Path(__file__).parent, "describe", "--always", "--dirty"]).strip()
    except CommandFailed:
        pass  # A release's archive has no history.
    return found
