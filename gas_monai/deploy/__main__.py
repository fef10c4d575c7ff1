import importlib

from gas_monai.console import run

raise SystemExit(run(lambda: importlib.import_module("gas_monai.deploy.app").run_application()))
