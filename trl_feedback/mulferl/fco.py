"""The FCO loss on pairs of a solved attempt and a failed one. Pure."""

from torch import Tensor
from torch.nn.functional import logsigmoid


def fco_losses(solved: Tensor, failed: Tensor, temperature: float, margin: float) -> Tensor:
    """`-log sigmoid(tau * (s+ - s- - margin))`, all of shape (pairs,).

    A score `s` is the mean or sum over an attempt's tokens of `log pi - log pi_ref`, under its own context.
    """
    return -logsigmoid(temperature * (solved - failed - margin))


def fco(
    solved: Tensor, failed: Tensor, weight: float, temperature: float, margin: float
) -> tuple[Tensor, dict[str, float]]:
    """The weighted mean loss, and its metrics."""
    loss = fco_losses(solved, failed, temperature, margin).mean()
    lead = (solved - failed).detach()
    accuracy = (lead > 1e-5).float().mean()  # at the reference, a lead is only rounding
    return weight * loss, {"fco/loss": loss.item(), "fco/margin": lead.mean().item(), "fco/accuracy": accuracy.item()}
