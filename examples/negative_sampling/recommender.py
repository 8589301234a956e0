"""Negatives drawn by popularity with searchsorted, and the BPR loss that scores them."""

import torch
import torch.nn.functional as F


def negatives(popularity, count):
    """Sums in float64, scales the draw and not the sum, and searches to the right."""
    totals = popularity.double().cumsum(0)
    draws = torch.rand(count, dtype=torch.float64, device=popularity.device)
    return torch.searchsorted(totals, draws * totals[-1], right=True)


def negatives_normalised_first(popularity, count):
    cdf = (popularity / popularity.sum()).cumsum(0)
    return torch.searchsorted(cdf, torch.rand(count, device=popularity.device))


def negatives_in_float32(popularity, count):
    """Never draws what it must not, but has too few values of the CDF to go round."""
    totals = popularity.double().cumsum(0)
    cdf = (totals / totals[-1]).float()
    return torch.searchsorted(cdf, torch.rand(count, device=popularity.device), right=True)


def bpr(logits):
    """Row b scores its own item in column b, the batch's other items, and then the negatives."""
    if logits.shape[0] > logits.shape[1]:
        raise ValueError("The negatives are further columns, not further rows.")
    return bpr_unchecked(logits)


def bpr_unchecked(logits):
    rows = logits[: logits.shape[1]].float()
    return -F.logsigmoid(rows.diagonal()[:, None] - rows).sum().to(logits.dtype)


def bpr_mean(logits):
    return bpr(logits) / logits.numel()
