"""Each token's weighted sum of its experts' rows. An index of -1 marks a route that is skipped."""


def _combined(rows, weights, index, weighted):
    terms = weighted(rows[index.clamp(min=0)].float(), weights[..., None], index[..., None] >= 0)
    return terms.sum(1).to(rows.dtype)


def good(rows, weights, index):
    """Masks the products."""
    return _combined(rows, weights, index, lambda x, w, live: (x * w).where(live, 0))


def bad_masks_weight_only(rows, weights, index):
    """Gives a skipped route the weight 0, which lets NaN through from a row that nobody wrote."""
    return _combined(rows, weights, index, lambda x, w, live: x * w.where(live, 0))
