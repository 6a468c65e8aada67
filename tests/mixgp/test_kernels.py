import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import gamma, kv

from mixgp import (
    EQ,
    Constant,
    Cosine,
    Linear,
    Matern12,
    Matern32,
    Matern52,
    Periodic,
    Radial,
    RationalQuadratic,
    White,
    bounded,
    fixed,
    free,
    parse_kernel,
)
from mixgp.testing import check_kernel

LINE = np.random.default_rng(0).uniform(0, 9, 15)
PLANE = np.random.default_rng(0).uniform(0, 4, (15, 2))
LEAVES = [
    EQ(2.0),
    Matern12(bounded(2.0, 1.0, np.inf)),
    Matern32(2.0),
    Matern52(fixed(2.0)),
    RationalQuadratic(2.0, 0.7),
    Periodic(free(3.0), 0.8),
    Cosine(free(3.0)),
    Linear(),
    Constant(2.0),
    White(),
]
COMBINED = st.recursive(
    st.sampled_from(LEAVES),
    lambda parts: (
        st.builds(lambda a, b: a + b, parts, parts)
        | st.builds(lambda a, b: a * b, parts | st.floats(0.1, 10), parts)
    ),
    max_leaves=4,
)


@pytest.mark.parametrize("x", [LINE, PLANE], ids=["line", "plane"])
@pytest.mark.parametrize("kernel", LEAVES, ids=str)
def test_each_kernel_conforms(kernel, x):
    check_kernel(kernel, x)


@pytest.mark.parametrize("kind", [EQ, Matern12, Matern52, RationalQuadratic, Periodic, Cosine])
def test_a_length_for_each_dimension_stretches_that_dimension(kind):
    kernel = kind(free([2.0, 5.0]))
    np.testing.assert_allclose(kernel(PLANE), kind(1.0)(PLANE / [2.0, 5.0]), atol=1e-12)
    check_kernel(kernel, PLANE)


@given(COMBINED)
def test_any_sum_or_product_conforms(kernel):
    check_kernel(kernel, LINE)


@pytest.mark.parametrize(("kind", "nu"), [(Matern12, 0.5), (Matern32, 1.5), (Matern52, 2.5)])
def test_materns_equal_the_bessel_form(kind, nu):
    u = np.sqrt(2 * nu) * LINE / 2.0
    expected = 2 ** (1 - nu) / gamma(nu) * u**nu * kv(nu, u)
    np.testing.assert_allclose(kind(2.0)(LINE, [0.0])[:, 0], expected)


@given(COMBINED)
def test_text_and_pickle_give_back_the_same_kernel(kernel):
    for copy in parse_kernel(str(kernel)), pickle.loads(pickle.dumps(kernel)):
        assert copy == kernel
        assert hash(copy) == hash(kernel)
        np.testing.assert_array_equal(copy(LINE), kernel(LINE))
        assert [(p.low, p.high, p.fixed) for p in copy.parameters().values()] == [
            (p.low, p.high, p.fixed) for p in kernel.parameters().values()
        ]


def test_a_new_kernel_can_be_read_from_text_but_cannot_take_a_name_over():
    class Broad(EQ): ...

    impostor = type("Matern12", (Matern12,), {"__module__": __name__})
    kernel = 0.5 * Broad(3.0) + Matern12(2.0)
    assert parse_kernel(str(kernel)) == kernel != 0.5 * Broad(3.0) + impostor(2.0)


def test_text_may_have_keywords_whole_numbers_and_several_lines():
    text = "\n  2 * Periodic(period=7 * 24)\n  + fixed(1e-3) * White()\n"
    assert parse_kernel(text) == 2.0 * Periodic(168.0) + fixed(0.001) * White()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "syntax"),
        ("EQ(1", "never closed"),
        ("Matern(1)", "not one of .*Matern12"),
        ("Independent([EQ()])", "not one of"),
        ("White", "such as White()"),
        ("print('hello')", "not one of"),
        ("EQ(1).length", "not a number"),
        ("EQ(1) - EQ(2)", "not a number"),
        ("EQ(1, 2)", "argument"),
        ("EQ(EQ(1))", "cannot read"),
        ("EQ(-1)", "positive"),
        ("EQ(fixed(0))", "positive"),
        ("EQ([])", "cannot read"),
        ("EQ(1e999)", "finite"),
        ("EQ(bounded(1, 2, 3))", "outside its bounds"),
        ("[1, 2] * EQ()", "one number"),
        ("+".join(["EQ()"] * 5000), "cannot read"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_text_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_kernel(text)


def test_parameters_are_named_and_change_only_in_a_copy():
    kernel = 2.0 * Periodic(24.0) + White()
    assert {name: p.fixed for name, p in kernel.parameters().items()} == {
        "parts.0.parts.0.variance": False,
        "parts.0.parts.1.period": True,
        "parts.0.parts.1.width": False,
    }
    assert kernel.with_values({"parts.0.parts.0.variance": 3}) == 3.0 * Periodic(24.0) + White()
    with pytest.raises(ValueError, match="no parameter 'width'"):
        kernel.with_values({"width": 1.0})
    with pytest.raises(AttributeError, match="immutable"):
        EQ().length = 2.0


def test_numpy_numbers_and_sum_combine_kernels():
    assert np.float64(2) * EQ() == 2.0 * EQ()
    assert sum([EQ(), White()]) == EQ() + White()


def test_lengths_that_do_not_suit_the_inputs_are_refused():
    with pytest.raises(ValueError, match="1 dimension"):
        EQ([1.0, 2.0])(LINE)


class WrongSlope(Radial):
    def profile(self, r):
        return np.exp(-r), np.exp(-r)


class Box(Radial):
    def profile(self, r):
        return (r < 2.0).astype(float), 0 * r


class WrongTerms(Matern32):
    polynomial = (1.0, 0.9)


@pytest.mark.parametrize(
    ("kernel", "fault"),
    [(WrongSlope(), "gradient in length"), (Box(), "not positive"), (WrongTerms(), "solve")],
)
def test_the_suite_catches_a_faulty_kernel(kernel, fault):
    with pytest.raises(AssertionError, match=fault):
        check_kernel(kernel, LINE)
