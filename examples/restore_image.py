"""Restore an image from a quarter of its pixels. A rule file, `cosines.rules`, lets derivatives through SciPy's FFT."""

from pathlib import Path

import numpy as np
from scipy.fft import dctn
from scipy.optimize import minimize

import satgrad as sg

SIZE = 64
ROWS, COLUMNS = np.mgrid[:SIZE, :SIZE] / SIZE
TRUE = np.cos(30 * np.hypot(ROWS - 0.4, COLUMNS - 0.6)) * np.exp(-4 * ((ROWS - 0.5) ** 2 + (COLUMNS - 0.5) ** 2))


def loss(pixels, seen, is_known):
    """A smooth image is made of few cosines, so the sum of their weights' sizes is small."""
    image = pixels.reshape(seen.shape)
    weights = dctn(image, norm="ortho")
    return np.sum(is_known * (image - seen) ** 2) + 0.01 * np.sum(np.sqrt(weights**2 + 1e-5))


def plot(seen, is_known, restored):
    try:
        import matplotlib.pyplot as plt
    except ModuleNotFoundError:
        return print('for a plot, run `pip install ".[plot]"` in your clone of satgrad')
    figure, panels = plt.subplots(1, 3, figsize=(10, 3.6), layout="constrained")
    images = {"true": TRUE, "seen": np.where(is_known, seen, np.nan), "restored": restored}
    for panel, (title, image) in zip(panels, images.items(), strict=True):
        panel.imshow(image, vmin=-1, vmax=1)
        panel.set(title=title, xticks=[], yticks=[])
    figure.savefig("restore_image.png")
    print("drew restore_image.png")


if __name__ == "__main__":
    is_known = np.random.default_rng(0).random(TRUE.shape) < 0.25
    data = TRUE * is_known, is_known

    rules = sg.load_rules(Path(__file__).with_name("cosines.rules"))
    objective = sg.value_and_grad(loss, rules=rules)
    found = minimize(objective, data[0].ravel(), args=data, jac=True, method="L-BFGS-B")
    restored = found.x.reshape(TRUE.shape)
    print(f"after {found.nfev} gradients, the unseen pixels are out by {np.std((restored - TRUE)[~is_known]):.3f}")
    plot(*data, restored)
