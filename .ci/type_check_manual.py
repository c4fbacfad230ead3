"""Run mypy on the code of each page of the manual, as a user's script. Messages give the page's own line numbers."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def code(page: Path) -> str:
    """The page's Python blocks, with every other line blank."""
    parts = re.split(
        r"(?<=^```python\n)(.*?)(?=^```)", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL
    )
    return "".join(part if k % 2 else "\n" * part.count("\n") for k, part in enumerate(parts))


with tempfile.TemporaryDirectory() as folder:
    scripts = []
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        scripts.append(Path(folder, f"page_{page.stem.replace('-', '_')}.py"))
        scripts[-1].write_text(code(page), encoding="utf-8")
    # No configuration file, so that these are the settings of a user's mypy. A page reuses names, as a notebook does.
    options = ["--config-file=", "--ignore-missing-imports", "--follow-imports=silent", "--allow-redefinition"]
    options += ["--no-strict-optional"]  # `bound` is None without a proof, and the pages' loops are known to have one
    sys.exit(subprocess.run([sys.executable, "-m", "mypy", *options, *scripts], cwd=ROOT, check=False).returncode)
