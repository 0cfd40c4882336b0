"""The table functions that a kind of model takes its numbers from, for `coef`, tables and plots."""

from typing import NamedTuple


class Functions(NamedTuple):
    coefficients: str = "lm"
    summary: str = "lm_summary"
    residuals: str = "lm_residuals"
    predict: str = "lm_predict"
    means: str = "lm_means"
    vcov: str = "lm_vcov"
    model_matrix: str = "lm_model_matrix"


LINEAR = Functions()
GENERALISED = Functions("glm", "glm_summary", "glm_residuals", "glm_predict", means="", vcov="", model_matrix="")
