"""The elastic net: min ‖y − Xw − b‖² + λ‖w‖₁ + λ₂‖w‖²."""

from qcsvm.core.records import NotNegative
from qcsvm.learners.lasso import Lasso


class ElasticNet(Lasso):
    """The lasso with a ridge penalty too, which keeps alike features together."""

    name = "elastic_net"
    lambda2: NotNegative = 1.0
    """The weight of the squared norm."""

    def penalties(self) -> tuple[float, float]:
        return self.weight / 2, self.lambda2
