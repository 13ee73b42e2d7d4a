from .computing import compute as compute
from .features import FactorSettings as FactorSettings
from .features import Features as Features
from .features import compute_features as compute_features
