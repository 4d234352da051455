"""A classifier as one module from pixels to probabilities, which can be converted to other formats."""

import torch
from torch import Tensor, nn

from histobench.classify.model import Classifier
from histobench.training.augment import VIEWS, orient
from histobench.training.onnx_models import INPUT

AXES = {name: {0: "batch"} for name in (INPUT, "logits", "probabilities")}


class Viewed(nn.Module):
    """Takes the network's own input, and averages the logits of its views."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.network, self.views = classifier.module, classifier.preprocessing.views
        self.layout = torch.contiguous_format

    def forward(self, images: Tensor) -> Tensor:
        seen = torch.cat([orient(images.permute(0, 2, 3, 1), view) for view in VIEWS[: self.views]])
        logits = self.network(seen.permute(0, 3, 1, 2).contiguous(memory_format=self.layout))
        return logits.reshape(self.views, -1, logits.shape[1]).mean(dim=0)


class WholeClassifier(nn.Module):
    """Takes uint8 of shape (batch, size, size, 3), as `Preprocessing.fit` gives it."""

    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier, self.viewed = classifier, Viewed(classifier)
        self.eval()

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.viewed(self.classifier.preprocessing.normalise(pixels))
        return logits, logits.softmax(dim=1)

    def move_to(self, device: torch.device) -> None:
        self.classifier.move_to(device)
        self.viewed.layout = self.classifier.layout
