"""The back end that a call is compiled for, and the GPU that may time it."""

from tilewright.backends.cuda.backend import Cuda
from tilewright.backends.cuda.bench import Timer
from tilewright.backends.cuda.driver import Device
from tilewright.backends.interpreter.backend import Interpreter
from tilewright.compiler.compiler import Compiler, Options
from tilewright.compiler.invocations import Invocation
from tilewright.core.targets import DEFAULT_TARGET, as_target
from tilewright.tuning.choices import Choices
from tilewright.tuning.tuner import Tuner


def tuner_for(
    call: Invocation, choices: Choices, target: str | None = None, *, is_timed: bool = True
) -> Tuner:
    """For the target of that name, or else that of the arrays' GPU, or else the default."""
    options = Options(choices.passes)
    device = None if call.device is None else Device.get(call.device)
    if device is not None and target in (None, device.target.name):
        return Tuner(
            call,
            choices,
            Compiler(Cuda(device.target), options),
            Timer(device) if is_timed else None,
        )
    return Tuner(call, choices, Compiler(_absent_gpu(choices, target), options))


def interpreting(choices: Choices, until: str | None) -> Compiler:
    """Runs the passes that a GPU would get, up to a stage or a point."""
    return Compiler(Interpreter(_absent_gpu(choices, None)), Options(choices.passes, until))


def _absent_gpu(choices: Choices, target: str | None) -> Cuda:
    return Cuda(as_target(choices.target or DEFAULT_TARGET if target is None else target))
