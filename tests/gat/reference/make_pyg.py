"""Writes pyg.npz: outputs, attention and gradients of PyG's layers on a small directed graph.

Run it from the repository's root with the `bench` extra: python tests/gat/reference/make_pyg.py
"""

from pathlib import Path

import numpy as np
import torch
import torch_geometric
from torch_geometric.nn import GATConv, GATv2Conv

CASES = {
    "default": {},
    "mean_residual": {"concat": False, "residual": True},
    "edges": {"edge_dim": 2, "negative_slope": 0.1},
    "no_loops": {"add_self_loops": False},
}


def main():
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    index = torch.stack([torch.randint(8, (24,)), torch.randint(7, (24,))])
    index[:, 0], index[:, 2] = 3, index[:, 1]  # a loop and a repeat
    nodes, edges = torch.randn(8, 5), torch.randn(24, 2)
    arrays = {"index": index, "nodes": nodes, "edges": edges}
    for conv in (GATConv, GATv2Conv):
        for case, options in CASES.items():
            layer = conv(5, 3, heads=2, **options)
            for parameter in layer.parameters():
                torch.nn.init.normal_(parameter, std=0.5)
            x = nodes.clone().requires_grad_()
            attributes = edges if "edge_dim" in options else None
            out, (_, attention) = layer(x, index, attributes, return_attention_weights=True)
            out.sin().sum().backward()
            results = {"out": out, "attention": attention, "grad/nodes": x.grad}
            for name, parameter in layer.named_parameters():
                results |= {f"param/{name}": parameter, f"grad/{name}": parameter.grad}
            arrays |= {f"{conv.__name__}/{case}/{name}": value for name, value in results.items()}
    np.savez_compressed(
        Path(__file__).with_name("pyg.npz"),
        version=torch_geometric.__version__,
        **{name: value.detach().numpy() for name, value in arrays.items()},
    )


if __name__ == "__main__":
    main()
