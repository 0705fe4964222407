"""Models of `transformers` with random weights, at their real widths and a few layers deep."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from rows import device


@dataclass(frozen=True)
class Scale:
    layers: int
    is_tiny: bool
    has_dropout: bool = False

    def __call__(self, real, tiny):
        return tiny if self.is_tiny else real


@dataclass(frozen=True)
class Architecture:
    model: str
    """The name of its class."""
    config: Callable
    """From a `Scale`, the keywords of its config."""
    inputs: Callable
    """From a `Scale` and the config, the keywords of a call that gives a loss."""

    def build(self, scale):
        import transformers

        kind = getattr(transformers, self.model)
        config = kind.config_class(**self.config(scale))
        config.use_cache = False
        for name, value in config.to_dict().items():
            if "drop" in name and isinstance(value, float) and not scale.has_dropout:
                setattr(config, name, 0.0)
        with torch.device(device()):
            model, inputs = kind(config), self.inputs(scale, config)
        if "pixel_values" in inputs:
            model.to(memory_format=torch.channels_last)
        return model, inputs


def _stack(scale, width, heads, hidden):
    return {
        "hidden_size": scale(width, 32),
        "num_attention_heads": scale(heads, 2),
        "intermediate_size": scale(hidden, 48),
        "num_hidden_layers": scale.layers,
    }


def _decoder(scale, width, heads, hidden, groups):
    return _stack(scale, width, heads, hidden) | {
        "num_key_value_heads": scale(groups, 1),
        "head_dim": scale(width // heads, 16),
        "vocab_size": scale(32000, 50),
    }


def _stages(scale, widths):
    depth = max(scale.layers // 2, 1)
    return {"hidden_sizes": scale(widths, [8, 16]), "depths": scale([depth] * 4, [1, 1])}


def _text(batch, length):
    def inputs(scale, config):
        tokens = torch.randint(config.vocab_size, scale((batch, length), (2, 12)))
        return {"input_ids": tokens, "labels": tokens.clone()}

    return inputs


def _translation(scale, config):
    inputs = _text(16, 512)(scale, config)
    targets = inputs["labels"][:, : scale(128, 6)]
    return inputs | {"decoder_input_ids": targets.clone(), "labels": targets.clone()}


def _images(batch):
    def inputs(scale, config):
        pixels = torch.randn(scale((batch, 3, 224, 224), (2, 3, 32, 32)))
        return {
            "pixel_values": pixels.contiguous(memory_format=torch.channels_last),
            "labels": torch.randint(config.num_labels, pixels.shape[:1]),
        }

    return inputs


def _speech(scale, config):
    tokens = torch.randint(config.vocab_size, scale((8, 128), (2, 6)))
    features = torch.randn(len(tokens), config.num_mel_bins, 2 * config.max_source_positions)
    return {"input_features": features, "decoder_input_ids": tokens, "labels": tokens.clone()}


def _gpt2(scale):
    sizes = {"n_embd": scale(768, 32), "n_head": scale(12, 2), "vocab_size": scale(50257, 51)}
    return sizes | {"n_layer": scale.layers, "bos_token_id": 0, "eos_token_id": 0}


def _t5(scale):
    widths = {"d_model": scale(768, 32), "d_kv": scale(64, 16), "d_ff": scale(3072, 48)}
    counts = {"num_heads": scale(12, 2), "vocab_size": scale(32128, 50)}
    return widths | counts | {"num_layers": max(scale.layers // 2, 1)}


def _whisper(scale):
    stack = {"layers": max(scale.layers // 2, 1), "attention_heads": scale(12, 2)}
    stack["ffn_dim"] = scale(3072, 48)
    return {
        **{f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in stack.items()},
        **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0),
        "decoder_start_token_id": 0,
        "d_model": scale(768, 32),
        "vocab_size": scale(51865, 51),
        "num_mel_bins": scale(80, 8),
        "max_source_positions": scale(1500, 10),
    }


def _swin(scale):
    return {
        "image_size": scale(224, 32),
        "embed_dim": scale(96, 16),
        "depths": scale([max(scale.layers // 2, 1)] * 4, [2, 1]),
        "num_heads": scale([3, 6, 12, 24], [1, 2]),
        "window_size": scale(7, 4),
    }


def _classifier(config):
    return lambda scale: config(scale) | {"num_labels": scale(1000, 10)}


ARCHITECTURES = {
    "llama": Architecture(
        "LlamaForCausalLM", lambda s: _decoder(s, 2048, 16, 5632, 4), _text(4, 1024)
    ),
    "gemma2": Architecture(
        "Gemma2ForCausalLM",
        lambda s: _decoder(s, 2048, 8, 8192, 4) | {"sliding_window": s(512, 8)},
        _text(4, 1024),
    ),
    "qwen3": Architecture(
        "Qwen3ForCausalLM", lambda s: _decoder(s, 1024, 8, 3072, 4), _text(8, 1024)
    ),
    "mixtral": Architecture(
        "MixtralForCausalLM", lambda s: _decoder(s, 1024, 8, 2048, 2), _text(4, 1024)
    ),
    "gpt2": Architecture("GPT2LMHeadModel", _gpt2, _text(8, 1024)),
    "bert": Architecture(
        "BertForMaskedLM",
        lambda s: _stack(s, 768, 12, 3072) | {"vocab_size": s(30522, 50)},
        _text(16, 512),
    ),
    "t5": Architecture("T5ForConditionalGeneration", _t5, _translation),
    "whisper": Architecture("WhisperForConditionalGeneration", _whisper, _speech),
    "vit": Architecture(
        "ViTForImageClassification",
        _classifier(lambda s: _stack(s, 768, 12, 3072) | {"image_size": s(224, 32)}),
        _images(64),
    ),
    "swin": Architecture("SwinForImageClassification", _classifier(_swin), _images(64)),
    "resnet": Architecture(
        "ResNetForImageClassification",
        _classifier(lambda s: _stages(s, [256, 512, 1024, 2048]) | {"embedding_size": s(64, 8)}),
        _images(64),
    ),
    "convnext": Architecture(
        "ConvNextForImageClassification",
        _classifier(lambda s: _stages(s, [96, 192, 384, 768]) | {"num_stages": s(4, 2)}),
        _images(64),
    ),
}
