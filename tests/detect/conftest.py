import pytest

from histobench import train_detector
from histobench.demo.examples import SMALL_DETECTOR
from histobench.demo.synthetic_cells import write_cell_images


@pytest.fixture(scope="session")
def cells(tmp_path_factory):
    """Synthetic images and labels that no test changes."""
    folder = tmp_path_factory.mktemp("cells")
    write_cell_images(folder)
    return folder


@pytest.fixture(scope="session")
def small():
    return SMALL_DETECTOR | {"device": "cpu"}


@pytest.fixture(scope="session")
def detector(tmp_path_factory, cells, small):
    return train_detector(cells / "images.csv", cells / "labels.csv", tmp_path_factory.mktemp("detector"), **small)
