"""Carreau flow past the DFG cylinder in NGSolve, with the drag's gradient by its adjoint.

Taylor–Hood elements on curved triangles, static condensation, Newton's method and UMFPACK.
"""

import ngsolve as ng
from netgen.geom2d import SplineGeometry
from netgen.meshing import MeshingParameters


def channel(size, order):
    """Graded towards the cylinder."""
    geometry = SplineGeometry()
    points = [geometry.AppendPoint(*at) for at in [(0, 0), (2.2, 0), (2.2, 0.41), (0, 0.41)]]
    for i, name in enumerate(["walls", "outlet", "walls", "inlet"]):
        geometry.Append(["line", points[i], points[(i + 1) % 4]], bc=name)
    geometry.AddCircle((0.2, 0.2), 0.05, leftdomain=0, rightdomain=1, bc="cylinder", maxh=size / 8)
    mesh = ng.Mesh(geometry.GenerateMesh(mp=MeshingParameters(maxh=size, grading=0.25)))
    mesh.Curve(order)
    return mesh


class CylinderFlow:
    def __init__(self, size, order, law):
        """`law` holds η₀, η∞, λ and n."""
        mesh, fixed = channel(size, order), "inlet|walls|cylinder"
        velocity = ng.VectorH1(mesh, order=order, dirichletx=fixed, dirichlety=fixed + "|outlet")
        pressure = ng.H1(mesh, order=order - 1)
        # Interior pressures stay in the global system, so condensation is well posed.
        pressure.SetCouplingType(ng.IntRange(0, pressure.ndof), ng.COUPLING_TYPE.WIREBASKET_DOF)
        self.space, self.law = velocity * pressure, [ng.Parameter(value) for value in law]
        self.state, self.rest, self.pull, self.adjoint = (
            ng.GridFunction(self.space) for _ in range(4)
        )
        inflow = ng.CF((1.2 * ng.y * (0.41 - ng.y) / 0.41**2, 0))
        self.rest.components[0].Set(inflow, definedon=mesh.Boundaries("inlet"))
        self.pull.components[0].Set(ng.CF((1, 0)), definedon=mesh.Boundaries("cylinder"))

        (u, p), (v, q) = self.space.TnT()
        constraint = -p * ng.div(v) - q * ng.div(u)
        stokes = 2 * self.law[0] * ng.InnerProduct(ng.Sym(ng.Grad(u)), ng.Grad(v)) + constraint
        self.stokes = self._form(stokes)
        self.flow = self._form(self._friction(u, v) + (ng.Grad(u) * u) * v + constraint)
        friction = self._friction(self.state.components[0], self.adjoint.components[0])
        self.by_law = ng.CF(tuple(friction.Diff(each) for each in self.law)).Compile()

    def _friction(self, u, v):
        (eta_0, eta_inf, time, n), strain = self.law, ng.Sym(ng.Grad(u))
        thinning = ng.exp((n - 1) / 2 * ng.log(1 + 2 * time**2 * ng.InnerProduct(strain, strain)))
        return 2 * (eta_inf + (eta_0 - eta_inf) * thinning) * ng.InnerProduct(strain, ng.Grad(v))

    def _form(self, integrand):
        form = ng.BilinearForm(self.space, condense=True)
        return form.Add(integrand.Compile() * ng.dx)

    def _step(self, form):
        """One of Newton's. Returns its relative size, the residual before it, and the factors."""
        state = self.state.vec
        residual, step = state.CreateVector(), state.CreateVector()
        form.Apply(state, residual)
        reaction = ng.InnerProduct(residual, self.pull.vec)
        form.AssembleLinearization(state)
        inverse = form.mat.Inverse(self.space.FreeDofs(True), inverse="umfpack")
        residual.data += form.harmonic_extension_trans * residual
        step.data = inverse * residual
        step.data += form.harmonic_extension * step
        step.data += form.inner_solve * residual
        state.data -= step
        return ng.Norm(step) / ng.Norm(state), reaction, inverse

    def drag_and_gradient(self):
        """From rest, with Stokes flow as the first guess."""
        self.state.vec.data = self.rest.vec
        self._step(self.stokes)
        for _ in range(40):
            size, _, inverse = self._step(self.flow)
            if size < 1e-5:  # the error left is its square, and the last factors serve the adjoint
                break
        else:
            raise RuntimeError("Newton's method did not converge.")
        residual, adjoint = self.state.vec.CreateVector(), self.adjoint.vec
        self.flow.Apply(self.state.vec, residual)
        adjoint.data = self.pull.vec - inverse.T * (self.flow.mat.T * self.pull.vec)
        adjoint.data += self.flow.harmonic_extension_trans.T * adjoint
        order = 2 * self.space.components[0].globalorder
        gradient = ng.Integrate(self.by_law, self.space.mesh, order=order)
        return [-500 * each for each in (ng.InnerProduct(residual, self.pull.vec), *gradient)]
