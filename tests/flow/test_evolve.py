import signal
import time

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import jv
from support import assert_close, central_differences, everywhere

import jaxfem as jf
from jaxfem import _loops
from jaxfem._loops import checkpointed_scan, even_length
from jaxfem._solvers import progress

STEPS = 64
TIMES = np.arange(4, 9) / 8


def refined(evolve):
    """What is observed at `TIMES` with 16, 32 and 64 steps to time 1, by one compiled program."""
    runs = [(evolve(1 / n)[1], (TIMES * n - 1).astype(int)) for n in (16, 32, STEPS)]
    by_run = [[np.asarray(each)[rows] for each in observed] for observed, rows in runs]
    return map(np.array, zip(*by_run, strict=True))


def assert_second_order(actual, expected, rtol):
    errors = abs(actual - np.array([expected])).reshape(len(actual), -1).max(1)
    np.testing.assert_allclose(np.log2(errors[:-1] / errors[1:]), 2, atol=0.15)
    assert errors[-1] < rtol * abs(expected).max()


@pytest.mark.slow
@pytest.mark.unoptimised
def test_womersley_flow_and_its_wall_force_converge_at_second_order():
    """In a unit pipe with ρ = 2 and η = 0.5, under the pressure gradient 3 cos 5t."""
    k = np.sqrt(-20j)
    profile = lambda r: 3 / 10j * (1 - jv(0, k * r) / jv(0, k))
    force = np.pi * 3 - 10j * 3 / 10j * np.pi * (1 - 2 * jv(1, k) / (k * jv(0, k)))
    series = np.polynomial.Polynomial.fit(s := np.linspace(0, 1), profile(s**0.5).real, 10)
    initial = lambda x: jnp.array([jnp.polyval(series.convert().coef[::-1], x[1] ** 2), 0])

    mesh, radii = jf.box((1, 6)), np.array([0, 0.5, 0.8])
    ends = {"xmin": jf.Pressure(0), "xmax": jf.Pressure(0)}
    flow = jf.Flow(mesh, ends | {"ymin": jf.Slip(), "ymax": jf.NoSlip()}, 2, 4, axisymmetric=True)
    probes = mesh.locate(np.c_[[0.5] * 3, radii])
    observe = lambda s: (s.time, s.velocity(probes)[:, 0], s.force("ymax")[0])
    pulse = lambda t: {"xmin": jf.Pressure(3 * jnp.cos(5 * t))}
    evolve = lambda dt: flow.evolve(jf.Newtonian(0.5), initial, dt, STEPS, observe, pulse)
    (times, speeds, forces), phases = refined(evolve), np.exp(5j * TIMES)
    assert_close(times, [TIMES] * 3, 1e-14)
    assert_second_order(speeds, np.outer(phases, profile(radii)).real, 5e-3)
    assert_second_order(forces, (force * phases).real, 5e-3)
    assert evolve(1 / STEPS)[0].force("ymax")[0] == pytest.approx(forces[-1, -1], 1e-12)


def taylor_green(x, t=0.0):
    """Carried along by a uniform stream, with ρ = 2 and η = 1. Returns velocity and pressure."""
    stream, decay = jnp.array([1.0, 0.5]), jnp.exp(-t)
    (sx, sy), (cx, cy) = jnp.sin(x - t * stream), jnp.cos(x - t * stream)
    return stream + decay * jnp.array([sx * cy, -cx * sy]), decay**2 * (cx**2 - sy**2)


@pytest.mark.slow
def test_the_taylor_green_vortex_converges_at_second_order():
    mesh = jf.box((4, 4), upper=2 * np.pi, periodic=(0, 1))
    flow = jf.Flow(mesh, {}, density=2, degree=6)
    probes = mesh.locate(points := np.random.default_rng(0).uniform(0, 6, (20, 2)))
    initial, observe = (
        lambda x: taylor_green(x)[0],
        lambda s: (s.velocity(probes), s.pressure(probes)),
    )
    v, p = refined(lambda dt: flow.evolve(jf.Newtonian(1), initial, dt, STEPS, observe))
    exact = jax.jit(jax.vmap(jax.vmap(taylor_green, (0, None)), (None, 0)))(points, TIMES)
    assert_second_order(v, exact[0], 5e-4)
    assert_close(p[-1], exact[1], 5e-3)


@pytest.fixture(scope="module")
def bump():
    mesh = jf.box((3, 2), upper=(2, 1))
    mesh = mesh.transform(lambda x: x.at[1].add(0.2 * x[0] * (2 - x[0]) * (1 - x[1])), 2)
    ends = {"xmin": jf.FlowRate(0), "xmax": jf.Pressure(0)}
    return jf.Flow(mesh, everywhere(mesh, jf.NoSlip()) | ends, density=20)


def mean_square_drag(a, flow, steps=200):
    def pulse(t):
        outlet = jf.Pressure(lambda x: a[2] * t * x[1])
        return {"xmin": jf.FlowRate(a[2] * jnp.sin(3 * t)), "xmax": outlet}

    law, drag = jf.Carreau(a[0], 0.05, 2, a[1]), lambda s: s.force("ymin")[0]
    end, drags = flow.evolve(law, lambda x: a[1] * x * (x[0] - 2), a[3], steps, drag, pulse)
    return jnp.mean(drags**2) + end._fields[0].sum()


@pytest.mark.slow
def test_derivatives_through_200_steps_match_differences_in_memory_of_root_size(bump):
    a = jnp.array([1.0, 0.5, 0.8, 0.01])
    forward = jax.jit(lambda a, da: jax.jvp(lambda a: mean_square_drag(a, bump), (a,), (da,)))
    expected = central_differences(lambda a: forward(a, 0 * a)[0], a)[:, 0]
    assert_close(forward(a, a)[1], expected @ a, 1e-6)

    gradient = jax.jit(jax.grad(mean_square_drag), static_argnums=2)
    short, long = (gradient.lower(a, bump, steps).compile() for steps in (200, 200 * 16))
    np.testing.assert_allclose(short(a, bump), expected, 1e-6)
    memory = [each.memory_analysis().temp_size_in_bytes for each in (short, long)]
    assert memory[1] < 5 * memory[0]


@pytest.mark.slow
@pytest.mark.unoptimised
def test_a_gradient_keeps_no_factors_for_which_it_has_no_room(device_with):
    def gradient(steps):
        mesh = jf.box((6, 6))
        stirred = everywhere(mesh, jf.NoSlip()) | {"ymax": jf.Velocity([1, 0])}
        flow = jf.Flow(mesh, stirred, preconditioner="direct")
        drag = lambda eta: flow.evolve(jf.Newtonian(eta), None, 0.1, steps)[0].force("ymax")[0]
        compiled = jax.jit(jax.grad(drag)).lower(0.1).compile()
        return compiled(0.1), compiled.memory_analysis().temp_size_in_bytes

    slope, ample = gradient(400)
    device_with(memory=1e7)
    same, scarce = gradient(400)
    assert same == pytest.approx(float(slope), 1e-8)
    assert scarce < ample / 2


@given(st.integers(1, 10**6))
def test_a_few_idle_steps_leave_one_copy_of_the_step(steps):
    length = even_length(steps)
    program = jax.make_jaxpr(lambda x: checkpointed_scan(lambda y: (jnp.sin(y), y), x, length))(1.0)
    assert str(program).count("sin") == 1
    assert steps <= length <= steps + steps**0.5


class Gravity(eqx.Module):
    strength: jax.Array

    def __call__(self, t):
        return jnp.array([self.strength * t, 0])


@pytest.mark.slow
@pytest.mark.unoptimised
@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer that sends a signal")
def test_ctrl_c_stops_a_long_run_at_once(monkeypatch):
    mesh = jf.box((2, 2), periodic=[0])
    flow = jf.Flow(mesh, everywhere(mesh, jf.NoSlip()), body_force=[1, 0])
    block, sent = jax.block_until_ready, []

    def once_running(result):
        if not sent:
            sent.append(time.monotonic())
            signal.setitimer(signal.ITIMER_REAL, 1)
        return block(result)

    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    monkeypatch.setattr(_loops.jax, "block_until_ready", once_running)
    try:
        for shown in True, False:
            sent.clear()
            with pytest.raises(KeyboardInterrupt):
                flow.evolve(jf.Newtonian(1), None, 1e-3, 10**8, progress=shown)
            assert time.monotonic() - sent[0] < 60  # all steps would take hours
    finally:
        signal.signal(signal.SIGALRM, before)


@pytest.mark.slow
def test_a_run_of_prime_length_goes_on_restarts_fails_and_shows_progress(capsys, monkeypatch):
    """Under the force 4t a plug has the speed t², for which the second-order step is exact."""
    monkeypatch.setattr(progress, "_DELAY", 0)
    mesh = jf.box((1, 1), periodic=[0])
    flow, centre = jf.Flow(mesh, everywhere(mesh, jf.Slip()), 2), mesh.locate([[0.5, 0.5]])
    observe = lambda s: (s.velocity(centre)[0, 0], s.converged)

    def run(initial, dt, start_time, strength=4.0):
        options = {"body_force": Gravity(strength), "start_time": start_time, "throw": False}
        return flow.evolve(jf.Newtonian(1), initial, dt, 37, observe, rtol=1e-12, **options)

    first, (early, _) = run(None, 0.1, 0)
    jax.effects_barrier()
    assert "/37" in capsys.readouterr().err
    assert first.time == pytest.approx(3.7)
    # The first step, by backward Euler, adds dt², which settles at 1.5 dt².
    steps = np.arange(1, 38)
    assert_close(early, (0.1 * steps) ** 2 + 0.015 * (1 - 3.0**-steps), 1e-10)
    _, (later, _) = run(first, 0.05, first.time)
    assert_close(later, (3.7 + 0.05 * steps) ** 2 + 0.015, 1e-10)
    _, (anew, _) = run(first, 0.1, 0)
    assert_close(anew, early + early[-1], 1e-10)
    end, (speeds, converged) = run(None, 0.1, 0, np.nan)
    assert np.isnan(speeds).all()
    assert not converged.any()
    assert not end.converged


@pytest.mark.slow
@pytest.mark.unoptimised
def test_in_float32_a_batch_of_laws_settles_from_a_steady_solution_on_poiseuille_flow():
    with jax.enable_x64(False):
        mesh = jf.box((1, 2))
        ends = {"xmin": jf.FlowRate(1), "xmax": jf.Pressure(5)}
        flow = jf.Flow(mesh, everywhere(mesh, jf.NoSlip()) | ends)
        taps, start = mesh.locate([[0, 0.5]]), flow.solve(jf.Newtonian(1))
        doubled, observe = {"xmin": jf.FlowRate(2)}, lambda s: s.pressure(taps)[0]
        settle = lambda law: flow.evolve(law, start, 0.5, 6, observe, doubled, progress=False)[1]
        pressures = jax.vmap(settle)(jf.Newtonian(jnp.array([1.0, 3.0])))
    assert start.time is None
    assert pressures.dtype == np.float32
    # In the first step the added flow u solves ρ u / dt − η u'' = constant.
    eta = np.array([1, 3])
    k = (2 * eta) ** -0.5
    assert_close(pressures.T[0], 5 + 12 * eta + 2 / (1 - np.tanh(k) / k), 1e-4)
    assert_close(pressures.T[-1], 5 + 24 * eta, 1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dt": 0}, "dt must be positive and finite, not 0"),
        ({"dt": [0.1, 0.2]}, "dt must be one number"),
        ({"steps": 2.5}, "steps must be a positive integer"),
        ({"initial": 1.0}, "initial must be a vector"),
        ({"initial": lambda x: x[0]}, r"initial must give a value of shape \(2,\)"),
        ({"observe": "force"}, "observe must be a function of a solution"),
        ({"body_force": (0, 1)}, "body_force must be a function of time"),
        ({"boundaries": lambda t: jf.FlowRate(t)}, "must map names to conditions"),
        ({"boundaries": lambda t: {"inlet": jf.FlowRate(t)}}, "one of 'xmin'.*not 'inlet'"),
        ({"boundaries": lambda t: {"ymin": jf.FlowRate(t)}}, "flat, and 'ymin' is not"),
    ],
)
def test_mistakes_raise_at_once(bump, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        bump.evolve(jf.Newtonian(1), **{"initial": None, "dt": 0.1, "steps": 3} | arguments)
