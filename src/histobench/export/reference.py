"""What an exported classifier must give: the results of the code that scored its test split."""

import numpy as np
import torch
from torch import Tensor

from histobench.classify.inference import over_views
from histobench.classify.model import Classifier
from histobench.training.conversion_check import trial_images

_TRIAL_PATCHES = 5


def trial_patches(classifier: Classifier) -> tuple[Tensor, Tensor, Tensor]:
    """Synthetic patches as they would be stored, the same after `Preprocessing.fit`, and their logits."""
    side = classifier.scale.px or classifier.preprocessing.size_px
    patches = trial_images(_TRIAL_PATCHES, side, side)
    fitted = torch.from_numpy(np.stack([classifier.preprocessing.fit(patch) for patch in patches.numpy()]))
    with torch.no_grad():
        return patches, fitted, over_views(classifier, classifier.module.eval(), fitted, classifier.preprocessing.views)
