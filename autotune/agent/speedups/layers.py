"""Quicker calls of a ``Sequential`` that holds only plain layers, with no hooks.

Its ``forward`` stays as it is, since TorchScript compiles that from its source.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .checked import Unsupported, checked

# They have no state but their weights, and draw no random numbers.
_PLAIN_LAYERS = (
    *("Linear", "Conv2d", "LayerNorm", "MaxPool2d", "Flatten", "Identity"),
    *("ReLU", "Tanh", "ELU", "LeakyReLU", "SiLU", "GELU", "Mish", "Sigmoid", "Softmax"),
)
_LEAST_IMAGES = 16  # converting the weights costs more than fewer gain


def call_layers_directly(torch: Any) -> None:
    layers_of, dense, linear = _plain_layers(torch), torch.nn.Linear, torch.nn.functional.linear
    tanh, relu = torch.nn.Tanh, torch.nn.ReLU

    def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
        layers, values = layers_of(self, arguments, keywords), arguments[0]
        for layer in layers:
            kind = type(layer)
            if kind is dense and "weight" in (weights := layer._parameters) and "bias" in weights:
                values = linear(values, weights["weight"], weights["bias"])
            elif kind is tanh:
                values = values.tanh()
            elif kind is relu:
                values = values.relu_() if layer.inplace else values.relu()
            else:
                values = layer.forward(values)
        return values

    _replace_call(torch, "layers", call, layers_of, checks_backward=False)


def convolve_channels_last(torch: Any) -> None:
    """Only the images are converted, and back again, so the weights and the script see nothing."""
    layers_of, convolution = _plain_layers(torch), torch.nn.Conv2d

    def require(network: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        if type(next(iter(network._modules.values()), None)) is not convolution:
            raise Unsupported
        layers_of(network, arguments, keywords)
        images = arguments[0]
        is_plain = images.is_cpu and images.dtype is torch.float32 and images.is_contiguous()
        if not is_plain or images.requires_grad or images.ndim != 4 or len(images) < _LEAST_IMAGES:
            raise Unsupported

    def forward(layer: Any, values: Any) -> Any:
        if type(layer) is convolution:
            # The way back through these views gives the gradient its usual layout.
            weight = layer.weight.flatten().view_as(layer.weight)
            return layer._conv_forward(values, weight, layer.bias)
        if type(layer) is not torch.nn.Sequential:
            return layer.forward(values)
        for each in layer:
            values = forward(each, values)
        return values

    def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
        require(self, arguments, keywords)
        images = arguments[0].contiguous(memory_format=torch.channels_last)
        return forward(self, images).contiguous()

    _replace_call(torch, "channels_last", call, require, checks_backward=True)


def _usual_call(torch: Any) -> Callable[..., Any]:
    """It looks up the base class's call each time, since tracers replace that for a while."""

    def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
        return super(torch.nn.Sequential, self).__call__(*arguments, **keywords)

    usual: Callable[..., Any] = vars(torch.nn.Sequential).get("__call__", call)
    return usual


def _plain_layers(torch: Any) -> Callable[..., Any]:
    """Makes the function that gives the layers of a call, or else leaves it to torch."""
    kinds = {getattr(torch.nn, name) for name in (*_PLAIN_LAYERS, "Sequential")}
    sequential, tensor, shared = torch.nn.Sequential, torch.Tensor, torch.nn.modules.module
    names = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
    global_hooks = [getattr(shared, f"_global_{name}") for name in names]
    is_tracing = torch._C._get_tracing_state  # a trace records each layer's own call

    def layers_of(network: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        is_plain = type(network) is sequential and len(arguments) == 1 and not keywords
        if not (is_plain and type(arguments[0]) is tensor) or any(global_hooks) or is_tracing():
            raise Unsupported
        layers = network._modules.values()
        for layer in (network, *layers):
            attributes = layer.__dict__
            if (
                type(layer) not in kinds
                or attributes["_forward_hooks"]
                or attributes["_forward_pre_hooks"]
                or attributes["_backward_hooks"]
                or attributes["_backward_pre_hooks"]
                or "forward" in attributes
                or "_compiled_call_impl" in attributes
            ):
                raise Unsupported
            if type(layer) is sequential and layer is not network:
                layers_of(layer, arguments, keywords)
        return layers

    return layers_of


def _replace_call(
    torch: Any,
    name: str,
    quick: Callable[..., Any],
    require: Callable[..., Any],
    checks_backward: bool,
) -> None:
    """``require`` raises Unsupported for the calls that ``quick`` does not take."""

    def rehearse(function: Callable[..., Any], self: Any, *arguments: Any, **keywords: Any) -> Any:
        require(self, arguments, keywords)
        # These hooks hide the rehearsal from the script's own, as under activation checkpointing.
        with torch.autograd.graph.saved_tensors_hooks(torch.detach, lambda saved: saved):
            outputs = function(self, arguments[0].detach().clone())
            if not (checks_backward and outputs.requires_grad):
                return {"outputs": [outputs]}
            weights = [w for w in self.parameters() if w.requires_grad and not w._backward_hooks]
            gradients = torch.autograd.grad(outputs, weights, outputs.detach()) if weights else ()
        return {"outputs": [outputs], "backward pass": list(gradients)}

    torch.nn.Sequential.__call__ = checked(torch, name, _usual_call(torch), quick, rehearse)
