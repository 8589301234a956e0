"""A step of AdamW with clipped gradients, in chunks."""

import torch

BLOCK = 512


def reference(p, g, m, v):
    g = g.clamp(-1.0, 1.0)
    m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g**2
    return p * 0.999 - 0.01 * (m / 0.271) / ((v / 0.0297).sqrt() + 1e-3), m, v


def get_inputs():
    return [torch.rand(1024), torch.rand(1024), torch.rand(1024), torch.rand(1024)]


@torch.no_grad()
def kernel(p, g, m, v):
    new_p, new_m, new_v = p.new_empty(p.shape), m.new_empty(m.shape), v.new_empty(v.shape)
    for start in range(0, p.shape[0], BLOCK):
        part = slice(start, start + BLOCK)
        clipped = torch.where(g[part] > 1.0, 1.0, torch.where(g[part] < -1.0, -1.0, g[part]))
        new_m[part] = 0.9 * m[part] + 0.1 * clipped
        new_v[part] = 0.99 * v[part] + 0.01 * clipped * clipped
        step = new_m[part] / 0.271 / ((new_v[part] / 0.0297).sqrt() + 1e-3)
        new_p[part] = p[part] * 0.999 - 0.01 * step
    return new_p, new_m, new_v
