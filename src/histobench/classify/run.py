"""A classifier's finished run, which can also predict and embed. PyTorch is loaded when the model is first used."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from histobench.datasets.arrays import Images, as_rgb_images
from histobench.errors import InputError
from histobench.notes import Remark
from histobench.progress import log
from histobench.python_calls import with_argument_names
from histobench.runs.classifier import RunResult
from histobench.runs.folder import RunFolder
from histobench.runs.predictions import call_columns
from histobench.stats.classification import softmax

if TYPE_CHECKING:
    from histobench.classify.model import Classifier


@dataclass(frozen=True)
class ClassifierRun(RunResult):
    """A classifier's finished run, as `train` and `open_run` return it. It can be passed in place of its folder.

    Attributes:
        path: The run's folder.
        test: The scores on the test split, or None if there is none. `val` and `scores` have those of the others.

    Example:
        >>> run = open_run("runs/classifier")
        >>> run.test.n, list(run.predictions().columns[:3])
        (10, ['id', 'label', 'group'])
    """

    @cached_property
    def _loaded(self) -> dict[tuple[str | None, str | None], "Classifier"]:
        return {}

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return type(self), (self.path,)

    def _outputs(
        self, images: Images, model: str | None, weights: str | None, device: str, *, embed: bool
    ) -> tuple[NDArray[np.float32], tuple[str, ...]]:
        from histobench.classify.inference import outputs_in_memory
        from histobench.classify.storage import trained_classifier
        from histobench.models.seeding import keeping_random_state

        patches = as_rgb_images(images)
        if (model, weights) not in self._loaded:
            with keeping_random_state():
                self._loaded[model, weights] = trained_classifier(
                    self.path, model=model, weights=weights, test_views=None, patch_px=None, model_mpp=None
                )[0]
        classifier = self._loaded[model, weights]
        for note in classifier.notes + classifier.scale.other_size(np.array([p.shape[1::-1] for p in patches])):
            (log.info if isinstance(note, Remark) else log.warning)(note)
        return outputs_in_memory(classifier, patches, device, embed=embed), classifier.classes

    @with_argument_names
    def predict(
        self,
        images: Images,
        *,
        operating_point: bool | str = False,
        model: str | None = None,
        weights: str | None = None,
        device: str = "auto",
    ) -> pd.DataFrame:
        """Classify patches with the run's own preprocessing. Returns a row for each, with a `prob_<class>` per class.

        Args:
            images: A PIL image, a uint8 array of shape (height, width, 3), or a list or a stack of them.
            operating_point: If True, add the columns `call` and `calibrated_<class>`, at the run's operating point. A
                rule such as "sensitivity=0.95" chooses another on its validation patches.
            model: For a model that your own code builds, `FILE.py:FUNCTION`. Code runs only if it is named here.
            weights: Where a probe's encoder weights are, if they have moved.
            device: "auto", "cpu", "cuda", "cuda:N" or "mps".

        Example:
            >>> patches = np.full((2, 32, 32, 3), 180, dtype=np.uint8)
            >>> list(open_run("runs/classifier").predict(patches).columns)
            ['prob_normal', 'prob_tumour']
        """
        logits, classes = self._outputs(images, model, weights, device, embed=False)
        frame = pd.DataFrame(softmax(logits), columns=[f"prob_{name}" for name in classes])
        if operating_point is not False:
            point = RunFolder(self.path).operating_point(None if operating_point is True else operating_point)
            if point is None:
                raise InputError(f"{self.path} has no operating point: its validation patches are all of one class.")
            frame = frame.assign(**call_columns(point.apply(softmax(logits)), classes))
        frame.attrs["positive"] = classes[1] if len(classes) == 2 else None
        return frame

    @with_argument_names
    def embed(
        self, images: Images, *, model: str | None = None, weights: str | None = None, device: str = "auto"
    ) -> NDArray[np.float32]:
        """Return a row of features for each patch: what the classifier's head is given, averaged over its views.

        Args:
            images: A PIL image, a uint8 array of shape (height, width, 3), or a list or a stack of them.
            model: For a model that your own code builds, `FILE.py:FUNCTION`. Code runs only if it is named here.
            weights: Where a probe's encoder weights are, if they have moved.
            device: "auto", "cpu", "cuda", "cuda:N" or "mps".

        Example:
            >>> patches = np.full((2, 32, 32, 3), 180, dtype=np.uint8)
            >>> len(open_run("runs/classifier").embed(patches))
            2
        """
        return self._outputs(images, model, weights, device, embed=True)[0]
