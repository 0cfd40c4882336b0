"""Per-row results that give a pandas frame its index back, so that they line up with it."""

from typing import Any

from .data import Relation, connection_of


class IndexedRelation(Relation):
    """Has a row for each label of an index. Relations that are derived from it are plain ones."""

    __slots__ = ("_lm_index",)
    _lm_index: Any

    def df(self, *, date_as_object: bool = False) -> Any:
        setting = connection_of(self).sql("SELECT current_setting('preserve_insertion_order')")
        [(is_in_order,)] = setting.fetchall()
        frame = super().df(date_as_object=date_as_object)
        return frame.set_axis(self._lm_index) if is_in_order else frame

    fetchdf = df
    to_df = df


def with_index(relation: Relation, index: Any) -> Relation:
    if index is None:
        return relation
    indexed = object.__new__(IndexedRelation)
    state: Any = object.__getstate__(relation)
    _, slots = state
    for name, value in {**slots, "_lm_index": index}.items():
        object.__setattr__(indexed, name, value)
    return indexed
