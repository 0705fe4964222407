"""What is asked of a model. A task runs the model that it is given, compiled or not."""

import torch
from rows import device


class Inference:
    """In bf16. With `is_exact`, any task stays in f32 and is the reference for the others."""

    dynamic = False
    """For `torch.compile`."""

    def __init__(self, model, inputs, scale, *, is_exact):
        dtype = torch.float32 if is_exact else torch.bfloat16
        self.model = model.eval().to(dtype)
        self.inputs = {
            name: x.to(dtype) if x.is_floating_point() else x
            for name, x in inputs.items()
            if name != "labels"
        }

    def rewind(self):
        """Undo what the calls so far have done."""

    @torch.no_grad()
    def run(self, model):
        """The results to check, as lists of tensors."""
        return {"logits": [model(**self.inputs).logits]}


class Training(Inference):
    """The loss and its gradients, with f32 weights under autocast."""

    def __init__(self, model, inputs, scale, *, is_exact):
        self.model, self.inputs, self._is_exact = model.train(), inputs, is_exact
        self._weights = [weight for weight in model.parameters() if weight.requires_grad]

    def run(self, model):
        with torch.autocast(device(), torch.bfloat16, enabled=not self._is_exact):
            loss = model(**self.inputs).loss
        gradients = torch.autograd.grad(loss, self._weights, materialize_grads=True)
        return {"loss": [loss.detach()], "gradients": gradients}


class Decoding(Inference):
    """One more token, with a static cache that is half full."""

    @torch.no_grad()
    def __init__(self, model, inputs, scale, *, is_exact):
        from transformers import StaticCache

        super().__init__(model, inputs, scale, is_exact=is_exact)
        prompt = inputs["input_ids"][:1, : scale(256, 3)]
        self._length = prompt.shape[1]
        self._cache = StaticCache(model.config, max_cache_len=2 * self._length)
        self.inputs = {"input_ids": prompt, "past_key_values": self._cache, "use_cache": True}
        self.model(**self.inputs)
        self.inputs["input_ids"] = prompt[:, :1].clone()

    def rewind(self):
        for layer in self._cache.layers:
            layer.cumulative_length.fill_(self._length)
            if hasattr(layer, "cumulative_length_int"):  # A sliding window counts on the host too.
                layer.cumulative_length_int = self._length


class Lengths(Inference):
    """With dynamic shapes. It meets some lengths while it compiles, and others while timed."""

    dynamic = True

    def __init__(self, model, inputs, scale, *, is_exact):
        super().__init__(model, inputs, scale, is_exact=is_exact)
        self.early = scale((384, 200, 131, 500, 77), (9, 8))
        self.late = scale((256, 201, 344, 99, 470, 160, 313), (7, 10))

    @torch.no_grad()
    def run_at(self, model, length):
        model(input_ids=self.inputs["input_ids"][:, :length].contiguous())


TASKS = {"inference": Inference, "training": Training, "decoding": Decoding, "lengths": Lengths}
