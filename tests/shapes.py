"""Runs some of the tests again, with every jaxtyping annotation checked at each call."""

import sys

import pytest

from tests.programs import ROOT

TESTS = "batches blocks frames joins transforms weights windows"


def annotated_modules():
    """The modules that state shapes. Numba cannot compile a function that has been wrapped."""
    for path in sorted((ROOT / "yt8m_grain").rglob("*.py")):
        text = path.read_text()
        is_compiled = "numba" in text or path.name in ("riegeli.py", "spread.py", "frame_checks.py")
        if "jaxtyping" in text and not is_compiled:
            yield ".".join(path.relative_to(ROOT).with_suffix("").parts)


if __name__ == "__main__":
    hook = f"--jaxtyping-packages={','.join(annotated_modules())},beartype.beartype"
    files = [str(next(ROOT.glob(f"tests/*/test_{name}.py"))) for name in TESTS.split()]
    sys.exit(pytest.main([hook, "--numprocesses=2", "--quiet", *files, *sys.argv[1:]]))
