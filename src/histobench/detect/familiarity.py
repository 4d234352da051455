"""Tell, without labels, whether images look or score unlike those that a detector knows. Imports no PyTorch."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from histobench.detect.pictures import Picture
from histobench.errors import counted, listing
from histobench.notes import Alert

Signs = dict[str, float]
"""How one image looks, and how many of its candidates score above the threshold, and just below."""

_WINDOWS, _WINDOW_PX, _FEWEST_PX = 16, 128, 2000
_STAINED = 0.1  # glass has a lower optical density
_LOOKS = {  # how far beyond the known images each may lie, as the logarithm of a factor or an angle, and in what words
    "density": (0.35, "paler", "darker"),
    "contrast": (0.3, "flatter", "higher in contrast"),
    "saturation": (0.15, "greyer", "more saturated"),
    "hue": (0.15, "bluer", "redder"),
    "sharpness": (0.1, "more blurred or magnified", "sharper or less magnified"),
}
_NEAR_LOGITS, _FALL, _CHANCE = 1.5, 3, 0.001
_ADVICE = "Counts may be far off. Label a few of these images, and run `histobench detect evaluate --calibrate`."


def looks_of(picture: Picture) -> Signs:
    """Measure the colours and sharpness of a sample of an image's tissue. With too little, there are no figures."""
    tissue, size = picture.tissue, np.array([picture.width, picture.height])
    places, side = np.argwhere(tissue.mask)[:, ::-1], np.minimum(size, _WINDOW_PX)
    if not len(places):
        return {}
    centres = (np.random.default_rng(0).choice(places, _WINDOWS) + 0.5) * tissue.downsample
    corners = np.unique(np.clip(centres - side / 2, 0, size - side).astype(int), axis=0)
    density = -np.log(
        (np.stack([picture.region(*at, *side.tolist()) for at in corners.tolist()]) + np.float32(1)) / 256
    )
    grey = density.mean(axis=-1)
    if (stained := grey > _STAINED).sum() < _FEWEST_PX or side[0] < 8:
        return {}
    red, green, blue = np.median(density[stained], axis=0)
    pink, warm = (2 * green - red - blue) / math.sqrt(6), (blue - red) / math.sqrt(2)
    usual, darkest = np.percentile(grey[stained], [50, 99])
    fine, coarse = (np.abs(grey[..., step:] - grey[..., :-step])[stained[..., step:]].mean() for step in (1, 4))
    ratios = {"density": usual, "contrast": darkest / usual, "saturation": math.hypot(pink, warm) / usual}
    ratios["sharpness"] = fine / max(coarse, 1e-6)
    return {name: math.log(max(value, 1e-6)) for name, value in ratios.items()} | {"hue": math.atan2(warm, pink)}


def _candidates(scores: ArrayLike, threshold: float) -> Signs:
    values, low = np.asarray(scores), special.expit(special.logit(threshold) - _NEAR_LOGITS)
    return {"above": int((values > threshold).sum()), "near": int(((values > low) & (values <= threshold)).sum())}


@dataclass(frozen=True)
class Familiar:
    """What a detector knows.

    Attributes:
        looks: The lowest and highest of each measure of `looks_of`, among the images that it was made with.
        threshold: Its own threshold.
        share_above: Of the validation candidates above that or just below, the share that lay above.
    """

    looks: dict[str, list[float]]
    threshold: float
    share_above: float

    @classmethod
    def of(cls, looks: Iterable[Signs], validation_scores: ArrayLike, threshold: float) -> "Familiar":
        """Sum up what `looks_of` gave for the known images, and the scores of all validation candidates."""
        measured = [one for one in looks if one]
        ranges = {name: np.percentile([m[name] for m in measured], [2, 98]).tolist() for name in _LOOKS if measured}
        found = _candidates(validation_scores, threshold)
        return cls(ranges, threshold, found["above"] / (found["above"] + found["near"] + 1))

    @classmethod
    def of_all(cls, members: Sequence["Familiar"], threshold: float) -> "Familiar":
        """What the average of several detectors knows: the images of any of them."""
        ends = {name: [end for one in members for end in one.looks.get(name, [])] for name in _LOOKS}
        ranges = {name: [min(values), max(values)] for name, values in ends.items() if values}
        return cls(ranges, threshold, float(np.mean([one.share_above for one in members])))

    def as_wide_as(self, other: "Familiar") -> "Familiar":
        """Widen the ranges to at least those of `other`. A few images do not show how much a lab's images vary."""
        looks = dict(self.looks)
        for name in looks.keys() & other.looks.keys():
            spare = max(0, float(np.ptp(other.looks[name]) - np.ptp(looks[name])) / 2)
            looks[name] = [looks[name][0] - spare, looks[name][1] + spare]
        return replace(self, looks=looks)

    def signs(self, picture: Picture, scores: ArrayLike) -> Signs:
        """Measure one image. `scores` are those of all its candidates, also below the threshold."""
        return looks_of(picture) | _candidates(scores, self.threshold)

    def warnings(self, images: Mapping[str, Signs]) -> list[str]:
        """Warn of the images whose colours are unfamiliar, and of scores that are low over all the images."""
        notes, unlike = [], {name: words for name, signs in images.items() if (words := self._differences(signs))}
        if unlike:
            how = listing(dict.fromkeys(word for words in unlike.values() for word in words), 10)
            notes.append(
                f"Unlike the images that this detector knows ({how}): {len(unlike):,} of "
                f"{counted(len(images), 'image')} ({listing(unlike, 3)})."
            )
        above, near = (int(sum(signs[key] for signs in images.values())) for key in ("above", "near"))
        if self._has_fallen(above, near):
            notes.append(
                f"The scores lie far below those in validation: of {counted(above + near, 'candidate')} near the "
                f"threshold or above it, {above / (above + near):.0%} pass it, and there {self.share_above:.0%} did. "
                "Either these images hold very few cells, or the detector misses them."
            )
        return [Alert(f"{note} {_ADVICE}") for note in notes]

    def _has_fallen(self, above: int, near: int) -> bool:
        """Whether the share above the threshold is much lower than in validation, and not by chance."""
        n = above + near
        return above < n * self.share_above / _FALL and special.bdtr(above, n, self.share_above) < _CHANCE

    def _differences(self, signs: Signs) -> list[str]:
        words = []
        for name, (lowest, highest) in self.looks.items():
            margin, less, more = _LOOKS[name]
            value = signs.get(name, lowest)
            words += [less] * (value < lowest - margin) + [more] * (value > highest + margin)
        return words
