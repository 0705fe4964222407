"""The two places where a test of behaviour runs. Both take and give NumPy arrays."""

from support.arrays import Mirror, clone
from support.stages import check_every_pass


class Backend:
    is_gpu = False

    def call(self, function, /, *args, **kwargs):
        """Call any function of arrays, once."""
        return function(*args, **kwargs)

    def run_once(self, kernel, /, *args, **kwargs):
        """Run a kernel only as a user would."""
        return self.call(kernel, *args, **kwargs)

    def run(self, kernel, /, *args, **kwargs):
        """Run a kernel as a user would, with every further check that this back end has."""
        return self.call(kernel, *args, **kwargs)


class Interpreter(Backend):
    def __init__(self, *, compiles=False, reparses=True, compares_passes=True):
        self._compiles, self._reparses, self._compares_passes = compiles, reparses, compares_passes

    def run(self, kernel, /, *args, **kwargs):
        spare_args, spare_kwargs = clone((args, kwargs))
        result = kernel(*args, **kwargs)
        if self._compares_passes:
            check_every_pass(*kernel._specialize(*spare_args, **spare_kwargs), self._reparses)
        if self._compiles:
            kernel.compile(*args, **kwargs)
        return result


class Gpu(Backend):
    is_gpu = True

    def __init__(self, device="cuda", *, margins=True):
        self._device, self._margins = device, margins

    def call(self, function, /, *args, **kwargs):
        mirror = Mirror((args, kwargs), self._device, self._margins)
        moved_args, moved_kwargs = mirror.value
        try:
            return mirror.to_numpy(function(*moved_args, **moved_kwargs))
        finally:
            mirror.write_back()
