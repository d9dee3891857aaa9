"""Wrappers for private torch operators. Each falls back to a public operator if the private one is unusable."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.backends.cuda import SDPAParams, can_use_flash_attention

_DEFAULT_ROW_COUNT = 64
_MIN_ONEDNN_WEIGHT_SIZE = 128 * 128  # oneDNN takes 3 ms to compile each new shape, far longer than a smaller matmul


def _apply_onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def _pack_weight(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight, _DEFAULT_ROW_COUNT)


@cache
def has_onednn(dtype: torch.dtype = torch.float32) -> bool:
    """Return whether a oneDNN matmul in `dtype` gives the correct result on this CPU."""
    if not (torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")):
        return False
    ones = torch.ones(2, 2, dtype=dtype, device="cpu")
    try:
        return all(torch.equal(_apply_onednn_linear(ones, weight), 2 * ones) for weight in (ones, _pack_weight(ones)))
    except (AttributeError, RuntimeError):
        return False


class _OneDNNMatmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _apply_onednn_linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None, Tensor | None]:
        x, weight = ctx.saved_tensors
        rows, x = grad.reshape(-1, grad.shape[-1]), x.reshape(-1, x.shape[-1])
        weight_grad = None
        if ctx.needs_input_grad[1]:
            # The first operand is copied to row-major order, so pass the narrower tensor first.
            is_narrow = rows.shape[1] <= x.shape[1]
            weight_grad = _apply_onednn_linear(rows.T, x.T) if is_narrow else _apply_onednn_linear(x.T, rows.T).T
        return _apply_onednn_linear(grad, weight.T), weight_grad, rows.sum(0) if ctx.needs_input_grad[2] else None


def apply_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return `functional.linear(x, weight, bias)`, using oneDNN for fp32 on a CPU where it is faster."""
    is_cpu_fp32 = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    is_large = weight.numel() >= _MIN_ONEDNN_WEIGHT_SIZE
    if is_cpu_fp32 and is_large and not torch.compiler.is_compiling() and x.numel() and _is_onednn_faster():
        return _OneDNNMatmul.apply(x, weight, bias)
    return nn.functional.linear(x, weight, bias)


@cache
def _is_onednn_faster() -> bool:
    """Return whether oneDNN's fp32 matmul is faster than MKL's, the default: twice as fast on AMD with AVX-512.

    With only AVX2, MKL is faster. On Intel the forward passes tie, and MKL computes a weight gradient twice as fast.
    """
    cpu_name = torch.cpu.get_capabilities().get("cpu_name", "") if hasattr(torch.cpu, "get_capabilities") else ""
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and "Intel" not in cpu_name and has_onednn()


class PackedLinear(nn.Module):
    """A linear layer for CPU inference whose weights are prepacked in oneDNN's layout.

    A decoding step has few rows, so reordering the weights on each call would cost as much as the matmul.
    """

    weight = None  # T5's feed-forward block reads this attribute

    def __init__(self, layer: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self.packed = _pack_weight(layer.weight.detach().to(dtype))
        self.bias = None if layer.bias is None else layer.bias.detach().to(dtype, copy=True)

    def forward(self, x: Tensor) -> Tensor:
        return _apply_onednn_linear(x.to(self.packed.dtype), self.packed, self.bias)


class PackedHeads:
    """Per-head linear layers for CPU inference, from [rows, heads, inputs] to [rows, heads, outputs].

    `bmm` would reorder the weights on each call. oneDNN can prepack convolution weights, and a 1x1 convolution with one
    group per head is the same matmul. The packed layout may depend on `rows`, so every call must pass that many rows:
    with only AVX2, any other count is 30 times as slow.
    """

    def __init__(self, weights: Tensor, rows: int) -> None:
        """Pack `weights` [heads, outputs, inputs] for inputs with `rows` rows."""
        self.heads, _, inputs = weights.shape
        self.layout = ([0, 0], [1, 1], [1, 1], self.heads)  # padding, stride, dilation and groups
        filters, image_shape = weights.reshape(-1, inputs, 1, 1), [1, self.heads * inputs, 1, rows]
        self.packed = torch.ops.mkldnn._reorder_convolution_weight(filters, *self.layout, image_shape)

    def __call__(self, x: Tensor) -> Tensor:
        image = x.reshape(1, 1, len(x), -1).permute(0, 3, 1, 2)
        result = torch.ops.mkldnn._convolution_pointwise.default(image, self.packed, None, *self.layout, "none", [], "")
        return result.permute(0, 2, 3, 1).reshape(len(x), self.heads, -1)


@cache
def has_packed_heads(dtype: torch.dtype) -> bool:
    """Return whether `PackedHeads` gives the correct result in `dtype` on this CPU."""
    ones = torch.ones(2, 2, 2, dtype=dtype, device="cpu")
    try:
        return has_onednn(dtype) and torch.equal(PackedHeads(ones, 2)(ones), 2 * ones)
    except (AttributeError, RuntimeError):
        return False


def make_per_head_matmul(weights: Tensor, rows: int) -> Callable[[Tensor], Tensor]:
    """Return a `PackedHeads` for `weights` if it is supported, or else an equivalent function that uses `bmm`."""
    if has_packed_heads(weights.dtype):
        return PackedHeads(weights, rows)
    return lambda x: torch.bmm(x.transpose(0, 1), weights.mT).transpose(0, 1)


class Int8Linear(nn.Module):
    """A linear layer for CPU inference with an int8 matmul and fp32 output.

    Weights and inputs are quantized per row, so a token's output does not depend on the rest of the batch.
    """

    def __init__(self, layer: nn.Linear, qmax: int | None = None) -> None:
        super().__init__()
        weight, scales = quantize_int8(layer.weight.detach().float(), qmax or get_int8_qmax())
        self.packed = torch.ops.onednn.qlinear_prepack(weight, [_DEFAULT_ROW_COUNT, layer.in_features])
        self.scales, self.zeros = scales.flatten(), torch.zeros(len(scales), dtype=torch.int64)
        self.bias = None if layer.bias is None else layer.bias.detach().float().clone()

    def forward(self, x: Tensor) -> Tensor:
        return self.multiply_quantized_input(*_quantize_input(x))

    def multiply_quantized_input(self, unsigned: Tensor, scales: Tensor) -> Tensor:
        output = torch.ops.onednn.qlinear_pointwise.default(
            unsigned, 1.0, 128, self.packed, self.scales, self.zeros, None, 1.0, 0, torch.float32, "none", [], ""
        )
        return output.mul_(scales) if self.bias is None else torch.addcmul(self.bias, output, scales, out=output)


def apply_linear_layers(x: Tensor, *layers: nn.Module) -> list[Tensor]:
    """Return each layer's output for `x`. If all `layers` are int8, `x` is quantized only once."""
    int8_layers = [layer for layer in layers if isinstance(layer, Int8Linear)]
    if len(int8_layers) < len(layers):
        return [layer(x) for layer in layers]
    unsigned, scales = _quantize_input(x)
    return [layer.multiply_quantized_input(unsigned, scales) for layer in int8_layers]


def _quantize_input(x: Tensor) -> tuple[Tensor, Tensor]:
    """Quantize `x` to uint8 with zero point 128 (by flipping the sign bit), as oneDNN's fast kernels require."""
    signed, scales = quantize_int8(x.float())
    return signed.view(torch.uint8).bitwise_xor_(128), scales


def quantize_int8(x: Tensor, qmax: int = 127) -> tuple[Tensor, Tensor]:
    """Quantize each row of `x` symmetrically to [-qmax, qmax]; return the int8 values and the per-row scales."""
    scales = torch.maximum(x.amax(-1, keepdim=True), -x.amin(-1, keepdim=True)).div_(qmax).clamp_(min=1e-30)
    return (x * scales.reciprocal()).round_().to(torch.int8), scales


def get_int8_qmax() -> int:
    """Return 127, or 63 on a CPU without VNNI, where 16-bit sums of two products overflow with 8-bit weights."""
    return 127 if _supports_int8_weights(127) else 63


def has_int8() -> bool:
    return _supports_int8_weights(get_int8_qmax())


@cache
def _supports_int8_weights(qmax: int) -> bool:
    """Return whether `Int8Linear` gives the correct result on this CPU for weights up to `qmax`."""
    if not has_onednn():
        return False
    layer = nn.utils.skip_init(nn.Linear, 64, 64, bias=False, device="cpu")
    nn.init.ones_(layer.weight)
    try:
        return torch.allclose(Int8Linear(layer, qmax)(torch.ones(64, 64)), torch.tensor(64.0))
    except (AttributeError, RuntimeError):
        return False


@cache
def has_native_bf16() -> bool:
    """Return whether this CPU has bf16 instructions. On other CPUs oneDNN emulates bf16, more slowly than fp32."""
    return getattr(torch.cpu, "_is_avx512_bf16_supported", bool)() and has_onednn(torch.bfloat16)


def pack_linear(layer: nn.Linear, int8: bool = False) -> nn.Module:
    """Return `layer` as an `Int8Linear` if `int8`, else as a `PackedLinear` if supported, else unchanged."""
    if int8:
        return Int8Linear(layer)
    dtype = layer.weight.dtype
    return PackedLinear(layer, dtype) if layer.weight.is_cpu and has_onednn(dtype) else layer


def get_weight_version(weight: Tensor) -> tuple[int, int]:
    """Return a key that changes when `weight` is replaced or modified. Inference tensors do not track writes."""
    return weight.data_ptr(), 0 if weight.is_inference() else weight._version


def has_flash(query: Tensor, key: Tensor, value: Tensor, dropout: float) -> bool:
    """Return whether torch and the GPU support flash attention for these [tokens, heads, head_size] inputs."""
    # torch's check accepts any head size, since its public function pads to a multiple of 8. The kernel does not pad.
    if query.shape[-1] % 8 or not hasattr(torch.ops.aten, "_flash_attention_forward"):
        return False
    query, key, value = (x.transpose(0, 1)[None] for x in (query, key, value))
    return can_use_flash_attention(SDPAParams(query, key, value, None, dropout, False, False))


def run_flash_attention(rows: list[Tensor], bounds: Tensor, max_length: int, scaling: float, dropout: float) -> Tensor:
    """Return per-sequence attention for `rows`: the query, key and value, each [tokens, heads, head_size].

    This calls the kernel of `torch.nn.attention.varlen.varlen_attn` directly, because that function has no dropout.
    """
    return torch.ops.aten._flash_attention_forward(
        *rows, bounds, bounds, max_length, max_length, dropout, False, False, scale=scaling
    )[0]
