"""Each peer's own environment, with the same kernel and data libraries as ours."""

import subprocess
import sys
import venv
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent / ".venv-peers"
REQUIREMENTS = {"cash-lib": "cash-lib==0.13.*", "marimo": "marimo==0.26.*", "joblib": "joblib==1.*"}
SHARED = ("ipykernel", "ipython", "numpy", "pandas", "pyarrow")


def python_of(peer):
    """Installs the peer unless it is there already."""
    folder = ROOT / peer
    python, stamp = folder / "bin" / "python", folder / "requirements.txt"
    wanted = [REQUIREMENTS[peer], *(f"{name}=={version(name)}" for name in SHARED)]
    if not stamp.exists() or stamp.read_text().split() != wanted:
        print(f"Installing {peer} in {folder}", file=sys.stderr)
        venv.create(folder, clear=True, symlinks=True)
        pip = [sys.executable, "-m", "pip", "--python", python, "--disable-pip-version-check"]
        subprocess.run([*pip, "install", "--quiet", *wanted], check=True)
        stamp.write_text("\n".join(wanted))
    return python


def version_of(peer):
    ask = f"from importlib.metadata import version; print(version({peer!r}))"
    return subprocess.check_output([python_of(peer), "-c", ask], text=True).strip()
