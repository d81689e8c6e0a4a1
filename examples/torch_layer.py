"""A PyTorch layer from a forward and a backward definition: checked by gradcheck, then trained.

The layer gives each input's Gaussian similarity to learnt centres. PyTorch would store all the
differences, B x J x I of them; the definitions store none.
"""

import torch

import tensor_comprehensions as tc

ops = tc.define("""
def similarity<T>(T(B,I) X, T(J,I) Centres) -> (O) {
    Distance(b,j) +=! d * d where d = X(b,i) - Centres(j,i)
    O(b,j) = exp(-Distance(b,j))
}

def similarity_backward<T>(T(B,I) X, T(J,I) Centres, T(B,J) dO) -> (dX, dCentres) {
    O = similarity(X, Centres)
    Pull(b,j) = 2 * dO(b,j) * O(b,j)
    dX(b,i) +=! Pull(b,j) * (Centres(j,i) - X(b,i))
    dCentres(j,i) +=! Pull(b,j) * (X(b,i) - Centres(j,i))
}
""")
similarity = tc.make_autograd(ops.similarity, ops.similarity_backward)


class RadialBasis(torch.nn.Module):
    def __init__(self, features: int, centres: int) -> None:
        super().__init__()
        self.centres = torch.nn.Parameter(torch.randn(centres, features))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return similarity(x, self.centres)


def main() -> None:
    torch.manual_seed(0)
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")

    x, centres = (torch.rand(n, 3, dtype=torch.double, requires_grad=True) for n in (5, 4))
    print("gradcheck:", torch.autograd.gradcheck(similarity, (x, centres)))

    points = torch.rand(256, 2) * 4 - 2
    heights = torch.sin(points[:, :1] * points[:, 1:])
    model = torch.nn.Sequential(RadialBasis(2, 24), torch.nn.Linear(24, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    for step in range(201):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(points), heights)
        loss.backward()
        optimizer.step()
        if step % 50 == 0:
            print(f"step {step:3}: loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
