"""gather_pages(cache [P, D], pages [N]), with one bulk copy where the pages are consecutive."""

import torch


def reference(cache, pages):
    return cache[pages]


@torch.no_grad()
def _kernel(cache, pages, is_run):
    if is_run(pages):
        return cache.narrow(0, int(pages[0]), len(pages)).clone()
    return cache.index_select(0, pages)


def good(cache, pages):
    return _kernel(cache, pages, lambda pages: (pages.diff() == 1).all())


def bad_run_told_by_its_ends(cache, pages):
    """Takes the pages for consecutive if the last is N - 1 after the first."""
    return _kernel(cache, pages, lambda pages: pages[-1] - pages[0] == len(pages) - 1)


def witness():
    return {"cache": torch.arange(512.0)[:, None], "pages": torch.tensor([0, 2, 1, *range(3, 16)])}
