"""Ready-made estimating equations. Each returns an `Equation` or a stack, to fit or to stack."""

from mest.equations.basic import (
    correlation,
    geometric_mean,
    mean,
    positive_mean_deviation,
    quantile,
    ratio,
    variance,
)
from mest.equations.categorical import multinomial, ordinal
from mest.equations.causal import (
    aipw,
    balancing_score,
    g_estimation,
    gformula,
    instrument,
    ipw,
    missing_mean,
    msm,
)
from mest.equations.curves import kaplan_meier, restricted_mean
from mest.equations.dose import emax, log_logistic
from mest.equations.generalised import bridge, elastic_net, glm, lasso, penalised_spline, ridge
from mest.equations.instruments import two_stage
from mest.equations.limited import beta, tobit, zero_inflated
from mest.equations.marginal import gee
from mest.equations.margins import contrast, marginal_effects
from mest.equations.measurement import regression_calibration, rogan_gladen
from mest.equations.meta import meta_analysis, meta_regression
from mest.equations.parametric import aft, hazard, pooled_logistic
from mest.equations.proportional import cox
from mest.equations.resistant import expectile, quantile_regression, robust, robust_mean

__all__ = [
    "aft",
    "aipw",
    "balancing_score",
    "beta",
    "bridge",
    "contrast",
    "correlation",
    "cox",
    "elastic_net",
    "emax",
    "expectile",
    "g_estimation",
    "gee",
    "geometric_mean",
    "gformula",
    "glm",
    "hazard",
    "instrument",
    "ipw",
    "kaplan_meier",
    "lasso",
    "log_logistic",
    "marginal_effects",
    "mean",
    "meta_analysis",
    "meta_regression",
    "missing_mean",
    "msm",
    "multinomial",
    "ordinal",
    "penalised_spline",
    "pooled_logistic",
    "positive_mean_deviation",
    "quantile",
    "quantile_regression",
    "ratio",
    "regression_calibration",
    "restricted_mean",
    "ridge",
    "robust",
    "robust_mean",
    "rogan_gladen",
    "tobit",
    "two_stage",
    "variance",
    "zero_inflated",
]
