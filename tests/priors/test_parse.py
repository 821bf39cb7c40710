import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesreg as br
from bayesreg import priors
from bayesreg._models.registry import as_prior, named_priors
from bayesreg.priors._parse import MODEL_PRIORS, as_model_prior

PRIORS = named_priors()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("g", priors.G()),
        ("g(g=n)", priors.G()),
        (" G (1681) ", priors.G(1681)),
        ("Zellner_Siow(r=0.5)", priors.ZellnerSiow(0.5)),
        ("hyper-g/n", priors.HyperGN(3)),
        ("nig(a=3, b=100, scale=0.5)", priors.NIG(3, 100, 0.5, 0)),
        ("normal(7, [1, 2], mean={'x': -1})", priors.Normal(7, (1, 2), {"x": -1})),
    ],
)
def test_short_forms(text, expected):
    assert as_prior(text) == expected
    assert as_prior(str(expected)) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("zelner-siow", "Did you mean 'zellner-siow'"),
        ("nig(a=3)", "missing a required argument: 'b'"),
        ("nig(3, 1)", "either scale or cov"),
        ("g(-1)", "must lie between"),
        ("hyper-g(a=2)", "must lie between 2"),
        ("g(len('ab'))", "plain numbers"),
        ("normal(1, cov=[[1, 2], [2, 1]])", "positive-definite"),
        ("uniform", "Unknown prior"),
    ],
)
def test_bad_short_forms_name_the_cause(text, cause):
    with pytest.raises(br.BayesregError, match=cause):
        as_prior(text)


@pytest.mark.parametrize(
    ("prior", "cause"),
    [
        (priors.Normal(1, [1, 2]), "needs one, or 3"),
        (priors.Normal(1, {"Intercept": 1, "learning": 1}), "no value for raises"),
        (priors.Normal(1, 1, {"raise": 1}), "Did you mean 'raises'"),
    ],
)
def test_values_must_match_the_coefficients(attitude, prior, cause):
    with pytest.raises(br.BayesregError, match=cause):
        br.fit("rating ~ learning + raises", attitude, prior=prior)


PIECES = st.sampled_from(
    [
        *"()[]{},=:-.*'n01 \0\n",
        "a=",
        "sd=",
        "cov=",
        "p=",
        "1e999",
        "9" * 400,
        "None",
        "True",
        "2j",
        "[[1]]",
        "0.5",
    ]
)
NAMES = st.sampled_from([*PRIORS, *MODEL_PRIORS])


@settings(max_examples=600)
@given(st.text() | st.builds("{}({})".format, NAMES, st.lists(PIECES, max_size=8).map("".join)))
def test_any_text_gives_a_prior_that_round_trips_or_a_clear_error(text):
    for parse in as_prior, as_model_prior:
        prior = None
        with contextlib.suppress(br.BayesregError):
            prior = parse(text)
        assert prior is None or parse(str(prior)) == prior
