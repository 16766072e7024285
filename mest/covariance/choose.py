"""From the ``cov`` option to a kind of covariance."""

from collections.abc import Collection
from typing import Any

from mest.covariance.base import CovarianceKind
from mest.covariance.cluster import Cluster
from mest.covariance.independent import HC, HC_KINDS, Information, Own
from mest.covariance.survey import Survey
from mest.errors import OptionError, check_choice


def choose(
    cov: Any, not_likelihood: str, own: Collection[str] = (), cluster: Any = None
) -> CovarianceKind:
    """Return what `cov` stands for, or refuse one that is unknown or invalid for this fit.

    `own` names the estimator's own covariances. With `cluster`, its units are those clusters.
    """
    if cluster is not None and not isinstance(cov, Cluster | Survey):
        if cov != "HC0":
            raise OptionError(
                f"the units of this model are the groups of {cluster!r}, so its covariance must be "
                "a mest.Cluster or mest.Survey."
            )
        return Cluster(cluster, "CR0")
    if isinstance(cov, str) and cov.upper().startswith(("CR", "CLUSTER")):
        raise OptionError(
            f'cov={cov!r} needs the clusters: write mest.Cluster("site", kind="CR1").'
        )
    if isinstance(cov, str) and cov in own:
        return Own(cov)
    if not isinstance(cov, CovarianceKind):
        check_choice("cov", cov, [*HC_KINDS, "model", "opg", *own])
    kind = (
        cov if isinstance(cov, CovarianceKind) else HC(cov) if cov in HC_KINDS else Information(cov)
    )
    if kind.is_information and not_likelihood:
        name = repr(cov) if isinstance(cov, str) else type(cov).__name__
        raise OptionError(f"cov={name} needs a likelihood, but {not_likelihood}.")
    return kind
