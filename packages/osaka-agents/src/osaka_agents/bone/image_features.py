"""The features of a frozen network, which are a BONE method's inputs on images."""

import numpy as np
from gymnasium import spaces
from torch import Tensor
from torch.nn import functional

from osaka_agents.backend import devices
from osaka_agents.backend.graphs import CudaGraphFunction
from osaka_agents.bone.settings import BoneSettings
from osaka_agents.meta_learning.maml_agents import MamlAgent


class ImageFeatures:
    """Maps images to feature vectors of unit length.

    Attributes:
        agent: A `maml` agent that never adapts. It builds, pre-trains and stores the network.
        count: The number of features.
    """

    def __init__(
        self,
        observation_space: spaces.Dict,
        action_space: spaces.Space[object],
        seed: int,
        device: str,
        settings: BoneSettings,
    ) -> None:
        options = {"backbone": settings.backbone, "preprocess": settings.preprocess}
        options |= {"pretraining": settings.backbone is None} | settings.network
        self.agent = MamlAgent(observation_space, action_space, seed, device, **options)
        self.count = self.agent.net.layout.shapes["head.weight"][1]
        self._graph = CudaGraphFunction(
            self._compute_features, self.agent.device, self.agent.settings.precision
        )

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Return `(examples, count)` features."""
        features = self._graph(self.agent.weights, devices.upload(x, self.agent.device))
        return devices.download(features).astype(float)

    def _compute_features(self, weights: Tensor, x: Tensor) -> Tensor:
        features = self.agent.net.extract_features(weights[None], x[None])
        return functional.normalize(features[0])
