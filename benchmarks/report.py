"""Figures as Markdown."""

import os
import platform
import tempfile
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks.work import MB

TARGETS = ["Work", "Figure", "Measured", "Against", "Target", "Verdict"]
LINEAR = 12.5  # ten, and a quarter for noise and caches


def table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines) if rows else ""


def seconds(amount):
    if abs(amount) >= 1:
        return f"{amount:.2f} s"
    return f"{amount * 1000:.{0 if abs(amount) >= 0.01 else 1}f} ms"


def megabytes(amount):
    return f"{amount / MB:,.{0 if abs(amount) >= 10 * MB else 2}f} MB"


def verdict(met):
    return "met" if met else "**missed**"


def ratio(work, figure, measured, floor, floor_name, target, unit=seconds):
    """A row of TARGETS, for a figure that may be `target` times its floor."""
    against = f"{measured / floor:.2f} × {floor_name} ({unit(floor)})"
    return [work, figure, unit(measured), against, f"{target} ×", verdict(round(measured / floor, 2) <= target)]


def limit(work, figure, measured, target, unit=seconds):
    """A row of TARGETS, for a figure with a limit of its own."""
    return [work, figure, unit(measured), "", unit(target), verdict(measured <= target)]


def machine():
    info = Path("/proc/cpuinfo")
    models = [line for line in info.read_text().splitlines() if line.startswith("model name")] if info.exists() else []
    processor = models[0].partition(": ")[2] if models else platform.machine()
    scratch = Path(tempfile.gettempdir()).resolve()
    mounts = [each for each in psutil.disk_partitions(all=True) if scratch.is_relative_to(each.mountpoint)]
    disk = max(mounts, key=lambda each: len(each.mountpoint)).fstype
    libraries = ", ".join(f"{name} {version(name)}" for name in ("ipykernel", "IPython", "numpy", "pandas"))
    return (
        f"{os.cpu_count()} cores of {processor}, {psutil.virtual_memory().total / 2**30:.0f} GiB, {disk}, "
        f"{platform.system()}. Python {platform.python_version()}, {libraries}.\n"
    )
