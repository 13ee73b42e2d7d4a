from .networks.attention import GraphAttention as GraphAttention
from .samples import Predictor as Predictor
from .samples import Samples as Samples
