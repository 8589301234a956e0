"""What a spec is, and how its values are read. Only evaluating an expression may import torch."""
