"""ROC and calibration curves, as RGB arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from sklearn.metrics import auc, roc_curve

from gas_monai.stats.classification import Predictions
from gas_monai.stats.thresholds import Calibration

# Okabe and Ito's, which readers with any colour vision can tell apart.
_COLOURS = {"Frozen": "#0072b2", "Generated": "#d55e00", "FFPE": "#009e73"}
_CLASS_LINES = ("-", "--", ":", "-.")


def roc_picture(curves: Mapping[str, Predictions], classes: Sequence[str]) -> np.ndarray:
    return _picture(lambda axes: _draw_roc(axes, curves, classes))


def curves_picture(sets: Mapping[str, tuple[Predictions, Calibration]], classes: Sequence[str]) -> np.ndarray:
    return _picture(
        lambda axes: _draw_roc(axes, {name: own for name, (own, _) in sets.items()}, classes),
        lambda axes: _draw_calibration(axes, {name: own for name, (_, own) in sets.items()}, classes),
    )


def _picture(*panels: Callable[[Any], None]) -> np.ndarray:
    with matplotlib.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure(figsize=(5.2 * len(panels), 5), dpi=110, layout="constrained")
        for draw, axes in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True):
            axes.plot([0, 1], [0, 1], color="0.8", linestyle="--", linewidth=1)
            axes.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
            draw(axes)
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def _draw_roc(axes: Any, curves: Mapping[str, Predictions], classes: Sequence[str]) -> None:
    lines, labels = [], []
    for name, predictions in curves.items():
        for place, index in enumerate(predictions.scored_classes):
            is_positive = predictions.labels == index
            if is_positive.any() and not is_positive.all():
                false_rate, true_rate, _ = roc_curve(is_positive, predictions.probabilities[:, index])
                lines += axes.plot(false_rate, true_rate, _CLASS_LINES[place % 4], color=_COLOURS.get(name))
                label = name if len(classes) == 2 else f"{name}: {classes[index]}"
                labels.append(f"{label[-40:]} (AUROC {auc(false_rate, true_rate):.3f})")
    axes.set(xlabel="1 − specificity", ylabel="Sensitivity")
    axes.legend(lines, labels, loc="lower right", frameon=False)


def _draw_calibration(axes: Any, curves: Mapping[str, Calibration], classes: Sequence[str]) -> None:
    for name, curve in curves.items():
        chances, shares, lows, highs = np.array([(at, e.value, e.low, e.high) for at, e in curve.bins], float).T
        (line,) = axes.plot(chances, shares, "o-", color=_COLOURS.get(name), markersize=4, label=name)
        axes.vlines(chances, lows, highs, color=line.get_color(), alpha=0.3, linewidth=1)
    subject = classes[1][-30:] if len(classes) == 2 else "the likeliest class"
    axes.set(xlabel=f"Predicted probability of {subject}", ylabel="Share of slides for which it was true")
    axes.legend(loc="upper left", frameon=False)
