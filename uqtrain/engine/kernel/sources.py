"""The C files and how they are compiled. setup.py runs this file, so it imports nothing of the project's."""

import hashlib
from pathlib import Path

__all__ = ["COMMON_FLAGS", "FOLDER", "INSTRUCTIONS", "source_digest", "source_files"]

FOLDER = Path(__file__).parent / "c"

# The best first. Each is a C file, and a library of that name.
INSTRUCTIONS = {"avx512": ["-mavx512f", "-mavx512dq"], "avx2": ["-mavx2"]}
# Left to itself, a compiler fuses some multiplications with additions and not others, which changes the rounding.
COMMON_FLAGS = ["-std=gnu11", "-O3", "-g0", "-mfma", "-mbmi", "-ffp-contract=off", "-fno-fast-math", "-fno-math-errno"]


def source_files() -> list[Path]:
    return sorted(FOLDER.glob("*.[ch]"))


def source_digest() -> str:
    """It is compiled into each library, so that one which a checkout has outgrown is never called."""
    return hashlib.sha256(b"".join(file.read_bytes() for file in source_files())).hexdigest()[:16]
