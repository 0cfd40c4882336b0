"""Which estimators fit a model, and how they wrap one another. A new kind of model is one more here."""

from dataclasses import replace

from ..errors import LmError
from ..state.learnt.learner import count_passes as count_learning_passes
from ..state.learnt.learner import learn
from ..state.passes import Passes
from ..state.spec import Spec
from .absorbing.passes import Absorbing
from .families import Family
from .fit import Estimate, Fit, Part
from .generalised.iteration import Reweighting
from .instruments import Instrumenting
from .least_squares import Estimator, LeastSquares, Problem


class _Learning(Estimator):
    """First learns the constants of terms such as poly(), unless the problem has them."""

    def __init__(self, inner: Estimator) -> None:
        self._inner = inner

    def count_passes(self, spec: Spec) -> int | None:
        own = count_learning_passes(spec)
        inner = self._inner.count_passes(spec)
        return None if own is None or inner is None else own + inner

    def fit(self, problem: Problem) -> Passes[Fit]:
        learnt = problem.learnt or (yield from learn(problem.spec, problem.key_types))
        return (yield from self._inner.fit(replace(problem, learnt=learnt)))

    def from_state(self, part: Part, stored: Estimate | None = None) -> Part:
        return self._inner.from_state(part, stored)


def estimator_for(spec: Spec, family: Family | None = None, summarises: bool = False) -> Estimator:
    """A generalised model that `summarises` also finds its likelihood and null deviance."""
    estimator: Estimator = LeastSquares()
    if spec.absorbed:
        estimator = Absorbing(estimator)
    if spec.first_stage:
        estimator = Instrumenting(estimator)
    if family:
        if spec.model.response is not None and spec.numerics[spec.model.response].transform:
            raise LmError(
                "A generalised linear model's response cannot be learnt from the data. Compute it as a column."
            )
        estimator = Reweighting(estimator, family, summarises)
    if spec.learnt:
        estimator = _Learning(estimator)
    return estimator
