"""Q-networks. Each takes a batch of observations as the env gives them."""

from itertools import pairwise

import torch
from torch import nn

# The least that leaves a pixel after the three convolutions: 36 -> 8 -> 3 -> 1.
_MIN_SIDE_PIXELS = 36


def vector_network(size: int, num_actions: int, hidden_size: int, hidden_layers: int) -> nn.Module:
    sizes = [size, *[hidden_size] * hidden_layers]
    hidden = [part for pair in pairwise(sizes) for part in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*hidden, nn.Linear(sizes[-1], num_actions))


def image_network(shape: tuple[int, ...], num_actions: int) -> nn.Module:
    """The network of Mnih et al. (2015). The channels are the shorter of the two outer axes."""
    channels_last = shape[2] < shape[0]
    channels, height, width = (shape[2], *shape[:2]) if channels_last else shape
    if min(height, width) < _MIN_SIDE_PIXELS:
        raise ValueError(
            f"Images must be at least {_MIN_SIDE_PIXELS}x{_MIN_SIDE_PIXELS} pixels, and those of "
            f"shape {shape} are {height}x{width}. Enlarge them with gymnasium's "
            "ResizeObservation, or make vectors of them with FlattenObservation."
        )
    features = nn.Sequential(
        Scale(channels_last),
        *(nn.Conv2d(channels, 32, 8, stride=4), nn.ReLU()),
        *(nn.Conv2d(32, 64, 4, stride=2), nn.ReLU()),
        *(nn.Conv2d(64, 64, 3), nn.ReLU()),
        nn.Flatten(),
    )
    size = features(torch.zeros(1, *shape, dtype=torch.uint8)).shape[1]
    return nn.Sequential(*features, nn.Linear(size, 512), nn.ReLU(), nn.Linear(512, num_actions))


class Scale(nn.Module):
    """Bytes to floats in [0, 1], channels first. As a layer, so that only bytes go to the card."""

    def __init__(self, channels_last: bool) -> None:
        super().__init__()
        self._channels_last = channels_last

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return (images.permute(0, 3, 1, 2) if self._channels_last else images) / 255
