"""Install from a built wheel, and then from the git URL, outside the checkout; the demo must work with each."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
SHIPPED = ["etc/jupyter/jupyter_server_config.d", "etc/ipython/startup", "bin/nb-durable", "bin/jupyter-durable"]


def run(*argv, **options):
    return subprocess.run(argv, check=True, **options)


with tempfile.TemporaryDirectory() as folder:
    root = Path(folder)
    for part in ("scripts", "notebooks"):
        shutil.copytree(CHECKOUT / part, root / part)
    run(sys.executable, "-m", "build", "--wheel", "--outdir", root, CHECKOUT, capture_output=True)
    run(sys.executable, "-m", "venv", root / "env")
    python = root / "env" / "bin" / "python"
    for source in (f"{next(root.glob('*.whl'))}[demo]", f"git+{CHECKOUT.as_uri()}"):
        run(python, "-m", "pip", "install", "--quiet", source)
        assert all((root / "env" / name).exists() for name in SHIPPED)
        shown = run(python, "scripts/demo.py", cwd=root, capture_output=True, text=True).stdout
        assert "went on" in shown.rpartition("once more")[2], shown
        run(python, "-m", "pip", "uninstall", "--quiet", "--yes", "nb-durable")
        print(f"The demo works when installed from {source}")
