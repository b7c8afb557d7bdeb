"""What the operating system grants this process."""

import os


def cores() -> int:
    return len(os.sched_getaffinity(0))


def memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def openmp_threads(wanted: int) -> int:
    """How many threads OpenMP will give a kernel that asks for `wanted`."""
    if os.environ.get("OMP_MAX_ACTIVE_LEVELS", "").strip() == "0":
        return 1
    limit = os.environ.get("OMP_THREAD_LIMIT", "").strip()
    return min(wanted, int(limit) or wanted) if limit.isdecimal() else wanted


def variables_starting(prefixes: tuple[str, ...]) -> list[tuple[str, str]]:
    return sorted((name, os.environ[name]) for name in os.environ if name.startswith(prefixes))
