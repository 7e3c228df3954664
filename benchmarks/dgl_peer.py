"""DGL's GAT layer, in the Python that GNNJAX_DGL_PYTHON names, since it needs an older PyTorch.

It reads the arrays in the file that it is given, writes its results there, and then runs both
passes once for each line of its input.
"""

import sys

import dgl
import numpy as np
import torch

given = {name: torch.tensor(array) for name, array in np.load(sys.argv[1]).items()}
x, (features, heads, width) = given["nodes"].requires_grad_(), given["kernel"].shape
graph = dgl.add_self_loop(dgl.graph((given["senders"], given["receivers"]), num_nodes=len(x)))
graph.create_formats_()
conv = dgl.nn.GATConv(features, width, heads, bias=False)
conv.fc.weight.data = given["kernel"].reshape(features, -1).T.contiguous()
conv.attn_l.data, conv.attn_r.data = given["a_sender"][None], given["a_receiver"][None]


def both_passes() -> list[torch.Tensor]:
    out, inputs = conv(graph, x), (conv.fc.weight, conv.attn_l, conv.attn_r, x)
    d_kernel, *others = torch.autograd.grad(out, inputs, out.detach())
    return [out.detach(), d_kernel.T, *others]


np.savez(sys.argv[1], *both_passes())
print(dgl.__version__, flush=True)
for _ in sys.stdin:
    both_passes()
    print(flush=True)
