import importlib

from gas_monai.console import run
from gas_monai.startup import import_quickly


def main() -> None:
    import_quickly(encodes=True)
    importlib.import_module("gas_monai.deploy.app").run_application()


raise SystemExit(run(main))
