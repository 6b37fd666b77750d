"""The scikit-learn estimator. It needs the `sklearn` extra."""

from twinreg.workflow.estimator import BayesianRegressor

__all__ = ["BayesianRegressor"]
