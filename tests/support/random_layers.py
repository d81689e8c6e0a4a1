"""Random attention and dense layers, each as a definition and as the same formula in PyTorch."""

import itertools
import math
import random
import re

import torch

# PyTorch's side holds every tensor with one dimension for each, of extent 1 if unused.
LETTERS = "bhgijdekmn"
FUNCTIONS = {name: getattr(torch, name) for name in ("exp", "log", "tanh", "sigmoid", "sqrt")}
FUNCTIONS |= {"max": torch.clamp_min, "INFINITY": math.inf}
REDUCTIONS = {"+=!": torch.sum, "max=!": torch.amax}
TYPES = {torch.bfloat16: "bfloat16", torch.half: "half", torch.float: "float"}


def read(name, indices):
    return f"{name}({','.join(indices)})"


def spread(tensor, indices):
    """A tensor whose dimensions belong to `indices`, with one dimension for each of LETTERS."""
    ordered = tensor.permute(sorted(range(len(indices)), key=lambda at: LETTERS.index(indices[at])))
    return ordered[tuple(slice(None) if letter in indices else None for letter in LETTERS)]


def gathered(tensor, indices):
    """The inverse of `spread`."""
    ordered = tensor[tuple(slice(None) if letter in indices else 0 for letter in LETTERS)]
    return ordered.permute([sorted(indices, key=LETTERS.index).index(letter) for letter in indices])


def indices_of(*terms):
    return [letter for letter in LETTERS if letter in re.findall(r"\b[a-z]\b", " ".join(terms))]


class Layer:
    """A definition under construction. Terms are text that both the language and Python read."""

    def __init__(self, seed, large):
        self.rolls = random.Random(seed)
        self.large = large
        self.dtype = self.pick(torch.bfloat16, torch.bfloat16, torch.half, torch.float)
        self.extents = {}
        self.inputs = {}  # By name: indices, the values' scale, and how they lie in memory.
        self.lines = []
        self.steps = {}  # By name: the function of the earlier tensors that gives this one.
        self.outputs = {}
        self.pick(attention, dense)(self)

    def pick(self, *choices):
        return self.rolls.choice(choices)

    def chance(self, share):
        return self.rolls.random() < share

    def length(self, most):
        most = most if self.large else most // 20
        step = self.pick(1, 8, 8, 64, 128) if self.large else self.pick(1, 8)
        return step * self.rolls.randint(2, max(2, most // step))

    def order(self, indices):
        """Mostly as given, sometimes with two neighbours swapped."""
        indices = list(indices)
        if len(indices) > 1 and self.chance(0.3):
            at = self.rolls.randrange(len(indices) - 1)
            indices[at : at + 2] = indices[at + 1], indices[at]
        return indices

    def input(self, indices, scale=1.0):
        name, indices = f"X{len(self.inputs)}", self.order(indices)
        self.inputs[name] = indices, scale, self.pick(*["dense"] * 6, "sliced", "transposed")
        return read(name, indices)

    def statement(self, indices, sign, text, step):
        name = f"Y{len(self.steps)}"
        self.steps[name] = step
        self.lines.append(f"{read(name, indices)} {sign} {text}")
        return read(name, indices)

    def map(self, term):
        return self.statement(indices_of(term), "=", term, lambda value: value(term))

    def mask(self, condition, term, otherwise):
        def step(value):
            return torch.where(value(condition.replace("&&", "&")), value(term), value(otherwise))

        return self.statement(indices_of(term), "=", f"{condition} ? {term} : {otherwise}", step)

    def reduce(self, sign, over, term):
        dimensions = [LETTERS.index(letter) for letter in over]
        kept = [letter for letter in indices_of(term) if letter not in over]
        return self.statement(kept, sign, term, lambda value: REDUCTIONS[sign](value(term), dimensions, True))

    def product(self, over, left, right):
        sides = ["".join(indices_of(term)) for term in (left, right)]
        kept = "".join(letter for letter in indices_of(left, right) if letter != over)

        def step(value):
            operands = gathered(value(left), sides[0]), gathered(value(right), sides[1])
            return spread(torch.einsum(f"{sides[0]},{sides[1]}->{kept}", *operands), kept)

        return self.statement(kept, "+=!", f"{left} * {right}", step)

    def output(self, term):
        name, indices = f"O{len(self.outputs)}", self.order(indices_of(term))
        self.outputs[name] = indices
        self.steps[name] = lambda value: value(term)
        self.lines.append(f"{read(name, indices)} = {term}")

    def source(self):
        inputs = ", ".join(
            f"{read(TYPES[self.dtype], [letter.upper() for letter in indices])} {name}"
            for name, (indices, _, _) in self.inputs.items()
        )
        body = "".join(f"    {line}\n" for line in self.lines)
        return f"def layer({inputs}) -> ({', '.join(self.outputs)}) {{\n{body}}}"

    def arguments(self, device):
        def argument(indices, scale, layout):
            values = (torch.randn([self.extents[k] for k in indices], device=device) * scale).to(self.dtype)
            if layout == "sliced":
                return torch.nn.functional.pad(values, (8, 8))[..., 8:-8]
            return values.mT.contiguous().mT if layout == "transposed" and len(indices) > 1 else values

        return [argument(*facts) for facts in self.inputs.values()]

    def formula(self, *arguments):
        names = dict(FUNCTIONS)
        for letter, extent in self.extents.items():
            names[letter] = spread(torch.arange(extent, device=arguments[0].device), letter)
        for (name, (indices, _, _)), argument in zip(self.inputs.items(), arguments, strict=True):
            names[name] = spread(argument, indices)

        def value(term):  # A tensor is always read at the indices that it was written at.
            return eval(re.sub(r"([XY]\d+)\([a-z,]*\)", r"\1", term), names)

        for name, step in self.steps.items():
            names[name] = step(value)
        return [gathered(names[name], indices) for name, indices in self.outputs.items()]


def softmax(layer, scores, over):
    top = layer.reduce("max=!", over, scores)
    total = layer.reduce("+=!", over, f"exp({scores} - {top})")
    return top, total


def attention(layer):
    widths = (16, 32, 40, 64, 64, 80, 96, 128, 128, 256) if layer.large else (8, 16, 24)
    size = layer.extents
    size |= {"b": layer.pick(1, 2, 3), "h": layer.pick(1, 2, 4, 6), "g": 2, "d": layer.pick(*widths)}
    size["j"] = layer.length(2000)
    size["i"] = layer.pick(size["j"], size["j"], layer.length(2000), layer.pick(1, 4, 16))
    size["e"] = layer.pick(size["d"], size["d"], layer.pick(*widths))
    queries, keys = layer.pick(("bhi", "bhj"), ("bih", "bjh"), ("bhgi", "bhj"), ("bhi", "bj"), ("hi", "hj"))

    query = layer.input(queries + "d")
    if layer.chance(0.15):
        query = f"{query} * {layer.input('d')}"
    scores = layer.map(f"{layer.product('d', query, layer.input(keys + 'd'))} / {size['d'] ** 0.5:.3f}")
    if layer.chance(0.2):
        scores = layer.map(f"4 * tanh({scores} / 4)")
    if layer.chance(0.4):
        scores = layer.map(f"{scores} + {layer.input(layer.pick('hij', 'ij', 'hj', 'j'))}")
    if layer.chance(0.15):
        scores = layer.map(f"{scores} * {layer.input('h')}")
    window = layer.rolls.randint(2, size["j"]) + max(0, size["i"] - size["j"])
    condition = layer.pick(None, None, "j <= i", f"j <= i + {window}", f"(j <= i) && (j > i - {window})")

    kind = layer.pick("before", "after", "logarithm", "unnormalised")
    if kind == "unnormalised":
        weights = layer.map(layer.pick(f"sigmoid({scores})", f"max({scores}, 0) * {scores}", scores))
        weights = layer.mask(condition, weights, "0") if condition else weights
    else:
        scores = layer.mask(condition, scores, "-INFINITY") if condition else scores
        top, total = softmax(layer, scores, "j")
        spellings = {"before": f"exp({scores} - {top}) / {total}", "after": f"exp({scores} - {top})"}
        weights = layer.map(spellings.get(kind, f"exp({scores} - {top} - log({total}))"))
        if layer.chance(0.15):
            layer.output(f"{top} + log({total})")
    result = layer.product("j", weights, layer.input(keys + "e"))
    if kind == "after":
        result = layer.map(f"{result} / {total}")
    if layer.chance(0.2):
        result = layer.map(f"{result} * sigmoid({layer.input(queries + 'e')})")
    layer.output(f"{result} + {layer.input(queries + 'e')}" if layer.chance(0.2) else result)


def dense(layer):
    size = layer.extents
    size |= {"b": layer.pick(2, 3, 8), "i": layer.length(4000)}
    size |= {letter: layer.pick(layer.length(2000), layer.length(400)) for letter in "kmn"}
    rows = layer.pick("i", "i", "bi")
    batched = "b" if rows == "bi" and layer.chance(0.4) else ""
    columns = "kmn"[: layer.pick(2, 2, 3)]

    values = layer.input(rows + "k")
    if layer.chance(0.2):
        squares = layer.reduce("+=!", "k", f"{values} * {values}")
        values = layer.map(f"{values} / sqrt({squares} / {size['k']} + 0.01) * {layer.input('k')}")
    for inner, outer in itertools.pairwise(columns):
        if layer.chance(0.15):
            values = f"{values} * {layer.input(layer.pick(inner, 'i', rows + inner))}"
        shape = batched + layer.pick(inner + outer, outer + inner)
        operand, values = values, layer.product(inner, values, layer.input(shape, size[inner] ** -0.5))
        for _ in range(layer.pick(0, 1, 2, 3)):
            kind = layer.pick("+", "+", "*", "activation", "gate")
            if kind == "activation":
                values = layer.map(layer.pick(f"tanh({values})", f"{values} * sigmoid({values})"))
            elif kind == "gate":
                gate = layer.product(inner, operand, layer.input(shape, size[inner] ** -0.5))
                values = layer.map(f"{values} * sigmoid({gate})")
            else:
                other = layer.input(layer.pick(outer, outer, "i", rows + outer, "i" + outer))
                values = layer.map(f"{values} {kind} {other}")
        if layer.chance(0.15):
            layer.output(values)

    last = columns[-1]
    ending = layer.pick("none", "none", "loss", "softmax", "norm", "sum", "columns")
    if ending in ("loss", "softmax"):
        top, total = softmax(layer, values, last)
        values = f"{top} + log({total})" if ending == "loss" else f"exp({values} - {top}) / {total}"
    elif ending == "norm":
        squares = layer.reduce("+=!", last, f"{values} * {values}")
        values = f"{values} / sqrt({squares} / {size[last]} + 0.01)"
    elif ending != "none":
        values = layer.reduce("+=!", last if ending == "sum" else rows, f"tanh({values})")
    layer.output(values)
