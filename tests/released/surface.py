"""What a program can see of the commands. surface.json holds the same, as commit 6158325 gave it."""

# For each command, lines that print JSON between them with all of its fields.
JSON_LINES = {
    "bench": "naive --sizes 8 --only",
    "bench --list": "naive",
    "run": "naive 8 8 8",
    "check": "naive --suite netlib --sample 2",
    "compare": "naive tiled --sizes 8",
    "tune": "tiled 8 8 8 --budget 0.1",
    "devices": "",
    "ceilings": "",
    "block": "8 16 --gemm tiled --attention naive",
    "experiment": "padding",
    "export": "split_k 8 8 256",
}
VARYING = ("parameters", "options", "types")  # their keys depend on the rung, the problem or the device


def fields(value, prefix=""):
    """The path of each key in a JSON value, with the type of its value unless that is null."""
    if isinstance(value, list):
        return {path for item in value for path in fields(item, prefix)}
    found = set()
    for key, item in value.items() if isinstance(value, dict) else ():
        found.add(prefix + key)
        if item is not None:
            found.add(f"{prefix}{key}: {'number' if type(item) in (int, float) else type(item).__name__}")
        if key not in VARYING:
            found |= fields(item, f"{prefix}{key}.")
    return found
