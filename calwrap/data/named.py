"""The data sets that --data knows by name."""

from dataclasses import dataclass

DIGITS = tuple("0123456789")
CLOTHES = (
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
)


@dataclass(frozen=True)
class Named:
    megabytes: int = 0  # of its download
    torchvision: str | None = None  # the class that downloads and reads it
    folder: str | None = None  # where that class, or the wilds package, puts it
    classes: tuple[str, ...] | None = None  # for layouts that store no names
    validation_share: float = 0.15


NAMED = {
    "digits": Named(classes=DIGITS),
    "mnist": Named(12, "MNIST", "MNIST", DIGITS, 0.25),
    "fashion-mnist": Named(31, "FashionMNIST", "FashionMNIST", CLOTHES, 0.25),
}
