"""Asking the cost model which configs suit a call."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from tilewright.analysis.cost import Profile
from tilewright.compiler.invocations import Invocation
from tilewright.compiler.user_passes import UserPasses
from tilewright.core.arrays import Array
from tilewright.core.targets import VECTOR_BYTES, Target
from tilewright.ir.tile import Config
from tilewright.tuning.choices import Choices


def ranked(call: Invocation, choices: Choices, target: Target) -> list[Config]:
    """The cost model's configs, best first."""
    return ranking(call, choices, target)()


def ranking(call: Invocation, choices: Choices, target: Target) -> Callable[[], list[Config]]:
    """It holds only plain data, so another process can work it out."""
    if call.kernel.fixed:
        return partial(list, [call.kernel.fixed.config])
    profile, choices = call.kernel.profile, replace(choices, passes=UserPasses())
    choices.check_names(profile.tile_names)
    return partial(_rank, profile, call.sizes, strides_of(call), choices, call.share_of(target))


def _rank(
    profile: Profile,
    sizes: Mapping[str, int],
    strides: Mapping[int, Sequence[int]],
    choices: Choices,
    target: Target,
) -> list[Config]:
    configs = profile.configs(sizes, target, choices.pinned, strides)
    if not choices.allowed:
        return configs
    # The best tiles depend on the warps and stages, so the model ranks them again for each setting.
    settings = [choices.pinned_near(config) for config in configs]
    rankings = {
        setting: iter(profile.configs(sizes, target, setting, strides)) for setting in set(settings)
    }
    return [config for setting in settings if (config := next(rankings[setting], None))]


def strides_of(call: Invocation) -> dict[int, tuple[int, ...]]:
    return {index: _strides_walked(array) for index, array in call.arrays.items()}


def _strides_walked(array: Array) -> tuple[int, ...]:
    """An axis of size 1 must not pass for the contiguous one, if there is another."""
    pairs, is_tied = zip(array.shape, array.strides, strict=True), array.strides.count(1) > 1
    walked = tuple(0 if is_tied and size == stride == 1 else stride for size, stride in pairs)
    walked = walked if 1 in walked else array.strides
    if array.address % VECTOR_BYTES:  # Its rows then start as badly as at odd strides.
        return tuple(stride | 1 if stride > 1 else stride for stride in walked)
    return walked
