"""ROC curves, as RGB arrays."""

from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from sklearn.metrics import auc, roc_curve

from gas_monai.stats.classification import Predictions


def roc_picture(curves: Mapping[str, Predictions], classes: Sequence[str]) -> np.ndarray:
    with matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure(figsize=(5.2, 5), dpi=110, layout="constrained")
        axes = figure.subplots()
        axes.plot([0, 1], [0, 1], color="0.8", linestyle="--", linewidth=1)
        lines, labels = [], []
        for name, predictions in curves.items():
            for index in predictions.scored_classes:
                is_positive = predictions.labels == index
                if is_positive.any() and not is_positive.all():
                    false_rate, true_rate, _ = roc_curve(is_positive, predictions.probabilities[:, index])
                    lines += axes.plot(false_rate, true_rate)
                    label = name if len(classes) == 2 else f"{name}: {classes[index]}"
                    labels.append(f"{label[-40:]} (AUROC {auc(false_rate, true_rate):.3f})")
        axes.set(xlabel="1 − specificity", ylabel="Sensitivity", xlim=(-0.01, 1), ylim=(0, 1.01))
        axes.legend(lines, labels, loc="lower right", frameon=False)
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]
