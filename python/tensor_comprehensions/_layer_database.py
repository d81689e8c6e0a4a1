"""The layers that TC 0.1 shipped, with its names, parameters and outputs."""

import re

_WINDOW = "X(b,c,{sH}*y+r,{sW}*x+s)"
_TAPS = "where r in 0:{kH}, s in 0:{kW}"
_CONVOLUTION = "(float(N,C,H,W) X, float(K,C,R,S) F, float(K) Bias) -> (Y)"
_GROUPED = "(float(N,G,C,H,W) X, float(G,K,C,R,S) F, float(G,K) Bias) -> (Y)"
_DENSE = "(float(M,D) X, float(F,D) W, float(F) Bias) -> (Y)"

_LAYERS = {
    "abs": ("(float(M,N) X) -> (Y)", "Y(m,n) = fabs(X(m,n))"),
    "add": ("(float(N) X, float(N) Z) -> (Y)", "Y(n) = X(n) + Z(n)"),
    "avgpool": ("(float(B,C,H,W) X) -> (Y)", f"Y(b,c,y,x) +=! {_WINDOW} / ({{kH}} * {{kW}}) {_TAPS}"),
    "batch_matmul": ("(float(B,M,D) X, float(B,D,N) W) -> (Y)", "Y(b,m,n) +=! X(b,m,d) * W(b,d,n)"),
    "batchnorm": (
        "(float(N,C,H,W) X, float(C) Means, float(C) Variances) -> "
        "(Y, NewMeans, NewVariances, Mean, Centred, Squares, Variance, Normalised)",
        "Mean(c) +=! X(n,c,y,x) / (N * H * W)",
        "Centred(n,c,y,x) = X(n,c,y,x) - Mean(c)",
        "Squares(n,c,y,x) = square(Centred(n,c,y,x))",
        "Variance(c) +=! Squares(n,c,y,x) / (N * H * W)",
        "NewMeans(c) = Means(c) + {momentum} * (Mean(c) - Means(c))",
        "NewVariances(c) = Variances(c) + {momentum} * (Variance(c) - Variances(c))",
        "Normalised(n,c,y,x) = Centred(n,c,y,x) * rsqrt(Variance(c) + {eps})",
        "Y(n,c,y,x) = Normalised(n,c,y,x)",
    ),
    "cast": ("(float(M,N) X) -> (Y)", "Y(m,n) = int32(X(m,n) + {constant})"),
    "concat": ("(float(M,N) X, float(M,N) Z) -> (Y)", "Y(n,0,m) = X(m,n)", "Y(n,1,m) = Z(m,n)"),
    "convolution": (_CONVOLUTION, "Y(n,k,y,x) +=! X(n,c,y+r,x+s) * F(k,c,r,s)", "Y(n,k,y,x) += Bias(k)"),
    "convolution_strided": (
        _CONVOLUTION,
        "Y(n,k,y,x) +=! X(n,c,{sh}*y+r,{sw}*x+s) * F(k,c,r,s)",
        "Y(n,k,y,x) += Bias(k)",
    ),
    "copy": ("(float({dimParams}) X) -> (Y)", "Y({dimIndices}) = X({dimIndices})"),
    "copy2D": ("(float(M,N) X) -> (Y)", "Y(m,n) = X(m,n)"),
    "cosine": ("(float(N) X) -> (Y)", "Y(n) = cos(X(n))"),
    "cosine_similarity": (
        "(float(M,N) X, float(M,N) Z) -> (Y, XX, ZZ)",
        "XX(m) +=! square(X(m,n))",
        "ZZ(m) +=! square(Z(m,n))",
        "Y(m) +=! X(m,n) * Z(m,n) / max(sqrt(XX(m)) * sqrt(ZZ(m)), {eps})",
    ),
    "fcrelu": (_DENSE, "Sum(m,f) +=! X(m,d) * W(f,d)", "Y(m,f) = max(Sum(m,f) + Bias(f), 0)"),
    "fully_connected": (_DENSE, "Y(m,f) +=! X(m,d) * W(f,d)", "Y(m,f) += Bias(f)"),
    "group_convolution": (
        _GROUPED,
        "Y(n,g,k,y,x) +=! X(n,g,c,y+r,x+s) * F(g,k,c,r,s)",
        "Y(n,g,k,y,x) += Bias(g,k)",
    ),
    "group_convolution_strided": (
        _GROUPED,
        "Y(n,g,k,y,x) +=! X(n,g,c,{sh}*y+r,{sw}*x+s) * F(g,k,c,r,s)",
        "Y(n,g,k,y,x) += Bias(g,k)",
    ),
    "indexing": ("(float(M,N) X, int32(K) Rows) -> (Y)", "Y(k,n) = X(Rows(k),n) where k in 0:{L}"),
    "layernorm": (
        "(float(L,B,C) X) -> (Y, Mean, Centred, Variance)",
        "Mean(t,b) +=! X(t,b,c) / C",
        "Centred(t,b,c) = X(t,b,c) - Mean(t,b)",
        "Variance(t,b) +=! square(Centred(t,b,c)) / C",
        "Y(t,b,c) = Centred(t,b,c) * rsqrt(Variance(t,b) + {eps})",
    ),
    "lookup_table": ("(float(E,D) Table, int32(B,N) Ids) -> (Y)", "Y(b,n) +=! Table(Ids(b,n),d)"),
    "matmul": ("(float(M,D) X, float(D,N) W) -> (Y)", "Y(m,n) +=! X(m,d) * W(d,n)"),
    "maxpool": ("(float(B,C,H,W) X) -> (Y)", f"Y(b,c,y,x) max=! {_WINDOW} {_TAPS}"),
    "relu": ("(float(M,N) X) -> (Y)", "Y(m,n) = max(X(m,n), 0)"),
    "scale": ("(float(M,N) X) -> (Y)", "Y(m,n) = {s} * X(m,n)"),
    "sigmoid": ("(float(N,C,H,W) X) -> (Y)", "Y(n,c,y,x) = 0.5 + 0.5 * tanh(X(n,c,y,x) / 2)"),
    "small_mobilenet": (
        "(float(C,H,W) X, float(C,R,S) F, float(C) Bias, float(K,C) Mix, float(K) MixBias) -> (Hidden, Y)",
        "Windows(c,y,x) +=! X(c,y+r,x+s) * F(c,r,s)",
        "Hidden(c,y,x) = max(Windows(c,y,x) + Bias(c), 0)",
        "Mixed(k,y,x) +=! Hidden(c,y,x) * Mix(k,c)",
        "Y(k,y,x) = max(Mixed(k,y,x) + MixBias(k), 0)",
    ),
    "softmax": (
        "(float(M,N) X) -> (Y, Sum, Top)",
        "Top(m) max=! X(m,n)",
        "Sum(m) +=! exp(X(m,n) - Top(m))",
        "Y(m,n) = exp(X(m,n) - Top(m)) / Sum(m)",
    ),
    "Tanh": ("(float(N) X) -> (Y)", "Y(n) = tanh(X(n))"),
    "tensordot": (
        "(float(N,A,D,H,W) X, float(N,D,B,H,W) Z) -> (Y)",
        "Y(n,a,b,y,x) +=! X(n,a,d,y,x) * Z(n,d,b,y,x)",
    ),
    "transpose": ("(float(N,C,H,W) X) -> (Y)", "Y(c,n,x,y) = X(n,c,y,x)"),
}


def _entry(name: str, header: str, *statements: str) -> dict[str, str]:
    """A text with `{constants}` is for `str.format`, so its other braces are doubled."""
    repeats = 2 if "{" in "".join(statements) else 1

    def text(own: str, header: str, statements: tuple[str, ...]) -> str:
        return f"def {own}{header} {'{' * repeats}\n    " + "\n    ".join(statements) + f"\n{'}' * repeats}\n"

    entry = {"name": name, "lang": text(name, header, statements)}
    if name in ("matmul", "convolution_strided"):
        parameters = header.partition(") -> ")[0]
        inputs = re.findall(r"\) (\w+)", parameters)
        gradients = ", ".join(f"d{one}" for one in inputs)
        call = f"{gradients} = grad({name})({', '.join(inputs)}, dY)"
        entry["grad"] = text(f"{name}_grad", f"{parameters}, float(...) dY) -> ({gradients})", (call,))
    return entry


database = {name: _entry(name, *parts) for name, parts in _LAYERS.items()}
