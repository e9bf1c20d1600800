import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import calwrap
from calwrap.data.images import decode, verify
from calwrap.inputs.images.sets import load
from tests.samples import write_folders

RAMP = np.dstack([*np.meshgrid(np.linspace(40, 200, 40), np.linspace(60, 220, 24)), np.full((24, 40), 90)]).astype(
    np.uint8
)
UPRIGHT = Image.fromarray(RAMP)
GREY = np.asarray(UPRIGHT.convert("L"))
FILES = {
    "rgba.png": UPRIGHT.convert("RGBA"),
    "palette.png": UPRIGHT.quantize(256),
    "cmyk.jpg": UPRIGHT.convert("CMYK"),
    "photo.webp": UPRIGHT,
    "PHOTO.JPG": UPRIGHT,
    "grey.png": Image.fromarray(GREY),
    "grey16.png": Image.fromarray(GREY.astype(np.uint16) * 257),
    "grey16.tiff": Image.fromarray(GREY.astype(np.uint16) * 257),
}


@pytest.mark.parametrize("name", FILES)
def test_every_mode_decodes_from_a_path_bytes_and_pillow(name):
    FILES[name].save(name, quality=95)
    expected = np.dstack([GREY] * 3) if "grey" in name else RAMP
    for given in name, Path(name).read_bytes(), Image.open(name):
        assert np.abs(decode(given, 3).astype(int) - expected).mean() < 3
        assert np.abs(decode(given, 1)[..., 0].astype(int) - GREY).mean() < 3


def test_every_mode_goes_through_train_evaluate_and_predict(cli, photo_model):
    for label in "ab":
        Path("set", label).mkdir(parents=True)
        for name, image in FILES.items():
            image.save(f"set/{label}/{name}")
    cli("train", "--data", "set", "--epochs", 1)
    assert calwrap.evaluate(photo_model, data="set")["sets"]["T0"]["n"] == 16
    assert cli("predict", photo_model, "set").stdout.count("set/") == 16


def test_16_bit_mid_grey_is_not_white():
    mid = np.full((4, 4), 32768, np.uint16)
    assert decode(mid, 1).max() == decode(Image.fromarray(mid), 3).max() == 128


@pytest.mark.parametrize("suffix", ["png", "jpg", "tiff"])
def test_a_phone_photo_is_turned_upright(photo_model, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    UPRIGHT.transpose(Image.Transpose.ROTATE_90).save(path := Path(f"turned.{suffix}"), exif=exif, quality=95)
    assert verify(path) == RAMP.shape and np.abs(decode(path, 3).astype(int) - RAMP).mean() < 2
    out = calwrap.Predictor(photo_model).predict([RAMP, path, Image.open(path)])
    np.testing.assert_allclose(out["logits"][1:], out["logits"][[0, 0]], atol=0.2 if suffix == "jpg" else 1e-5)


def test_clutter_is_ignored_and_names_survive(tmp_path):
    write_folders(tmp_path / "set", ["10", "2", "1", "__MACOSX", ".ipynb_checkpoints"], 3)
    for clutter in ".DS_Store", "1/Thumbs.db", "1/._0.jpg", "2/.ipynb_checkpoints/0.png":
        (tmp_path / "set" / clutter).parent.mkdir(exist_ok=True)
        (tmp_path / "set" / clutter).write_text("not an image")
    assert (load("set").classes, len(load("set").split("all"))) == (("1", "2", "10"), 9)
    assert load(write_folders(tmp_path / "more", ["cre\u0300me bru\u0302le\u0301e", "a b"], 1)).classes == (
        "a b",
        "crème brûlée",
    )


def test_a_truncated_jpeg_is_named_before_any_work(cli, photo_model, photos, empty_cache):
    shutil.copytree(photos, "set")
    UPRIGHT.resize((300, 200)).save("set/b/cut.jpg")
    Path("set/b/cut.jpg").write_bytes(Path("set/b/cut.jpg").read_bytes()[:1500])
    assert "epoch" not in cli("train", "--data", "set", fails="cut.jpg cannot be read").stderr
    cli("wrap", photo_model, "--data", "set", "--out", "m.onnx", fails="cut.jpg cannot be read")
    assert not list(empty_cache.glob("*.h5"))


@pytest.mark.parametrize(("size", "message"), [((9000, 9000), "over the limit"), ((1, 900), "times the other")])
def test_an_image_past_the_limits_is_refused_from_its_header(size, message):
    Path("big.ppm").write_bytes(b"P5 %d %d 255 " % size)
    with pytest.raises(ValueError, match=message):
        decode("big.ppm", 3)
