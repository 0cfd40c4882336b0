"""`lm_effects`. Groups that share a design may differ in their absorbed levels, so those rows follow its table."""

from functools import partial

import numpy as np
import pyarrow as pa

from ...binding.schema import Asking
from ...inference.absorbed import absorbed_effects, absorbed_terms
from ...inference.effects import effects_table
from ...kernels.simd import Array
from ...model.block import Block
from ...model.fit import Fit, Part
from ..arrays import Chunk, flatten, in_order, to_arrow
from ..call import Call, ModelRows
from ..fitting import models_of
from ..results import Result, arrow_types, model_result


def list_effects(call: Call) -> Asking[ModelRows]:
    models = yield from models_of(call)
    return ModelRows(models.work.map(partial(_result, arrow_types(call.function))), models.keys)


def _result(kinds: list[pa.DataType], fit: Fit) -> Result:
    terms_of = {id(part): absorbed_terms(part) for part in fit.parts}

    def rows_of(part: Part, groups: Array, counts: tuple[int, ...] | None) -> tuple[Array, Chunk]:
        if counts is None:
            return np.arange(len(groups)), [pa.nulls(len(groups), kind) for kind in kinds]
        block = Block(fit, part, groups, counts)
        pieces = [flatten(effects_table(block), len(groups), kinds)]
        terms = terms_of[id(part)]
        for term, values in zip(terms, absorbed_effects(block, terms) if terms else (), strict=True):
            level, owner = term.levels(groups)
            numbers = [to_arrow(values, pa.float64()), pa.nulls(len(level), pa.float64())]
            pieces.append((owner, [pa.repeat(term.name, len(level)), term.labels.take(level), *numbers]))
        return in_order(pieces)

    return model_result(fit, rows_of)
