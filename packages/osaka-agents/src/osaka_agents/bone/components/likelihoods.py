"""M.1, the likelihood: the distribution of targets, given a model's outputs.

Outputs and targets have shape `(..., rows, values)`, where `rows` is `Frame.row_count`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Literal, NamedTuple

from osaka_agents.bone.arrays import Array, Number, get_diagonal_row, sum_matrix
from osaka_agents.bone.beliefs import Belief, NoiseBelief
from osaka_agents.bone.components.base import Component, check_number
from osaka_agents.bone.frame import Frame

Evidence = Literal["probability", "gaussian"]
LogPdf = Callable[[], Array]
LOG_TWO_PI = math.log(2 * math.pi)
MIN_PROBABILITY = 1e-100  # Its reciprocal can be squared without overflow.
MAX_LOGIT = -math.log(MIN_PROBABILITY)


class PseudoObservation(NamedTuple):
    """Targets as a Gaussian observation: `residual = jacobian @ (theta - mean) + noise`.

    Attributes:
        jacobian: `(..., values, size)`.
        residual: `(..., rows, values)`.
        noise: The variances of independent noise, which broadcast to `(..., 1, values)`.
        error: The targets less their forecast, in their own units.
    """

    jacobian: Array
    residual: Array
    noise: Array
    error: Array


class Linearization:
    """A stack of beliefs, linearised at one batch of inputs. The forecast and update share it.

    Attributes:
        outputs: The model's outputs at each belief's mean, `(hypotheses, *batch, rows, values)`.
        jacobian: Their derivatives, which broadcast to `(hypotheses, *batch, values, size)`.
    """

    __slots__ = ("_projection", "belief", "frame", "jacobian", "noise", "outputs", "x")

    def __init__(
        self, belief: Belief, x: Array, frame: Frame, noise: NoiseBelief | None = None
    ) -> None:
        self.belief, self.x, self.frame, self.noise = belief, x, frame, noise
        self.outputs, self.jacobian = frame.bone.model.linearise(belief.mean, x)
        self._projection: tuple[Array, Array] | None = None

    def approximate(self, y: Array) -> PseudoObservation:
        """Return the likelihood's Gaussian approximation of the targets."""
        return self.frame.bone.likelihood.approximate(self.outputs, self.jacobian, y)

    def project(self, jacobian: Array) -> tuple[Array, Array]:
        """Return `J G` and `J G J'`, for the belief's covariance `G`."""
        if jacobian is self.jacobian and self._projection:
            return self._projection
        cross = self.belief.multiply_covariance(jacobian, self.frame)
        projection = cross, cross @ jacobian.mT
        if jacobian is self.jacobian:
            self._projection = projection
        return projection

    def compute_variance(self) -> Array:
        """Return the outputs' variance under each belief, as `(..., 1, values)`."""
        return get_diagonal_row(self.project(self.jacobian)[1])


class Likelihood(Component, ABC):
    """The base class of likelihoods.

    Attributes:
        classifies: Whether targets are labels. They arrive one-hot, or as 0 or 1 for one output.
        shares_covariance: Whether the outputs of a linear model all have the same covariance.
    """

    classifies = False
    shares_covariance = False

    @abstractmethod
    def forecast(self, linearization: Linearization) -> Array:
        """Compute each hypothesis's predictive mean, which for labels is their probabilities.

        Args:
            linearization: The hypotheses' beliefs, linearised at the inputs.

        Returns:
            `(hypotheses, *batch, rows, values)`.
        """

    @abstractmethod
    def approximate(self, outputs: Array, jacobian: Array, y: Array) -> PseudoObservation:
        """Approximate the targets by a Gaussian observation.

        Args:
            outputs: The model's outputs, `(hypotheses, *batch, rows, values)`.
            jacobian: Their derivatives, `(..., values, size)`.
            y: The targets, `(*streams, rows, values)`.

        Returns:
            The observation on which the posterior conditions.
        """

    def compute_variance(self, linearization: Linearization) -> Array:
        """Compute each hypothesis's predictive variance. The default is `p (1 - p)`, for labels.

        Args:
            linearization: The hypotheses' beliefs, linearised at the inputs.

        Returns:
            An array that broadcasts to `(hypotheses, *batch, rows, values)`.
        """
        probabilities = self.forecast(linearization)
        return probabilities * (1 - probabilities)

    def compute_log_evidence(
        self, linearization: Linearization, y: Array, log_pdf: LogPdf
    ) -> Array:
        """Compute each hypothesis's log probability of the targets.

        Args:
            linearization: The hypotheses' beliefs, linearised at the inputs.
            y: The targets, `(*streams, rows, values)`.
            log_pdf: Computes the log density of the Gaussian observation.

        Returns:
            `(hypotheses, *batch)`.
        """
        return log_pdf()


class Gaussian(Likelihood):
    """Targets are the outputs plus independent Gaussian noise.

    Args:
        noise_var: The variance of the noise.
    """

    shares_covariance = True

    def __init__(self, noise_var: Number = 1.0) -> None:
        self.noise_var = check_number("noise_var", noise_var, above=0)

    def prepare(self, frame: Frame) -> None:
        """Convert `noise_var` to an array."""
        self._noise = frame.convert_setting(self.noise_var, 2)

    def forecast(self, linearization: Linearization) -> Array:
        """Return the outputs."""
        return linearization.outputs

    def compute_variance(self, linearization: Linearization) -> Array:
        """Add the noise to the belief's variance."""
        return linearization.compute_variance() + self._noise

    def approximate(self, outputs: Array, jacobian: Array, y: Array) -> PseudoObservation:
        """Return the exact observation."""
        error = y - outputs
        return PseudoObservation(jacobian, error, self._noise, error)


class OneHot(Gaussian):
    """Labels as Gaussian targets of 0 and 1. With many classes this is far cheaper than softmax.

    Args:
        noise_var: The variance of each one-hot target.
    """

    classifies = True

    def forecast(self, linearization: Linearization) -> Array:
        """Return the densities of the one-hot targets, normalised over the classes."""
        scores = (linearization.outputs - 0.5) / super().compute_variance(linearization)
        if self.frame.row_count > 1:
            return _compute_softmax(scores.mT, self.frame).mT
        return _compute_softmax(_split_examples(scores, self.frame), self.frame).reshape(
            scores.shape
        )

    def compute_variance(self, linearization: Linearization) -> Array:
        """Return the variance of labels."""
        return Likelihood.compute_variance(self, linearization)


class _LogitLikelihood(Likelihood):
    classifies = True

    def __init__(self, evidence: Evidence = "probability") -> None:
        """Check and store `evidence`."""
        if evidence not in ("probability", "gaussian"):
            raise ValueError(f"evidence must be 'probability' or 'gaussian', got {evidence!r}")
        self.evidence = evidence

    def _moderate_logits(self, linearization: Linearization) -> Array:
        """Shrink each logit by its uncertainty, after MacKay (1992)."""
        return linearization.outputs * (1 + math.pi / 8 * linearization.compute_variance()) ** -0.5


class Bernoulli(_LogitLikelihood):
    """Two classes. The model's one output is the logit of the label 1.

    Args:
        evidence: Whether a label is scored by its `"probability"`, or by the `"gaussian"` density
            of the approximate observation.
    """

    def forecast(self, linearization: Linearization) -> Array:
        """Return the probability of the label 1."""
        return 0.5 + 0.5 * self.frame.xp.tanh(0.5 * linearization.outputs)

    def approximate(self, outputs: Array, jacobian: Array, y: Array) -> PseudoObservation:
        """Return an observation of the logit, with noise 1 / (p (1 - p))."""
        odds = self.frame.xp.exp(outputs.clip(-MAX_LOGIT, MAX_LOGIT))
        normaliser = 1 + odds
        error, noise = (y + (y - 1) * odds) / normaliser, normaliser * normaliser / odds
        return PseudoObservation(jacobian, error * noise, noise, error)

    def compute_log_evidence(
        self, linearization: Linearization, y: Array, log_pdf: LogPdf
    ) -> Array:
        """Return the log probability of the labels, treated as independent."""
        xp = self.frame.xp
        if self.evidence == "gaussian":
            noise = linearization.approximate(y).noise
            return log_pdf() + sum_matrix(xp.log(noise))
        margin = (1 - 2 * y) * self._moderate_logits(linearization)
        return -sum_matrix(xp.logaddexp(xp.zeros_like(margin), margin))


class Categorical(_LogitLikelihood):
    """Several classes. The model's outputs are their logits.

    Args:
        evidence: As for `Bernoulli`.
    """

    def forecast(self, linearization: Linearization) -> Array:
        """Return the softmax."""
        logits = linearization.outputs
        return self._compute_probabilities(logits).reshape(logits.shape)

    def approximate(self, outputs: Array, jacobian: Array, y: Array) -> PseudoObservation:
        """Whiten with B = diag(sqrt(p)) - p sqrt(p)', for which B B' is the singular covariance."""
        p = self._compute_probabilities(outputs)
        gradients = jacobian.reshape(*jacobian.shape[:-2], *p.shape[-2:], -1)
        whitened = p[..., None] ** 0.5 * (gradients - p[..., None, :] @ gradients)
        p = p.reshape(outputs.shape)
        whitened = whitened.reshape(*p.shape[:-2], p.shape[-1], -1)
        return PseudoObservation(whitened, (y - p) * p**-0.5, 1.0, y - p)

    def compute_log_evidence(
        self, linearization: Linearization, y: Array, log_pdf: LogPdf
    ) -> Array:
        """Return the log probability of the labels, treated as independent."""
        is_gaussian = self.evidence == "gaussian"
        logits = linearization.outputs if is_gaussian else self._moderate_logits(linearization)
        p = self._compute_probabilities(logits)
        log_p = self.frame.xp.log(p).reshape(linearization.outputs.shape)
        if is_gaussian:  # The density of all classes but one.
            return log_pdf() + (p.shape[-2] * LOG_TWO_PI - sum_matrix(log_p)) / 2
        return sum_matrix(y * log_p)

    def _compute_probabilities(self, outputs: Array) -> Array:
        return _compute_softmax(_split_examples(outputs, self.frame), self.frame) + MIN_PROBABILITY


def _split_examples(outputs: Array, frame: Frame) -> Array:
    return outputs.reshape(*outputs.shape[:-2], -1, frame.bone.model.outputs)


def _compute_softmax(logits: Array, frame: Frame) -> Array:
    odds = frame.xp.exp(logits - frame.xp.max(logits, axis=-1, keepdims=True))
    return odds / odds.sum(-1)[..., None]
