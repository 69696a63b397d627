"""DeepXDE on the main job: a network for the fields and one for the coefficient, by Adam and then L-BFGS.

In its favour: the rod's initial and boundary values are built in exactly; a flux is an output of its own, so that no
jump is differentiated; the coefficient's network sees only its own coordinates, and starts as evenly spread steps; and
the equations are not evaluated at the readings.
"""

import os
import time

os.environ["DDE_BACKEND"] = "pytorch"

import deepxde as dde
import numpy as np
import torch

COLLOCATION, READINGS_WEIGHT = 2000, 100.0
MAGNIFY = 1e3  # or L-BFGS stops early in single precision
# The number of fields and fluxes, the coefficient's axes, and its typical size.
SHAPES = {"rod": (1, [1], 0.2), "wall": (2, [0], 1.0), "inclusion": (3, [0, 1], 1.0)}


class Networks(dde.nn.NN):
    def __init__(self, problem):
        super().__init__()
        self.problem, (outputs, self.axes, self.size) = problem, SHAPES[problem]
        width = 24 if problem == "rod" else 32
        self.fields = dde.nn.FNN([2, width, width, width, outputs], "tanh", "Glorot normal")
        self.steps = dde.nn.FNN([len(self.axes), 16 * len(self.axes), 16, 1], "tanh", "Glorot normal")
        first, *_, last = self.steps.linears
        first.weight.data = 4 * torch.eye(len(self.axes)).repeat_interleave(16, 0)
        first.bias.data = torch.linspace(-15, 15, 16).repeat(len(self.axes))
        last.weight.data /= 10
        self.fields.linears[0].weight.data *= 3
        self.fields.linears[0].bias.data.uniform_(-2, 2)

    def solution(self, points):
        free, (x, t) = self.fields(4 * points - 2), points.split(1, 1)
        if self.problem != "rod":
            return free
        start = torch.sin(torch.pi * x) + torch.sin(3 * torch.pi * x) / 2
        return start * torch.exp(-5 * t) + 4 * t * x * (1 - x) * free

    def coefficient(self, points):
        return self.size * torch.nn.functional.softplus(self.steps(8 * points[:, self.axes] - 4))

    def forward(self, points):
        return self.solution(points)[:, :1]

    def residuals(self, points):
        found, c = self.solution(points), self.coefficient(points)

        def slope(output, axis):
            return dde.grad.jacobian(found, points, i=output, j=axis)

        if self.problem == "rod":
            return [slope(0, 1) - c * dde.grad.hessian(found, points, i=0, j=0)]
        laws = [3 * (found[:, [1 + axis]] - c * slope(0, axis)) for axis in self.axes]
        balance = slope(1, 0) - slope(0, 1) if self.problem == "wall" else slope(1, 0) + slope(2, 1) + 4
        return [balance / 3, *laws]


class Until(dde.callbacks.Callback):
    """Stops at a time, and keeps the coefficient about once a second."""

    def __init__(self, probes):
        super().__init__()
        self.start, self.end, self.probes, self.history = time.perf_counter(), 0.0, torch.tensor(probes).float(), []

    def on_epoch_end(self):
        now = time.perf_counter() - self.start
        self.model.stop_training = now > self.end
        if now > self.end or not self.history or now > self.history[-1][0] + 1:
            self.history.append((now, self.model.net.coefficient(self.probes).ravel().tolist()))


def jumps(problem, points, u, probes, seconds):
    dde.config.set_random_seed(0)
    networks, until = Networks(problem), Until(probes)

    def equations(everywhere, _):
        residuals = networks.residuals(everywhere[len(points) :].detach().requires_grad_())
        return [torch.nn.functional.pad(each, (0, 0, len(points), 0)) for each in residuals]

    square, readings = dde.geometry.Rectangle([0, 0], [1, 1]), dde.icbc.PointSetBC(points, u[:, None])
    model = dde.Model(dde.data.PDE(square, equations, [readings], COLLOCATION), networks)
    weights = (MAGNIFY * np.r_[np.ones(SHAPES[problem][0]), READINGS_WEIGHT]).tolist()
    model.compile("adam", lr=5e-3, loss_weights=weights)
    until.end = min(seconds / 4, 30)
    model.train(iterations=10**6, display_every=10**6, callbacks=[until])
    dde.optimizers.set_LBFGS_options(maxcor=50, maxiter=10**6)
    dde.optimizers.LBFGS_options.update(iter_per_step=100, fun_per_step=125)
    model.compile("L-BFGS", loss_weights=weights)
    until.end = seconds
    model.train(callbacks=[until])
    return {"curve": until.history[-1][1], "history": until.history}
