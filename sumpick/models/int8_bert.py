"""The int8 backend of `apply_layers`: an ONNX Runtime graph, which is 1.2 to 1.4 times as fast as torch's int8."""

from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from sumpick.models.adapters import merge_adapters
from sumpick.models.bert import apply_layers
from sumpick.runtime.kernels import get_int8_qmax, quantize_int8

_CONTRIB_DOMAIN = "com.microsoft"
_INPUT_NAME = "embedded"
# GELU(x) is within 0.021 of SiLU(1.702 x) / 1.702, and both factors can be folded into the weights. ONNX Runtime's
# SiLU (QuickGelu with alpha 1) is three times as fast as its GELU.
_GELU_SLOPE = 1.702


class Int8Layers:
    """A quantized snapshot of a model's layers. Each call is single-threaded, so that calls can run concurrently."""

    def __init__(self, model: Any) -> None:
        builder, options = _GraphBuilder(), onnxruntime.SessionOptions()
        # The graph reads each layer's `weight`, which excludes its adapters.
        graph = builder.serialize_model(apply_layers(merge_adapters(model), _INPUT_NAME, builder))
        options.intra_op_num_threads = 1
        options.enable_mem_pattern = False  # it would replan memory for each sequence length
        # The fused Add and LayerNormalization is five times as slow as the separate operators.
        self.session = onnxruntime.InferenceSession(
            graph, options, ["CPUExecutionProvider"], disabled_optimizers=["SkipLayerNormFusion"]
        )

    def __call__(self, embeddings: Tensor, lengths: list[int]) -> Tensor:
        """Return the last hidden states [tokens, hidden_size]. Each sequence is quantized independently."""
        sequences = np.split(embeddings.float().numpy(), np.cumsum(lengths)[:-1])
        states = [self.session.run(None, {_INPUT_NAME: sequence[None]})[0][0] for sequence in sequences]
        return torch.from_numpy(np.concatenate(states))


class _GraphBuilder:
    """`Operations` that append ONNX nodes. Inputs and results are the names of graph values."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.pending_scales: dict[str, float] = {}  # by value name; the next linear layer folds it into its weights

    def compute_attention(self, block: Any, x: str, head_count: int) -> str:
        layers = (block.query, block.key, block.value)
        weight, scales = quantize_int8(torch.cat([layer.weight.detach() for layer in layers]), get_int8_qmax())
        bias = self._add_constant(torch.cat([layer.bias for layer in layers]))
        quantized, scale, zero = (f"{x}_{suffix}" for suffix in ("bytes", "scale", "zero"))
        self.nodes.append(helper.make_node("DynamicQuantizeLinear", [x], [quantized, scale, zero]))
        inputs = (quantized, self._add_constant(weight.T), bias, scale, self._add_constant(scales.flatten()), "", zero)
        return self._add_node("QAttention", *inputs, domain=_CONTRIB_DOMAIN, num_heads=head_count)

    def apply_intermediate(self, block: Any, x: str) -> str:
        x = self._add_linear(block.dense, x, _GELU_SLOPE)
        x = self._add_node("QuickGelu", x, domain=_CONTRIB_DOMAIN, alpha=1.0)
        self.pending_scales[x] = 1 / _GELU_SLOPE
        return x

    def apply_output(self, block: Any, x: str, residual: str) -> str:
        total, norm = self._add_node("Add", self._add_linear(block.dense, x), residual), block.LayerNorm
        weight, bias = self._add_constant(norm.weight), self._add_constant(norm.bias)
        return self._add_node("LayerNormalization", total, weight, bias, epsilon=norm.eps)

    def serialize_model(self, output_name: str) -> bytes:
        source, result = (helper.make_tensor_value_info(x, TensorProto.FLOAT, None) for x in (_INPUT_NAME, output_name))
        graph = helper.make_graph(self.nodes, "layers", [source], [result], self.constants)
        versions = [helper.make_opsetid("", 17), helper.make_opsetid(_CONTRIB_DOMAIN, 1)]
        return helper.make_model(graph, ir_version=9, opset_imports=versions).SerializeToString()

    def _add_linear(self, layer: nn.Linear, x: str, output_scale: float = 1.0) -> str:
        scale = self.pending_scales.get(x, 1.0) * output_scale
        weight, scales = quantize_int8(layer.weight.detach() * scale, get_int8_qmax())
        bias = self._add_constant(layer.bias * output_scale)
        inputs = (x, self._add_constant(weight.T), self._add_constant(scales.flatten()), "", bias)
        return self._add_node("DynamicQuantizeMatMul", *inputs, domain=_CONTRIB_DOMAIN)

    def _add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"step{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def _add_constant(self, values: Tensor) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(values.detach().contiguous().numpy(), name))
        return name
