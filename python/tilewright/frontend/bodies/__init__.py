"""Python bodies. An evaluator walks their syntax trees and calls the builder.

It knows nothing of arrangements: a kind of kernel gives `trace` its `Conventions`, declares its
arguments with the builder, and passes them to `Evaluator.call`.
"""

from tilewright.frontend.bodies.evaluator import Evaluator, trace
from tilewright.frontend.bodies.frames import Conventions
from tilewright.frontend.bodies.functions import definition_behind

__all__ = ["Conventions", "Evaluator", "definition_behind", "trace"]
