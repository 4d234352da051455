"""A detector's finished run, which can also predict. PyTorch is loaded when the model is first used."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from PIL import Image

from histobench.datasets.arrays import Images, as_rgb_images
from histobench.detect.pictures import Picture
from histobench.errors import InputError
from histobench.labels.arrays import ONE_IMAGE
from histobench.python_calls import with_argument_names
from histobench.runs.detector import DetectorResult


@dataclass(frozen=True)
class DetectorRun(DetectorResult):
    """A detector's finished run, as `train_detector` and `open_run` return it.

    It can be passed in place of its folder, or of its detections on the test images.

    Attributes:
        path: The run's folder.
        threshold: The score above which a detection counts. It was chosen without the test images.
        test: The scores on the test split, or None if there is none. `val` has those on validation.

    Example:
        >>> run = open_run("runs/detector")
        >>> len(run.predictions()) == run.test.tp + run.test.fp
        True
    """

    @with_argument_names
    def predict(
        self, images: Images, *, mpp: float | None = None, threshold: float | None = None, device: str = "auto"
    ) -> pd.DataFrame:
        """Find the cells in images, as `detect_cells` does in files. Returns `image`, `x`, `y`, `label` and `score`.

        Args:
            images: A PIL image, a uint8 array of shape (height, width, 3), or a list or a stack of them. A single one
                is called "image", and several are called by their positions: "0", "1" and so on.
            mpp: Their micrometres per pixel. It is needed unless the model was trained without any.
            threshold: Keep the scores above this. By default, the run's own.
            device: "auto", "cpu", "cuda", "cuda:N" or "mps".

        Example:
            >>> from PIL import Image
            >>> cells = open_run("runs/detector").predict(Image.open("cells/case-00.png"), mpp=0.5)
            >>> list(cells.columns)
            ['image', 'x', 'y', 'label', 'score', 'mpp']
        """
        from histobench.detect.predict import trained_detector
        from histobench.detect.slides import cells_of
        from histobench.models.devices import choose_device
        from histobench.models.seeding import keeping_random_state

        given, found = as_rgb_images(images), []
        with keeping_random_state():
            trained = trained_detector(self.path, threshold)
        config = trained.model.config
        if mpp is None and (config.model_mpp != "native" or config.distance.unit == "um"):
            raise InputError("This model works at a fixed resolution. Give the images' micrometres per pixel as `mpp`.")
        trained.model.move_to(choose_device(device))
        # Through a file, the tissue mask and the resampling are exactly those of training and of `detect_cells`.
        with tempfile.TemporaryDirectory() as scratch:
            for number, pixels in enumerate(given):
                Image.fromarray(pixels).save(file := Path(scratch, f"{number}.bmp"))
                picture = Picture(file, mpp, config)
                with picture.slide:
                    cells = cells_of(trained, trained.model, picture)
                name = ONE_IMAGE if len(given) == 1 else str(number)
                found.append(cells.assign(image=name, label=cells.get("label", trained.label)))
                file.unlink()
        table = pd.concat(found, ignore_index=True)[["image", "x", "y", "label", "score"]]
        return table if mpp is None else table.assign(mpp=float(mpp))
