"""The networks that --arch names."""

import contextlib
import functools
import itertools
import sys
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from calwrap.schema.errors import CalwrapError, make_missing_extra_error, summarise_error
from calwrap.schema.flags import Flag

HEAD_DROPOUT = 0.2  # the share of an embedding's values that are dropped in training
SMALL_CNN = "small-cnn"
TIMM = "timm:"  # the prefix of a network from the timm package
ENCODER = "hf:"  # a frozen encoder of texts or images, of which only the head is built here
DEFAULT_TEXT_ENCODER = ENCODER + "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_IMAGE_ENCODER = ENCODER + "facebook/dinov2-small"


@dataclass(frozen=True)
class Architecture:
    """Everything that it takes to build the same network again."""

    name: str
    classes: int
    shape: tuple[int, int, int]  # channels, height, width
    small_stem: bool = False  # a 3×3 first convolution and no first pooling, for images of 32 pixels or less


class GreyToColour(nn.Module):
    """A layer that repeats a grey image's one channel three times, for a network that expects RGB."""

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return torch.cat([images] * 3, 1)


class EmbeddingHead(nn.Module):
    """A linear layer on embeddings, which it first centres and brings to a deviation of 1."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.centre = nn.Buffer(torch.zeros(width))
        self.scale = nn.Buffer(torch.ones(()))
        self.dropout = nn.Dropout(HEAD_DROPOUT)
        self.linear = nn.Linear(width, classes)
        nn.init.zeros_(self.linear.weight)

    def standardise(self, embeddings: torch.Tensor) -> None:
        """Set the centre and the scale from the training rows' embeddings."""
        self.centre.copy_(embeddings.flatten(1).mean(0))
        self.scale.copy_((embeddings.flatten(1) - self.centre).std().clamp(min=1e-6))

    @torch.no_grad()
    def compute_affine_map(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights, as [width, classes], and the bias that give the logits from a plain embedding."""
        weights = self.linear.weight.double().T / self.scale
        bias = self.linear.bias - self.centre.double() @ weights
        return weights.cpu().numpy(), bias.cpu().numpy()

    def forward(self, embeddings: torch.Tensor) -> torch.Tensor:
        return self.linear(self.dropout((embeddings.flatten(1) - self.centre) / self.scale))


def check_name(name: str, pretrained: bool) -> None:
    """Refuse an unknown architecture, or pretrained weights for one that has none."""
    if name == SMALL_CNN:
        if pretrained:
            advice = f"{Flag('arch', 'resnet18')} with {Flag('pretrained', True)}"
            raise CalwrapError(f"{SMALL_CNN} has no pretrained weights. Try {advice}.")
    elif not name.startswith((TIMM, ENCODER)):
        from torchvision import models

        if name not in models.list_models(models):
            raise CalwrapError(
                f'There is no architecture "{name}". Use {SMALL_CNN}, timm:NAME, or a torchvision classifier '
                "such as resnet18, resnet34, densenet121, vgg16_bn or mobilenet_v3_small."
            )


def build(architecture: Architecture, pretrained: bool = False) -> nn.Module:
    """Return a new network of this architecture, with random weights or its published ones."""
    if architecture.name == SMALL_CNN:
        return build_small_cnn(architecture)
    if architecture.name.startswith(ENCODER):
        return EmbeddingHead(architecture.shape[0], architecture.classes)
    make = _build_timm if architecture.name.startswith(TIMM) else _build_torchvision
    try:
        with contextlib.redirect_stdout(sys.stderr):
            network = make(architecture, pretrained)
    except (OSError, RuntimeError) as error:
        what = "fetch the pretrained weights of" if pretrained else "build"
        raise CalwrapError(f"Cannot {what} {architecture.name}: {summarise_error(error)}.") from error
    if architecture.small_stem:
        _shrink_stem(network)
    return nn.Sequential(GreyToColour(), network) if architecture.shape[0] == 1 else network


def check_fits(network: nn.Module, architecture: Architecture) -> None:
    """Refuse a network that cannot run on images of the architecture's size."""
    try:
        with torch.no_grad():
            network.eval()(torch.zeros(2, *architecture.shape))
    except (RuntimeError, AssertionError, ValueError) as error:
        _, height, width = architecture.shape
        raise CalwrapError(
            f"{architecture.name} cannot take images of {width}×{height} pixels ({summarise_error(error)}). "
            f"Pass a {Flag('size')} that it can take, such as 224."
        ) from error


def skip_padding(network: nn.Module) -> None:
    """Have 3×3 convolutions of up to 2×2 pixels run as one product of matrices, which gives the same result.

    An ImageNet network on 32-pixel images ends in such maps, where a CPU spends most of its time on the padding.
    """

    def forward(layer: nn.Conv2d, images: torch.Tensor) -> torch.Tensor:
        count, channels, height, width = images.shape
        if max(height, width) > 2:
            return nn.Conv2d.forward(layer, images)
        rows = range(0, height, layer.stride[0])
        columns = range(0, width, layer.stride[1])
        # For each pixel of the output and each of the image, which of the kernel's nine places joins the two.
        pairs = itertools.product(rows, columns, range(height), range(width))
        places = torch.tensor([3 * (1 + y - row) + 1 + x - column for row, column, y, x in pairs])
        kernel = layer.weight.permute(0, 2, 3, 1).flatten(1, 2)
        matrix = kernel.index_select(1, places).view(-1, height * width * channels)
        result = nn.functional.linear(images.permute(0, 2, 3, 1).flatten(1), matrix)
        result = result.view(count, -1, len(rows), len(columns)).contiguous(memory_format=torch.channels_last)
        return result if layer.bias is None else result + layer.bias.view(-1, 1, 1)

    for layer in network.modules():
        if _is_plain_3x3_convolution(layer):
            layer.forward = functools.partial(forward, layer)  # type: ignore[arg-type]


def _is_plain_3x3_convolution(layer: nn.Module) -> bool:
    """Return whether a layer is a 3×3 convolution with one pixel of zero padding, no dilation and no groups."""
    if type(layer) is not nn.Conv2d:
        return False
    is_padded = layer.padding == (1, 1) and layer.padding_mode == "zeros"
    return is_padded and layer.kernel_size == (3, 3) and layer.dilation == (1, 1) and layer.groups == 1


def build_small_cnn(architecture: Architecture) -> nn.Module:
    """Return calwrap's own network: at least three convolutions, which halve the image to 4 pixels or less."""
    channels, height, width = architecture.shape
    layers: list[nn.Module] = []
    depth = 0
    while depth < 3 or max(height, width) > 4:
        wider = min(16 * 2**depth, 128)
        halve = max(height, width) > 4
        # A strided stem, and pooling before batch norm, spare a CPU the largest feature maps.
        strided = depth == 0 and min(height, width) >= 16
        kernel = 5 if strided else 3
        stride = 2 if strided else 1
        layers.append(nn.Conv2d(channels, wider, kernel, stride, kernel // 2, bias=False))
        if halve and not strided:
            layers.append(nn.MaxPool2d((min(2, height), min(2, width)), ceil_mode=True))
        if halve:
            height = (height + 1) // 2
            width = (width + 1) // 2
        layers += [nn.BatchNorm2d(wider), nn.ReLU(inplace=True)]
        channels = wider
        depth += 1
    head = [nn.Linear(channels * height * width, 128), nn.ReLU(inplace=True), nn.Linear(128, architecture.classes)]
    return nn.Sequential(*layers, nn.Flatten(), *head)


def _build_torchvision(architecture: Architecture, pretrained: bool) -> nn.Module:
    """Return a torchvision classifier. Pretrained weights are loaded into every layer whose shape they fit."""
    from torchvision.models import get_model

    name = architecture.name
    plain = {"aux_logits": False, "init_weights": True} if name in ("googlenet", "inception_v3") else {}
    network = get_model(name, num_classes=architecture.classes, **plain)
    if pretrained:
        shapes = {key: value.shape for key, value in network.state_dict().items()}
        trained = get_model(name, weights="DEFAULT").state_dict()
        fitting = {key: value for key, value in trained.items() if value.shape == shapes.get(key)}
        network.load_state_dict(fitting, strict=False)
    return network


def _build_timm(architecture: Architecture, pretrained: bool) -> nn.Module:
    """Return a classifier from the timm package."""
    try:
        import timm
    except ImportError as error:
        raise make_missing_extra_error(architecture.name, "timm") from error
    name = architecture.name.removeprefix(TIMM)
    if not timm.is_model(name):
        raise CalwrapError(f'timm has no model "{name}". timm.list_models() gives the names.')
    return timm.create_model(name, pretrained=pretrained, num_classes=architecture.classes)


def _shrink_stem(network: nn.Module) -> None:
    """Replace a 7×7 stem and the pooling after it, which would leave a small image 8 pixels across."""
    named = list(network.named_modules())
    name, first = next(((name, layer) for name, layer in named if isinstance(layer, nn.Conv2d)), ("", None))
    if first is None or first.kernel_size != (7, 7):
        return
    stem = nn.Conv2d(first.in_channels, first.out_channels, 3, padding=1, bias=False)
    nn.init.kaiming_normal_(stem.weight, mode="fan_out", nonlinearity="relu")
    network.set_submodule(name, stem)
    poolings = [name for name, layer in named if isinstance(layer, nn.MaxPool2d)]
    if poolings:
        network.set_submodule(poolings[0], nn.Identity())
