"""Simulators put together at random from what JAX offers, with indices that stray and numbers at their limits."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, random
from jax.scipy import special

import sandbox_jax as sj


class Pool:
    """The values that a step has made so far. Each of its methods picks one."""

    def __init__(self, seed, key, state, action, mean_field, params):
        self.rng, self._key, self.n = np.random.default_rng(seed), key, len(params["row"])
        self.table = params["table"]
        self.integers = [state, action, state - 3 * action, random.randint(self.key(), (), -40, 90, jnp.int32)]
        self.reals = [mean_field[state], params["level"], random.uniform(self.key()), 0.3 * action - 0.1 * state]
        self.rows = [params["row"], self.table[state % 5], random.normal(self.key(), (self.n,))]
        self.rows += [jnp.resize(mean_field, self.n) * (1 + action)]

    def key(self):
        self._key, fresh = random.split(self._key)
        return fresh

    def i(self):
        return self._any(self.integers)

    def x(self):
        return self._any(self.reals)

    def v(self):
        return self._any(self.rows)

    def noisy(self):
        """A row without ties, which rounding would break either way."""
        return self.v() + random.uniform(self.key(), (self.n,))

    def add(self, value):
        value = jnp.asarray(value)
        if value.ndim == 0 and value.dtype.kind in "biu":
            self.integers.append(value.astype(jnp.int32))
            return
        value = jnp.nan_to_num(value.astype(self.reals[0].dtype), nan=0.25, posinf=0.5, neginf=-0.5)
        value = 3 * value / (3 + abs(value))
        if value.ndim:
            self.reals.append((value.ravel() * np.cos(np.arange(value.size))).mean())
        (self.rows if value.ndim else self.reals).append(jnp.resize(value, self.n) if value.ndim else value)

    def _any(self, values):
        return values[self.rng.integers(len(values))]


def _collatz(p):
    def halve(loop):
        return jnp.where(loop[0] % 2, 3 * loop[0] + 1, loop[0] // 2), loop[1] + 1, loop[2].at[loop[1]].add(1)

    return lax.while_loop(lambda loop: (loop[0] > 1) & (loop[1] < 20), halve, (p.i() % 30, 0, p.v()))[2]


def _endless_if_not_chosen(p):
    start = p.i() % 9 - 2
    return lax.cond(start > 0, lambda: lax.while_loop(lambda n: n % 64 > 0, lambda n: n + 1, start), lambda: start)


def _through(kind, p):
    return (p.i().astype(kind) * kind(77) - p.i().astype(kind)) // (p.i().astype(kind) | kind(1))


OPERATIONS = {
    "wrapping": lambda p: (p.i() * 123456789 + 2**30) * p.i() - abs(-p.i()),
    "division": lambda p: lax.div(p.i(), p.i() % 3) + lax.rem(p.i(), p.i() % 3 - 1) + p.i() // 7 + jnp.sign(p.i()),
    "overflowing division": lambda p: lax.div(jnp.int32(-(2**31)) + p.i() % 2, p.i() % 3 - 1),
    "shifts": lambda p: (p.i() << p.i()) ^ (-p.i() >> p.i()) | lax.shift_right_logical(p.i(), p.i()) & ~p.i(),
    "small integers": lambda p: sum(_through(kind, p).astype(int) for kind in (np.int8, np.uint8, np.int16, np.uint32)),
    "powers": lambda p: p.i() ** 3 + 2 ** (p.i() % 9),
    "flags": lambda p: ((p.i() > 2) ^ ~(p.i() % 3 == 1)) | jnp.all(p.noisy() > 0) & jnp.any(p.noisy() > 1),
    "saturation": lambda p: (jnp.array([np.nan, np.inf, -3e9, 3e9, -1.5, 2.5])[p.i() % 6]).astype(jnp.int32),
    "rounding": lambda p: sum(f(p.i() % 16 / 4 - 2) for f in (jnp.floor, jnp.ceil, jnp.round, lax.round, jnp.trunc)),
    "exp and log": lambda p: jnp.exp(9 * p.v()) + jnp.log(abs(p.v()) + 0.1) + jnp.log1p(p.x() ** 2) + jnp.expm1(p.x()),
    "roots": lambda p: jnp.sqrt(p.v() ** 2 + 1) + lax.rsqrt(2 + p.x() ** 2) + jnp.cbrt(9 + p.x()) + 1.5 ** p.x(),
    "angles": lambda p: jnp.sin(p.v()) * jnp.cos(p.x()) + jnp.tanh(p.v()) + jnp.arctan(p.x()) + jnp.tan(p.x() / 9),
    "special": lambda p: special.erf(p.x()) + special.gammaln(1 + p.x() ** 2) + jax.nn.sigmoid(p.x()) + jnp.exp2(p.x()),
    "activations": lambda p: jax.nn.softplus(p.v()) + jax.nn.relu(p.x()) + jax.nn.logsumexp(p.v()),
    "limits": lambda p: jnp.clip(p.v(), -0.5, p.x()) + jnp.maximum(jnp.log(p.i() % 3 - 1.0), p.x()) + p.i() % 7 % 1.5,
    "stray read": lambda p: p.table[p.i(), p.i()] + p.v()[1000 * p.i()] + p.v().at[p.i()].get(mode="fill"),
    "promised read": lambda p: p.v().at[jnp.stack([p.i(), -p.i(), 2**30 * p.i()])].get(mode="clip"),
    "gather": lambda p: jnp.take_along_axis(p.table * p.x(), (p.i() + jnp.arange(5))[:, None] % p.n, 1),
    "window": lambda p: lax.dynamic_slice(p.table, (p.i(), p.i()), (2, 2)) * p.x(),
    "stray write": lambda p: p.v().at[p.i()].set(p.x()).at[jnp.stack([p.i(), p.i(), 1])].add(2.0),
    "write a row": lambda p: p.table.at[p.i() % 7].max(p.v()).sum(0),
    "write a window": lambda p: lax.dynamic_update_slice(p.v(), p.v()[:2], (p.i(),)),
    "shapes": lambda p: (p.table * p.x()).T.reshape(5, -1)[::-1, ::2] + jnp.roll(p.v(), p.i())[::2][None],
    "joins": lambda p: jnp.concatenate([p.v()[1:], p.x()[None], jnp.tile(p.v()[:2], 2)])[p.i() % 9],
    "padding": lambda p: lax.pad(p.v(), p.x(), [(2, -1, 1)]),
    "one hot": lambda p: jax.nn.one_hot(p.i(), p.n) @ p.v() + jnp.eye(p.n)[p.i()],
    "products": lambda p: jnp.einsum("ab,b,a->b", p.table, p.v(), p.v()[jnp.arange(5) % p.n]) + (p.table @ p.v())[1],
    "batched product": lambda p: jnp.einsum("ab,ab->a", p.table, jnp.outer(p.table[:, 0], p.v())),
    "sums": lambda p: jnp.outer(p.v(), p.v()).mean() + p.v().min() + (p.table + p.x()).max(0).std() + p.v()[:3].prod(),
    "running sums": lambda p: p.v().cumsum() + lax.cummax(p.v(), reverse=True) + (p.table * p.x()).cumsum(0)[3],
    "argmax": lambda p: p.noisy().argmax() + (p.i() * jnp.arange(p.n) % 4).argmin(),
    "sort": lambda p: jnp.sort(p.v()) + jnp.argsort(p.i() * jnp.arange(p.n) % 5) + lax.top_k(p.v(), 2)[0][1],
    "search": lambda p: jnp.interp(p.x(), jnp.linspace(-1, 1, p.n), p.v()),
    "switch": lambda p: lax.switch(p.i() % 5 - 1, [jnp.sin, jnp.negative, lambda row: row * p.table[0]], p.v()),
    "while": _collatz,
    "guarded while": _endless_if_not_chosen,
    "scan": lambda p: lax.scan(lambda total, x: (total / 2 + x, total), p.x(), p.v(), reverse=True)[1],
    "swaps": lambda p: lax.fori_loop(0, p.i() % 4, lambda _, rows: (rows[1][::-1], rows[0] + 1), (p.v(), p.v()))[0],
    "uniform": lambda p: random.uniform(random.fold_in(p.key(), p.i()), (2, 3), minval=p.x(), maxval=9),
    "randint": lambda p: random.randint(p.key(), (), p.i() % 5, 3 + p.i() % 50),
    "choice": lambda p: random.choice(p.key(), p.n, p=jax.nn.softmax(p.v())),
    "categorical": lambda p: random.categorical(p.key(), p.v()),
    "permutation": lambda p: random.permutation(p.key(), p.v()),
    "many keys": lambda p: jax.vmap(random.exponential)(random.split(p.key(), 11)) * p.x(),
    "poisson": lambda p: random.poisson(p.key(), 0.5 + p.i() % 16),
    "binomial": lambda p: random.binomial(p.key(), 1 + p.i() % 60, 0.3).astype(int),
    "gamma": lambda p: random.gamma(p.key(), 0.5 + p.i() % 3),
    "other laws": lambda p: random.laplace(p.key()) + random.truncated_normal(p.key(), -1, 1 + p.x() ** 2),
}
# Those that compute an index, or an integer that C++ would leave undefined.
AT_THE_LIMITS = [
    *(
        "wrapping",
        "division",
        "overflowing division",
        "shifts",
        "small integers",
        "powers",
        "saturation",
        "exp and log",
    ),
    *("stray read", "promised read", "gather", "window", "stray write", "write a row", "write a window", "shapes"),
    *("joins", "padding", "running sums", "sort", "search", "switch", "while", "scan", "choice", "argmax"),
]


def generated(seed, names, *, states=11, actions=3, width=7, form="dense"):
    """A simulator that uses these `OPERATIONS` on rows of some width. Every result enters its reward."""
    rng = np.random.default_rng(seed)
    listed = rng.integers(states, size=(states, actions, 4))

    def step(key, state, action, mean_field, params):
        pool = Pool(seed, key, state, action, mean_field, params)
        for name in names:
            pool.add(OPERATIONS[name](pool))
        mixed = sum(each % 1009 for each in pool.integers)
        reward = sum(pool.reals) + mixed % 10
        return (jnp.asarray(listed)[state, action, mixed % 4] if form == "listed" else mixed % states), reward

    options = {"listed": {"successors": listed}, "met": {"kept_successors": 4}}.get(form, {})
    params = {"level": 0.7, "row": rng.normal(size=width), "table": rng.normal(size=(5, width))}
    return sj.simulated_game(step, num_states=states, num_actions=actions, discount=0.8, params=params, **options)
