"""Facts about H&E that several modules rest on."""

import numpy as np

# Ruifrok and Johnston's optical densities in R, G and B of haematoxylin, eosin and DAB, a stain a row.
STAIN_MATRIX = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]], np.float32)
# The amount of haematoxylin in a pixel is its optical densities times these.
HAEMATOXYLIN_WEIGHTS = tuple(np.linalg.inv(STAIN_MATRIX.astype(float))[:, 0].round(3).tolist())
# The optical density of each grey level.
DENSITY = -np.log(np.maximum(np.arange(256), 1) / 255).astype(np.float32)
# On clear glass, a pixel whose green is under this is tissue.
TISSUE_BELOW = 215
