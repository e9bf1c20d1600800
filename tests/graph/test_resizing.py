import numpy as np
import pytest
from PIL import Image

from calwrap.graph import names
from calwrap.graph.prefix import build_resizer
from calwrap.runtime.sessions import Session
from calwrap.schema.preprocessing import Preprocessing


def open_resizer(steps):
    session = Session(build_resizer(steps).SerializeToString())
    return lambda images: session.run({names.IMAGE: images})[names.PIXELS]


def resize_with_pillow(image, steps):
    height, width = steps.compute_resized_size(*image.shape[:2])
    resample = Image.Resampling[steps.interpolation.upper()]
    # The two passes are taken one by one, since the newest Pillow takes a tall image's in the other order.
    planes = [Image.fromarray(plane).resize((width, len(image)), resample) for plane in image.transpose(2, 0, 1)]
    planes = [plane.resize((width, height), resample) for plane in planes]
    top = round((height - steps.size[0]) / 2)
    left = round((width - steps.size[1]) / 2)
    return np.dstack(planes)[top : top + steps.size[0], left : left + steps.size[1]].astype(int)


@pytest.mark.parametrize(("interpolation", "levels"), [("bilinear", 1), ("bicubic", 2)])
def test_images_of_any_size_come_to_any_size_as_in_pillow(interpolation, levels):
    random = np.random.default_rng(0)
    differences = []
    for _ in range(12):
        size = random.integers(1, 30, 2)
        resize = size + random.integers(0, 6, 2)
        ones = (1.0,) * random.choice([1, 3])
        stretch = random.random() < 0.3
        steps = Preprocessing(tuple(size.tolist()), tuple(resize.tolist()), ones, ones, interpolation, stretch)
        resizer = open_resizer(steps)
        for shape in (1, 1), (1, 150), (3, 2), tuple(resize), (700, 9), *random.integers(2, 200, (6, 2)):
            images = random.integers(0, 256, (2, *shape, len(ones)), np.uint8)
            expected = np.stack([resize_with_pillow(image, steps) for image in images])
            found = resizer(images)
            assert found.shape == expected.shape
            differences.append(np.abs(found - expected).ravel())
    assert np.concatenate(differences).max() <= levels
    assert np.concatenate(differences).mean() < 0.01


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_an_image_has_the_same_pixels_alone_and_in_a_batch(interpolation):
    resizer = open_resizer(Preprocessing((30, 30), (32, 32), (0, 0, 0), (1, 1, 1), interpolation))
    images = np.random.default_rng(0).integers(0, 256, (5, 50, 64, 3), np.uint8)
    np.testing.assert_array_equal(resizer(images), np.concatenate([resizer(image[None]) for image in images]))


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_every_flat_grey_keeps_its_level(interpolation):
    resizer = open_resizer(Preprocessing((9, 9), (11, 11), (0,), (1,), interpolation))
    greys = np.arange(256, dtype=np.uint8).reshape(-1, 1, 1, 1)
    assert (resizer(np.tile(greys, (1, 37, 53, 1))) == greys).all()
