"""The Python interface puts off MONAI's optional packages, and the caller's MONAI still has them all."""

import subprocess
import sys

PROGRAM = """
import pickle, sys
import numpy as np
import gas_monai

finders = list(sys.meta_path)
gas_monai.convert(sys.argv[1], "out")
early = {"matplotlib", "mlflow", "pandas", "scipy", "skimage", "sklearn", "torchvision"} & set(sys.modules)
assert not early, early
assert not [finder for finder in sys.meta_path if finder not in finders and "gas_monai" in type(finder).__module__]

import monai, torch
from monai import transforms as T

mask = torch.zeros(1, 12, 12)
mask[0, :2, :2] = mask[0, 5:10, 5:10] = 1
largest = pickle.loads(pickle.dumps(T.KeepLargestConnectedComponent(applied_labels=[1])))(mask.clone())
assert largest.sum() == 25  # scikit-image
holed = largest.clone()
holed[0, 7, 7] = 0
assert T.FillHoles()(holed).sum() == 25  # SciPy
assert monai.metrics.compute_hausdorff_distance(mask[None], largest[None], include_background=True) > 7
open("table.csv", "w").write("a,b\\n1,2\\n")
assert monai.data.CSVDataset("table.csv")[0] == {"a": 1, "b": 2}  # pandas
assert monai.networks.nets.TorchVisionFCModel("resnet18", 2, pool=None)(torch.zeros(2, 3, 32, 32)).shape == (2, 2)
assert monai.utils.jupyter_utils.has_matplotlib and monai.utils.jupyter_utils.plt.Figure().axes == []
assert monai.utils.optional_import("scipy.stats")[0] is sys.modules["scipy.stats"]
assert not monai.utils.optional_import("sklearn.no_such_part")[1]

from monai.handlers import mlflow_handler

assert mlflow_handler.mlflow.entities.Metric and issubclass(mlflow_handler.MlflowException, Exception)
"""


def test_a_first_call_imports_no_slow_optional_package_and_monai_still_works_with_each(small_slide):
    result = subprocess.run([sys.executable, "-c", PROGRAM, small_slide], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
