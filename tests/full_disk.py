"""Run in a mount namespace of its own: tries each command on a disk with so many kB free, and again with room."""

import contextlib
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

from gas_monai.cli.main import main

Path("disk").mkdir()
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "none", "disk"], check=True)
outcomes = []
for number, (free_kb, arguments) in enumerate(json.loads(sys.argv[1])):
    output = Path(f"disk/{number}")
    Path("disk/ballast").write_bytes(bytes(shutil.disk_usage("disk").free - 1024 * free_kb))
    with contextlib.redirect_stderr(io.StringIO()) as errors:
        status = main([*arguments, str(output)])
    left = [path.name for path in output.rglob("*") if path.is_file()]
    Path("disk/ballast").unlink()
    outcomes.append(
        {"status": status, "said": errors.getvalue(), "left": left, "again": main([*arguments, str(output)])}
    )
    shutil.rmtree(output)
Path("outcomes.json").write_text(json.dumps(outcomes))
