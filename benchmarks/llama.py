"""A Llama-shaped model with random weights under `torch.compile`, beside eager and Inductor.

It shows the time of a forward pass and of a cold compile, and checks the logits, the loss and the
gradients. Errors are relative to eager in f32, and ours may be twice those of eager in bf16.
With no GPU it runs a tiny model in the interpreter, and the times mean nothing.
"""

import argparse
import copy
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from tilewright import pytorch

PARTS = ("tilewright", "gradients", "inductor")
ON_GPU = torch.cuda.is_available()


def make_model(layers, width):
    config = LlamaConfig(
        vocab_size=8 * width,
        hidden_size=width,
        intermediate_size=11 * width // 4,
        num_hidden_layers=layers,
        num_attention_heads=width // 64,
        num_key_value_heads=max(width // 256, 1),
        use_cache=False,
    )
    with torch.device("cuda" if ON_GPU else "cpu"):
        return LlamaForCausalLM(config).to(torch.bfloat16)


def timed(call):
    """The result, and the seconds until the device is done."""
    synchronize = torch.cuda.synchronize if ON_GPU else lambda: None
    synchronize()
    start = time.perf_counter()
    result = call()
    synchronize()
    return result, time.perf_counter() - start


def milliseconds(call):
    """Of one call among several in a row, as a loop over batches would see it."""
    calls, rounds = (10, 7) if ON_GPU else (1, 1)
    samples = [timed(lambda: [call().shape for _ in range(calls)])[1] for _ in range(rounds)]
    return 1000 * statistics.median(samples) / calls


def error(found, expected):
    return ((found.float() - expected).norm() / expected.norm()).item()


@torch.no_grad()
def measure_forward(model, tokens, expected):
    logits, first = timed(lambda: model(tokens).logits)
    return {
        "forward_ms": milliseconds(lambda: model(tokens).logits),
        "first_call_s": first,
        "logits_error": error(logits, expected),
    }


def train_once(model, tokens):
    loss = model(tokens, labels=tokens).loss
    return loss.detach(), *torch.autograd.grad(loss, list(model.parameters()))


def measure_gradients(model, tokens, expected):
    (loss, *gradients), first = timed(lambda: train_once(model, tokens))
    return {
        "loss": loss.item(),
        "loss_error": error(loss, expected[0]),
        "gradient_error": max(map(error, gradients, expected[1:])),
        "first_step_s": first,
        "step_ms": milliseconds(lambda: train_once(model, tokens)[0]),
    }


def disagreements(results):
    ours, eager = results.get("tilewright", {}), results["eager"]
    errors = [name for name in ours if name.endswith("_error")]
    return [name for name in errors if not ours[name] <= 2 * eager[name] + 1e-4]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skip", nargs="*", choices=PARTS, default=[])
    parser.add_argument("--layers", type=int, default=4 if ON_GPU else 2)
    parser.add_argument("--width", type=int, default=1024 if ON_GPU else 128)
    parser.add_argument("--batch", type=int, default=8 if ON_GPU else 2)
    parser.add_argument("--length", type=int, default=1024 if ON_GPU else 24)
    parser.add_argument("--out", type=Path, help="a file for the results, as JSON")
    options = parser.parse_args()

    torch.manual_seed(0)
    model = make_model(options.layers, options.width)
    exact = copy.deepcopy(model).float()
    tokens = torch.randint(model.vocab_size, (options.batch, options.length), device=model.device)
    with torch.no_grad():
        logits = exact(tokens).logits
    trained = train_once(exact, tokens)
    torch.compile(torch.sin, backend="aot_eager")(logits[0, 0])  # Neither pays for the imports.
    results = {}

    def record(name, found):
        results.setdefault(name, {}).update(found)
        print(f"{name:11}", *(f"{key} {value:.4g} " for key, value in found.items()), flush=True)
        if options.out:
            options.out.write_text(json.dumps(results, indent=1))

    record("eager", measure_forward(model, tokens, logits))
    ours = torch.compile(model, backend="tilewright")
    if "tilewright" not in options.skip:
        record("tilewright", measure_forward(ours, tokens, logits))
    if "gradients" not in options.skip:
        record("eager", measure_gradients(model, tokens, trained))
        record("tilewright", measure_gradients(ours, tokens, trained))
    print(*pytorch.reports(), sep="\n", flush=True)
    if "inductor" not in options.skip:
        torch.compiler.reset()
        record("inductor", measure_forward(torch.compile(model), tokens, logits))
    return f"too far from eager: {', '.join(wrong)}" if (wrong := disagreements(results)) else 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for library in ("TILEWRIGHT", "TORCHINDUCTOR", "TRITON"):
            os.environ[f"{library}_CACHE_DIR"] = f"{folder}/{library}"
        sys.exit(main())
