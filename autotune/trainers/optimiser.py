"""Gradient updates on weights that lie in one flat tensor.

Zeroing, clipping, adding up over ranks, Adam, and a copy to the target network or to an actor
are then one call each, however many layers there are. None of them makes the host wait.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.optim.adam import adam

from autotune.trainers.device import REHEARSALS, compiled
from autotune.trainers.ranks import Rank

# Of a batch: this rank's part of the loss, and then anything else that the trainer wants back.
Loss = Callable[..., tuple[torch.Tensor, ...]]

_Tensors = list[torch.Tensor]
_State = tuple[_Tensors, _Tensors, _Tensors, _Tensors, _Tensors, _Tensors]

_ALIGNMENT_FLOATS = 64  # kernels are slower on a tensor that starts off a boundary


def flatten(network: nn.Module) -> torch.Tensor:
    """Move the network's weights into one tensor, and return that."""
    device = next(network.parameters()).device
    flat = torch.zeros(sum(map(_aligned_size, network.parameters())), device=device)
    for parameter, view in _views(network, flat):
        parameter.data = view.copy_(parameter.data)
    return flat


class Optimiser:
    """Fused Adam. A ``max_grad_norm`` of 0 does not clip."""

    def __init__(
        self,
        network: nn.Module,
        loss: Loss,
        rank: Rank,
        learning_rate: float,
        max_grad_norm: float = 0.0,
    ) -> None:
        self.weights = flatten(network.to(rank.device))
        rank.take_the_firsts(self.weights)
        self._gradient, mean, square = (torch.zeros_like(self.weights) for _ in range(3))
        for parameter, view in _views(network, self._gradient):
            parameter.grad = view
        steps = torch.zeros((), device=rank.device)
        self._state: _State = ([self.weights], [self._gradient], [mean], [square], [], [steps])
        self._loss, self._rank, self._max_grad_norm = loss, rank, max_grad_norm
        self._learning_rate = learning_rate

    def compile(self, *batch: Any) -> None:
        """Compile the loss and its gradient now, for batches like this one. No weight changes."""
        self._loss = compiled(self._loss, self._rank.device)
        for _ in range(REHEARSALS):
            results = self._loss(*batch)  # kept alive as in an update, or CUDA records it again
            results[0].backward()

    def update(self, *batch: Any) -> tuple[torch.Tensor, ...]:
        """What the loss function gave."""
        self._gradient.zero_()
        results = self._loss(*batch)
        results[0].backward()
        self._rank.add_up(self._gradient)
        excess = None  # Adam divides by it as it reads the gradient
        if self._max_grad_norm:
            excess = torch.linalg.vector_norm(self._gradient).div_(self._max_grad_norm).clamp_(1)
        adam(
            *self._state,
            fused=True,
            grad_scale=excess,
            lr=self._learning_rate,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            weight_decay=0.0,
            amsgrad=False,
            maximize=False,
        )
        return results


def _views(network: nn.Module, flat: torch.Tensor) -> Iterator[tuple[nn.Parameter, torch.Tensor]]:
    start = 0
    for parameter in network.parameters():
        yield parameter, flat.as_strided(parameter.shape, parameter.stride(), start)
        start += _aligned_size(parameter)


def _aligned_size(parameter: torch.Tensor) -> int:
    return _ALIGNMENT_FLOATS * math.ceil(parameter.numel() / _ALIGNMENT_FLOATS)
