"""Shipped kernels in a Llama of transformers 5.

tilec.huggingface.swap(model)

Each module becomes a subclass of what it was, with the same name and parameters. So checkpoints,
hooks and whatever finds modules by name work as before.
"""

from typing import Any, TypeVar

import torch
from transformers.modeling_outputs import CausalLMOutputWithPast
from transformers.modeling_rope_utils import dynamic_rope_update
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.llama import modeling_llama as llama
from transformers.utils import can_return_tuple

from tilec import functional, kernels
from tilec._errors import ArgumentError

__all__ = ["swap"]
_Model = TypeVar("_Model", bound=torch.nn.Module)


def _turn_back(d_y: Any, positions: Any, frequencies: Any) -> Any:
    """A derived gradient would keep RoPE's input, which this has no need of."""
    return _turn(d_y, positions, -frequencies)


_turn = kernels.rope.fix(HEADS=8)  # which is as many as the keys often have
_rope = _turn.differentiable(backward=_turn_back)


def _is_plain(layer: torch.nn.Module) -> bool:
    """Whether nothing is lost by multiplying by a layer's weight, and not calling it."""
    hooks = layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks
    is_linear = type(layer) is torch.nn.Linear and type(layer.weight) is torch.nn.Parameter
    return is_linear and layer.bias is None and not any(hooks) and "forward" not in vars(layer)


class _Projections(torch.autograd.Function):
    """Several products of one input. Its gradient is added up by the products that find it."""

    @staticmethod
    def forward(ctx: Any, x: Any, *weights: Any) -> tuple[Any, ...]:
        ctx.save_for_backward(x, *weights)
        return tuple(torch.nn.functional.linear(x, weight) for weight in weights)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        x, *weights = ctx.saved_tensors
        rows, grads = x.flatten(0, -2), tuple(grad.flatten(0, -2) for grad in grads)
        d_x = grads[0] @ weights[0]
        for grad, weight in zip(grads[1:], weights[1:]):
            d_x.addmm_(grad, weight)
        wanted = ctx.needs_input_grad[1:]
        return d_x.view_as(x), *(g.T @ rows if w else None for g, w in zip(grads, wanted))


def _project(x: Any, *layers: Any) -> Any:
    if (
        x.requires_grad
        and all(map(_is_plain, layers))
        and not torch.is_autocast_enabled(x.device.type)
    ):
        return _Projections.apply(x, *(layer.weight for layer in layers))
    return [layer(x) for layer in layers]


class LlamaRMSNorm(llama.LlamaRMSNorm):
    def forward(self, hidden_states: Any, residual: Any = None) -> Any:
        """With a residual, it gives the norm of the sum, and the sum."""
        if residual is None:
            return functional.rms_norm(hidden_states, self.weight, self.variance_epsilon)
        return functional.add_rms_norm(hidden_states, residual, self.weight, self.variance_epsilon)


class LlamaMLP(llama.LlamaMLP):
    def forward(self, x: Any) -> Any:
        if self.config.hidden_act not in ("silu", "swish"):
            return super().forward(x)
        return self.down_proj(functional.swiglu(*_project(x, self.gate_proj, self.up_proj)))


class LlamaRotaryEmbedding(llama.LlamaRotaryEmbedding):
    @dynamic_rope_update
    def forward(self, x: Any, position_ids: Any) -> tuple[Any, Any, float]:
        """In place of tables of sines and cosines, what the kernel makes them from."""
        positions = position_ids.long().expand(x.shape[:2])
        return positions, self.inv_freq.to(x.device, torch.float32), self.attention_scaling


class LlamaAttention(llama.LlamaAttention):
    def forward(
        self,
        hidden_states: Any,
        position_embeddings: Any,
        attention_mask: Any = None,
        past_key_values: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, Any]:
        positions, frequencies, gain = position_embeddings
        projections = _project(hidden_states, self.q_proj, self.k_proj, self.v_proj)
        q, k, v = (each.unflatten(-1, (-1, self.head_dim)) for each in projections)
        q, k = (_rope(each, positions, frequencies) for each in (q, k))
        q, k, v = (each.transpose(1, 2) for each in (q, k, v))
        if past_key_values is not None:
            k, v = past_key_values.update(k, v, self.layer_idx)

        scale = self.scaling * gain * gain
        dropout = self.attention_dropout if self.training else 0.0
        way = self.config._attn_implementation
        is_plain = way == "sdpa" and attention_mask is None and not dropout
        fits = (
            q.dtype == k.dtype != torch.float32
            and q.shape[2] == k.shape[2]
            and self.head_dim <= 256
        )
        if is_plain and fits and kwargs.get("is_causal", self.is_causal):
            attended, weights = functional.attention(q, k, v, True, scale).transpose(1, 2), None
        else:
            attend = ALL_ATTENTION_FUNCTIONS.get_interface(way, llama.eager_attention_forward)
            attended, weights = attend(
                self, q, k, v, attention_mask, dropout=dropout, scaling=scale, **kwargs
            )
        return self.o_proj(attended.flatten(2)), weights


class LlamaDecoderLayer(llama.LlamaDecoderLayer):
    def forward(self, hidden_states: Any, **kwargs: Any) -> Any:
        attended, _ = self.self_attn(hidden_states=self.input_layernorm(hidden_states), **kwargs)
        normal, residual = self.post_attention_layernorm(attended, hidden_states)
        return residual + self.mlp(normal)


class LlamaForCausalLM(llama.LlamaForCausalLM):
    @can_return_tuple
    def forward(  # Trainer and `generate` read this signature.
        self,
        input_ids: Any = None,
        attention_mask: Any = None,
        position_ids: Any = None,
        past_key_values: Any = None,
        inputs_embeds: Any = None,
        labels: Any = None,
        use_cache: bool | None = None,
        logits_to_keep: Any = 0,
        **kwargs: Any,
    ) -> CausalLMOutputWithPast:
        """In training, a call with labels gives the loss and no logits."""
        inputs = input_ids, attention_mask, position_ids, past_key_values, inputs_embeds
        keeps_all = isinstance(logits_to_keep, int) and logits_to_keep == 0
        is_plain = keeps_all and _is_plain(self.lm_head) and not hasattr(self, "_loss_function")
        if not (self.training and labels is not None and is_plain):
            return super().forward(
                *inputs, labels, use_cache, logits_to_keep, return_dict=True, **kwargs
            )

        outputs = self.model(*inputs, use_cache=use_cache, return_dict=True, **kwargs)
        ignored = kwargs.get("ignore_index", -100)
        if (targets := kwargs.get("shift_labels")) is None:
            targets = torch.nn.functional.pad(labels[..., 1:], (0, 1), value=ignored)
        x = outputs.last_hidden_state
        targets = targets.to(x.device).view(x.shape[:-1])
        is_counted = targets != ignored
        if (count := kwargs.get("num_items_in_batch")) is None:
            count = is_counted.sum()
        total = functional.total_linear_cross_entropy(
            x, self.lm_head.weight, targets.where(is_counted, -1)
        )
        return CausalLMOutputWithPast(
            loss=total / (count.to(x.device) if torch.is_tensor(count) else count),
            past_key_values=outputs.past_key_values,
            hidden_states=outputs.hidden_states,
            attentions=outputs.attentions,
        )


_SWAPS = {
    ours.__base__: ours
    for ours in (
        LlamaAttention,
        LlamaDecoderLayer,
        LlamaForCausalLM,
        LlamaMLP,
        LlamaRMSNorm,
        LlamaRotaryEmbedding,
    )
}


def swap(model: _Model) -> _Model:
    """Changes a Llama in place, or a model that holds one, and returns it."""
    if not any(isinstance(module, llama.LlamaModel) for module in model.modules()):
        raise ArgumentError(f"swap: there is no Llama in this {type(model).__name__}")
    found = {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, tuple(_SWAPS)) and type(module) not in _SWAPS.values()
    }
    for name, module in found.items():
        if type(module) not in _SWAPS or "forward" in vars(module):
            raise ArgumentError(
                f"swap: something else has already changed '{name or 'the model'}'; swap first"
            )
    for module in found.values():
        module.__class__ = _SWAPS[type(module)]
    return model
