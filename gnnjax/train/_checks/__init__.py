"""What is checked before the first step: that a module is right for the way in which it will run.

module      `check_module`, the one entry point, which decides and words each refusal
divisions   the ways in which padding, a sampler or a mesh divides a graph
tracing     traces the modules, for the checks and to identify a user's code
stand_in    the batch with telltale sizes that the checks trace a module on
flow        reads from such a trace how rows reach one another
trial       runs the module on a small graph, where the trace does not settle the matter
user_code   tells a user's code from the library's, which the test suite has checked
"""

from gnnjax.train._checks.module import check_module
from gnnjax.train._checks.tracing import (
    digest_jaxprs,
    infer_shapes,
    needs_tracing,
    trace_anew,
    trace_module,
)
from gnnjax.train._checks.user_code import has_user_code, is_user_class, runs_user_code

__all__ = [
    "check_module",
    "digest_jaxprs",
    "has_user_code",
    "infer_shapes",
    "is_user_class",
    "needs_tracing",
    "runs_user_code",
    "trace_anew",
    "trace_module",
]
