"""The works that a methods paragraph can cite."""

_WORKS = {
    "adamw": ("Loshchilov and Hutter 2017", "Decoupled weight decay regularization. arXiv:1711.05101"),
    "champkit": ("Kaczmarzyk et al., ChampKit", "arXiv:2206.06862"),
    "ciga": ("Ciga et al. 2022", "Self supervised contrastive learning for digital histopathology. arXiv:2011.13971"),
    "dinov2": ("Oquab et al. 2023", "DINOv2: learning robust visual features without supervision. arXiv:2304.07193"),
    "holm": (
        "Holm 1979",
        "A simple sequentially rejective multiple test procedure. Scandinavian Journal of Statistics 6(2):65-70",
    ),
    "lora": ("Hu et al. 2021", "LoRA: low-rank adaptation of large language models. arXiv:2106.09685"),
    "platt": (
        "Platt 1999",
        "Probabilistic outputs for support vector machines and comparisons to regularized likelihood methods. "
        "Advances in Large Margin Classifiers",
    ),
    "pytorch": (
        "Paszke et al. 2019",
        "PyTorch: an imperative style, high-performance deep learning library. arXiv:1912.01703",
    ),
    "resnet": ("He et al. 2015", "Deep residual learning for image recognition. arXiv:1512.03385"),
    "retinanet": ("Lin et al. 2017", "Focal loss for dense object detection. arXiv:1708.02002"),
    "robustness": (
        "de Jong et al. 2025",
        "Current pathology foundation models are unrobust to medical center differences. arXiv:2501.18055",
    ),
    "stains": (
        "Tellez et al. 2018",
        "Whole-slide mitosis detection in H&E breast histology using PHH3 as a reference to train distilled "
        "stain-invariant convolutional networks. arXiv:1808.05896",
    ),
    "timm": ("Wightman 2019", "PyTorch Image Models. doi:10.5281/zenodo.4414861"),
    "tupac": ("Bertram et al. 2020", "Are pathologist-defined labels reproducible? arXiv:2007.05351"),
}


def cite(key: str) -> str:
    """Return the citation, with a space before it. A key that no work has gives nothing."""
    return f" ({_WORKS[key][0]})" if key in _WORKS else ""


def references(text: str) -> list[str]:
    """Return the works that the text cites, in alphabetical order."""
    return sorted(f"{authors}. {rest}." for authors, rest in _WORKS.values() if f"({authors})" in text)
