"""Seeded data, and least squares the slow and plain way, to check the package against."""

import numpy as np
import pandas as pd
from scipy import stats


def sample(n, seed=0, holes=False):
    """Numbers x, z, u; factors a, b; weights w; clusters c; groups g. `holes` adds NULLs and zero weights."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"i": np.arange(n), "x": rng.normal(3, 2, n), "z": rng.normal(size=n)})
    data["u"], data["w"] = rng.uniform(1, 9, n), rng.uniform(0.2, 3, n)
    data["a"], data["b"] = rng.choice(list("pqr"), n), rng.choice(list("efgh"), n)
    data["c"], data["g"] = rng.integers(0, 12, n), rng.integers(0, 3, n)
    data["y"] = data.x * (1 + (data.a == "q")) - data.z + data.c / 4 + rng.normal(size=n) * data.u / 3
    if holes:
        for column in "xay":
            data.loc[rng.random(n) < 0.04, column] = None
        data.loc[rng.random(n) < 0.05, "w"] = 0.0
    return data


def load(con, data, name="d"):
    con.register("frame", data)
    con.execute(f"CREATE OR REPLACE TABLE {name} AS FROM frame")
    con.unregister("frame")
    return data


def numbers(con, query):
    """The result as a matrix, with NaN for NULL."""
    return np.column_stack([np.ma.filled(each.astype(float), np.nan) for each in con.sql(query).fetchnumpy().values()])


def close(found, expected, rtol=1e-8, atol=1e-10):
    found, expected = np.squeeze(found), np.squeeze(np.asarray(expected, float))
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol, atol)


def design(data, terms, levels_from=None):
    """Columns for terms such as '1 a x:a b!', where b! has a dummy for every level and b~ is coded sum-to-zero."""
    known, blocks = data if levels_from is None else levels_from, [np.empty((len(data), 0))]
    for term in terms.split():
        block = np.ones((len(data), 1))
        for part in term.split(":") if term != "1" else ():
            name = part.rstrip("!~")
            own = data[name].to_numpy()[:, None]
            if not pd.api.types.is_numeric_dtype(data[name]):
                own = (own == np.array(sorted(set(known[name].dropna())), object)).astype(float)
                own = own if part.endswith("!") else own[:, :-1] - own[:, -1:] if part.endswith("~") else own[:, 1:]
            block = np.column_stack([column * each for column in own.T for each in block.T] or [own])
        blocks.append(block)
    return np.hstack(blocks)


class Ols:
    """Weighted least squares by the singular value decomposition. Of dependent columns the later is left out."""

    def __init__(self, x, y, w=None):
        self.y, self.w = np.asarray(y, float), np.ones(len(y)) if w is None else np.asarray(w, float)
        root = x * np.sqrt(self.w)[:, None]
        self.kept = np.ones(x.shape[1], bool)
        if x.size and np.linalg.matrix_rank(root) < x.shape[1]:
            ranks = [np.linalg.matrix_rank(root[:, : j + 1]) for j in range(x.shape[1])]
            self.kept = np.diff(ranks, prepend=0) > 0
        self.x, inverse = x[:, self.kept], np.linalg.pinv(root[:, self.kept])
        self.beta, self.bread = inverse @ (self.y * np.sqrt(self.w)), inverse @ inverse.T
        self.residual = self.y - self.x @ self.beta
        self.n, self.rank = np.count_nonzero(self.w), self.kept.sum()
        self.df, self.rss = self.n - self.rank, self.w @ self.residual**2
        self.variance = self.rss / self.df if self.df else np.nan
        self.covariance = self.variance * self.bread
        self.leverage = self.w * ((self.x @ self.bread) * self.x).sum(axis=1)

    def table(self, covariance=None, df=None):
        """Estimate, standard error, t and p, with NaN where aliased."""
        error = np.sqrt(np.diag(self.covariance if covariance is None else covariance))
        t, result = self.beta / error, np.full((len(self.kept), 4), np.nan)
        result[self.kept] = np.column_stack([self.beta, error, t, 2 * stats.t.sf(abs(t), df or self.df)])
        return result

    def robust(self, kind):
        power = {"HC2": 1, "HC3": 2}.get(kind, 0)
        scores = self.x * (self.w * self.residual / (1 - self.leverage) ** (power / 2))[:, None]
        return self.bread @ scores.T @ scores @ self.bread * (self.n / self.df if kind == "HC1" else 1)

    def clustered(self, cluster, parameters=None):
        """The covariance and its degrees of freedom."""
        scores = pd.DataFrame(self.x * (self.w * self.residual)[:, None]).groupby(np.asarray(cluster))
        sums, count = scores.sum().to_numpy(), len(set(np.asarray(cluster)[self.w > 0]))
        factor = count / (count - 1) * (self.n - 1) / (self.n - (parameters or self.rank))
        return self.bread @ sums.T @ sums @ self.bread * factor, count - 1


def ols(data, terms, weighted=False, response="y"):
    return Ols(design(data, terms), data[response], data.w if weighted else None)


COEFFICIENTS = "estimate, std_error, t_value, p_value"
