"""Dynamo only marks a checkpoint, for a later stage of PyTorch's compiler that this back end does without."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint


def call_checkpointed(part: Callable[..., Any], *inputs: Any, **settings: Any) -> Any:
    return part(*inputs, **settings)


def restore_checkpoints(
    module: torch.fx.GraphModule, compile_part: Callable[[Any], Callable[..., Any]]
) -> None:
    """Makes each mark a true checkpoint again, of its compiled part of the graph."""
    marks = module.graph.find_nodes(
        op="call_function", target=torch.ops.higher_order.tag_activation_checkpoint
    )
    for node in marks:
        reference = node.args[0]
        part = getattr(module, reference.target)
        policy = (
            {"context_fn": part.meta["_checkpoint_context_fn"]}
            if "_checkpoint_context_fn" in part.meta
            else {}
        )
        node.target, node.kwargs = call_checkpointed, {**node.kwargs, "use_reentrant": False}
        with module.graph.inserting_before(node):
            holder = torch.nn.Module()
            holder.forward = functools.partial(checkpoint, compile_part(part), **policy)
            module.add_module(f"{node.name}_part", holder)
            node.update_arg(0, module.graph.get_attr(f"{node.name}_part"))
    if marks:
        module.recompile()
